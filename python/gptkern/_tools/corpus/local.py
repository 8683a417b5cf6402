"""The model of a corpus job, running in this process."""

from collections.abc import Callable, Iterable, Iterator

from gptkern._tools.cli.model_flags import ModelSource
from gptkern._tools.corpus.identity import load_with_record
from gptkern._tools.corpus.manifest import ModelRecord
from gptkern._tools.corpus.options import CorpusOptions
from gptkern._tools.corpus.rows import Part, score_part


class LocalRunner:
    def __init__(self, source: ModelSource) -> None:
        self.model, self._record = load_with_record(source)

    def describe(self) -> tuple[ModelRecord, int]:
        return self._record, self.model.config.context_length

    def score(
        self, parts: Iterable[Part], options: CorpusOptions, advance: Callable[[int], None]
    ) -> Iterator[tuple[str, bytes]]:
        return ((part.name, score_part(self.model, part, options, advance)) for part in parts)
