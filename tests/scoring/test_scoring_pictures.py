import math
import re
from html.parser import HTMLParser
from itertools import groupby

import matplotlib
import pytest

from gptkern import Word
from gptkern._base import shading
from gptkern._tools.cli import plot_file
from gptkern._tools.corpus.histogram import histogram
from gptkern._tools.studies import plot, shaded_text

AWKWARD = "<script>alert(1)</script> $x$ $\\frac{$ \x1b[2J [red]a[/red] &amp;"
SHOWN = AWKWARD.replace("\x1b", r"\x1b")


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def draw(run_cli, tiny_folder):
    def run(*options):
        done = run_cli("surprisal", "-", "--model", tiny_folder, *options, stdin=AWKWARD)
        assert done.code == 0, done.err
        return done.out

    return run


def test_more_surprise_is_darker_up_to_a_limit():
    lightness = [sum(bytes.fromhex(shading.colour(bits)[1:])) for bits in range(21)]
    assert lightness == sorted(set(lightness), reverse=True)
    assert shading.colour(math.inf) == shading.colour(20)
    assert shading.colour(-1) == shading.colour(math.nan) == "#ffffff"


def test_the_page_is_text_and_stands_alone(draw, tmp_path, tiny_model):
    draw("--html", path := tmp_path / "page.html")
    source = path.read_text("utf-8")
    page = Page(source)
    assert SHOWN in page.text
    assert "script" not in page.tags
    assert not page.attributes & {"src", "href"}
    first = tiny_model.word_surprisal(AWKWARD)[0].surprisal
    assert f'title="{first:.2f} bits"' in source
    assert shading.colour(first) in source


def test_the_page_holds_no_absolute_path(run_cli, tiny_folder, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.txt").write_text("The cat")
    model = ["--model", tiny_folder, "--tokenizer", tiny_folder]
    run_cli("surprisal", tmp_path, *model, "--html", path := tmp_path / "page.html")
    text = Page(path.read_text("utf-8")).text
    assert tiny_folder.name in text and "a.txt" in text and tmp_path.parent.name not in text


def test_a_notebook_shows_a_score_as_shaded_text(tiny_model):
    source = tiny_model.score(AWKWARD)._repr_html_()
    assert SHOWN in Page(source).text
    assert Page(source).tags == {"div", "p", "span"}
    assert "$" not in source


def test_the_terminal_gets_shades_and_no_other_codes(draw, monkeypatch):
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.delenv("NO_COLOR", raising=False)
    plain, n_codes = re.subn(r"\x1b\[[\d;]*m", "", draw("--shade"))
    assert plain.startswith(SHOWN)
    assert n_codes >= 2 * len(AWKWARD.split())


def test_sixteen_colours_give_shades_in_order(run_cli, tiny_folder, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    for name in ("NO_COLOR", "COLORTERM"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(shaded_text, "KEY", range(21))
    monkeypatch.setattr(shaded_text, "KEY_LABELS", range(21))
    done = run_cli("surprisal", "-", "--shade", "--model", tiny_folder, stdin="The cat")
    backgrounds = re.findall(r";(\d+)m", done.out.partition("bits")[2])
    # White, then bright and dark yellow, then bright and dark red.
    assert [code for code, _ in groupby(backgrounds)] == ["107", "103", "43", "101", "41"]


@pytest.mark.parametrize(("name", "value"), [("NO_COLOR", "1"), ("TERM", "dumb")])
def test_shades_without_colours_get_a_note(run_cli, tiny_folder, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    done = run_cli("surprisal", "-", "--shade", "--model", tiny_folder, stdin="The cat")
    assert "nothing is shaded" in done.err


def test_words_never_go_to_latex():
    with matplotlib.rc_context({"text.usetex": True}):
        (label,) = plot.by_word([[Word("50%", 1, 0, 0, 0)]]).axes[0].get_xticklabels()
    assert not label.get_usetex()


def test_a_long_text_goes_on_in_further_panels_and_says_where_it_stops():
    figure = plot.by_word([[], [Word("w", 1, bits, 0, 0) for bits in range(300)]])
    assert [bar.get_height() for axes in figure.axes for bar in axes.patches] == list(range(240))
    assert "first 240 of 300" in figure.get_suptitle()


@pytest.mark.parametrize("values", [[], [1.0], [30.0] * 5, [1.0, 1e300], list(range(1, 2000))])
def test_the_histogram_counts_every_document(values, tmp_path):
    figure = histogram(iter(values), 5, 50)
    assert sum(bar.get_height() for bar in figure.axes[0].patches) == len(values)
    plot_file.save(figure, path := tmp_path / "histogram.png")
    assert path.read_bytes().startswith(b"\x89PNG")
