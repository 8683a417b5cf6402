import html
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest

from gptkern._tools.cli import plot_file
from gptkern._tools.corpus.histogram import histogram

ITEMS = [
    ("_short", "The cat", "", "sat."),
    ("$long$ <b>", "The cat", "that ran", "sat."),
    ("_short", "A dog", "", "said so."),
    ("$long$ <b>", "A dog", "of his", "said so."),
    ("_short", "He", "", "is in."),
]
SHEET = "\n".join(["condition,subject,clause,verb", *map(",".join, ITEMS)])
COMMAND = "surprisal t.csv --column subject --column clause --column verb --by condition"


@pytest.fixture
def plotted(study, monkeypatch):
    figures = []
    monkeypatch.setattr(plot_file, "save", lambda figure, _: figures.append(figure))

    def run(line, content):
        done = study(f"{line} --plot p.png", content)
        assert done.code == 0, done.err
        return done, figures[-1].axes[0]

    return run


def points(axes):
    """For each condition, (mean, half the bar) at each region."""
    return [
        [
            (mean, np.ptp(bar[:, 1]) / 2 if len(bar) else np.nan)
            for mean, bar in zip(line.get_ydata(), bars.get_segments(), strict=True)
        ]
        for line, _, (bars,) in axes.containers
    ]


def ticks(axes):
    return [label.get_text() for label in axes.get_xticklabels()]


def test_the_plot_has_each_conditions_mean_and_standard_error(plotted, rows_of):
    done, axes = plotted(f"{COMMAND} --per region", SHEET)
    bits = np.array([float(row["surprisal"] or "nan") for row in rows_of(done)]).reshape(5, 3)
    expected = [
        np.stack([some.mean(axis=0), some.std(axis=0, ddof=1) / np.sqrt(len(some))], axis=1)
        for some in (bits[::2], bits[1::2])
    ]
    np.testing.assert_allclose(np.array(points(axes), float), expected, atol=1e-5)
    assert ticks(axes) == ["subject", "clause", "verb"]
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["_short", "$long$ <b>"]


def test_a_text_that_participants_repeat_counts_once(plotted):
    repeated = SHEET + f"\n{','.join(ITEMS[0])}" * 5
    np.testing.assert_equal(*(points(plotted(COMMAND, sheet)[1]) for sheet in (SHEET, repeated)))


@pytest.mark.parametrize(
    ("options", "content", "unit", "places"),
    [
        ("", "c,text\nx,The cat sat\ny,A dog", "word position", ["1", "2", "3"]),
        ("--per region", "c,text\nx,The cat sat", "region", ["whole text"]),
        ("--group c --order n", "c,n,w\nx,10,sat\ny,2,cat\nx,-1,A b", "region", ["-1", "2", "10"]),
        ("--group c", "c,w\nx,The cat\nx,sat", "region", ["1", "2"]),
    ],
)
def test_the_plots_places_follow_the_layout(plotted, options, content, unit, places):
    _, axes = plotted(f"surprisal t.csv --by c {options}", content)
    assert (axes.get_xlabel(), ticks(axes)) == (unit, places)


def test_columns_scored_separately_are_conditions_too(plotted):
    line = "surprisal t.csv --column a --column b --separately --by c"
    _, axes = plotted(line, "c,a,b\nx,The cat,Cat the")
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["x, a", "x, b"]


def test_the_page_and_the_terminal_name_the_conditions(study, tiny_folder):
    done = study(f"{COMMAND} --html p.html --shade", SHEET)
    page = Path("p.html").read_text("utf-8")
    assert f"<h1>Word surprisal from {tiny_folder.name}: t.csv</h1>" in page
    assert "corrected for the tokenizer" in page
    assert page.count(html.escape("$long$ <b>")) == done.out.count("$long$ <b>: ") == 2


@pytest.mark.parametrize("options", ["", "--by c"])
@pytest.mark.parametrize("word", ["a\ufeffb", "a\uffffb", "$\\x{$", "$x$", "\x1b[2J"])
def test_any_word_or_condition_is_plotted_as_text(study, word, options):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        done = study(f"surprisal t.csv --column w --plot p.svg {options}", f"c,w\n{word},{word}")
    assert done.code == 0, done.err
    shown = word.encode("ascii", "backslashreplace").decode().replace("\x1b", r"\x1b")
    assert shown in ElementTree.parse("p.svg").getroot().itertext()


@pytest.mark.parametrize("content", ["c,text\n", "c,text\nx,"])
def test_nothing_to_plot_gives_an_empty_plot(study, content):
    assert study("surprisal t.csv --column text --by c --plot p.png", content).code == 0
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")


def test_the_table_and_the_plot_cannot_be_one_file(study):
    assert "a file of their own" in study(f"{COMMAND} -o p.svg --plot ./p.svg", SHEET).err


@pytest.mark.parametrize("bounds", [(), (1, 10_000)])
@pytest.mark.parametrize(("low", "high"), [(23, 47), (101, 109), (6, 70), (3, 4000)])
def test_the_histograms_axis_is_labelled_where_its_data_lie(low, high, bounds):
    axes = histogram(np.geomspace(low, high, 50), *bounds).axes[0]
    assert sum(low <= tick <= high for tick in axes.get_xticks()) >= 2
