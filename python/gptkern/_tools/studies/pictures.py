"""What `gptkern surprisal` shows beside its table. Each imports a library that is slow to load."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gptkern import Word
from gptkern._base.files import atomic
from gptkern._tools.cli import plot_file
from gptkern._tools.studies import conditions
from gptkern._tools.studies.texts import Design, Sheet


@dataclass(frozen=True)
class Pictures:
    sheets: Sequence[Sheet]
    design: Design
    texts: Sequence[Sequence[str]]  # the words of each, with their spaces
    scores: Sequence[list[Word]]
    model_name: str

    def write_page(self, path: Path, description: str) -> None:
        from gptkern._tools.studies.shaded_text import html_page, shaded

        first, count = Path(self.sheets[0].table.source).name, len(self.sheets)
        title = f"Word surprisal from {self.model_name}: " + (
            first if count == 1 else f"{count:,} files"
        )
        texts = zip(self._labels(), shaded(self.texts, self.scores), strict=True)
        with atomic(path) as stream:
            stream.writelines(line.encode() for line in html_page(title, description, texts))

    def write_plot(self, path: Path, *, per_region: bool) -> None:
        from gptkern._tools.studies import plot

        if (design := self.design).by:
            by_word = not (per_region or conditions.has_regions(design))
            means = conditions.means_by_region(self.sheets, design, self.scores, by_word=by_word)
            unit = "word position" if by_word else "region"
            figure = plot.by_region(means, unit, ", ".join(design.by), self.model_name)
        else:
            figure = plot.by_word(self.scores, self._labels(), self.model_name)
        plot_file.save(figure, path)

    def print_shaded(self) -> None:
        from gptkern._tools.studies.shaded_text import print_shaded, shaded

        print_shaded(self._labels(), shaded(self.texts, self.scores))

    def _labels(self) -> list[str]:
        return list(conditions.labels(self.sheets, self.design))
