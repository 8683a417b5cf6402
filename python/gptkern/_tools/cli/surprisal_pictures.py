"""What `gptkern surprisal` shows beside its table: --shade, --html and --plot."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from gptkern._base.files import atomic
from gptkern._base.printable import printable
from gptkern._inference.scoring.words import Word
from gptkern._tools.cli.output import note, write
from gptkern._tools.studies import conditions
from gptkern._tools.studies.texts import Design, Sheet

_Shaded = tuple[list[str], list[float]]


def name_of(sheets: Sequence[Sheet]) -> str:
    return Path(sheets[0].table.source).name if len(sheets) == 1 else f"{len(sheets):,} files"


def shaded(texts: Iterable[Sequence[str]], scores: Iterable[list[Word]]) -> Iterator[_Shaded]:
    """A word's shade covers the space after it, so that no line begins with one."""
    for spelled, words in zip(texts, scores, strict=True):
        spaces = [" " * after.startswith(" ") for after in (*spelled, " ")[1:]]
        pieces = [word.word + space for word, space in zip(words, spaces, strict=True)]
        yield pieces, [word.surprisal for word in words]


def write_page(
    path: Path, title: str, description: str, labels: Sequence[str], texts: Iterable[_Shaded]
) -> None:
    from gptkern._base.shading import html_page

    with atomic(path) as stream:
        lines = html_page(title, description, zip(labels, texts, strict=True))
        stream.writelines(line.encode() for line in lines)


def write_plot(
    path: Path,
    sheets: Sequence[Sheet],
    design: Design,
    scores: Sequence[list[Word]],
    labels: Sequence[str],
    model_name: str,
    *,
    per_region: bool,
) -> None:
    from gptkern._tools.cli import plot_file
    from gptkern._tools.studies import plot

    if design.by:
        by_word = not (per_region or conditions.has_regions(design))
        means = conditions.means_by_region(sheets, design, scores, by_word=by_word)
        unit = "word position" if by_word else "region"
        figure = plot.by_region(means, unit, ", ".join(design.by), model_name)
    else:
        figure = plot.by_word(scores, labels, model_name)
    plot_file.save(figure, path)


def print_shaded(labels: Sequence[str], texts: Iterable[_Shaded]) -> None:
    from rich.console import Console
    from rich.text import Text

    from gptkern._base.shading import terminal_key, terminal_text

    console = Console(force_terminal=True)  # the shades are the result, in a pipe too
    if console.no_color or console.color_system is None:
        note("NO_COLOR or TERM allows no colours, so nothing is shaded; --html writes a page")
    few = console.color_system not in ("256", "truecolor")
    lines = (
        Text(printable(label and f"{label}: ")) + terminal_text(*text, few_colours=few)
        for label, text in zip(labels, texts, strict=True)
    )
    for line in chain(lines, [Text(), terminal_key(few_colours=few)]):
        with console.capture() as captured:  # rich itself would meet a closed pipe with status 1
            console.print(line)
        write(captured.get())
