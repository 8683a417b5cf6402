"""How a classifier's answers compare with the right ones."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

MAX_MATRIX_CLASSES = 1_000


class ClassReport(NamedTuple):
    """A share of no rows is None."""

    label: str
    n_rows: int
    precision: float | None
    recall: float | None
    f1: float | None


class Confusion:
    def __init__(self, labels: Sequence[str], pairs: Iterable[tuple[int, int]]) -> None:
        """Each pair has the number of a row's right class, and that of its predicted one."""
        self.labels, self.counts = labels, Counter(pairs)
        self._actual, self._predicted = [0] * len(labels), [0] * len(labels)
        for (actual, predicted), count in self.counts.items():
            self._actual[actual] += count
            self._predicted[predicted] += count
        self.n_rows = self.counts.total()

    @property
    def accuracy(self) -> float | None:
        return _share(sum(self.counts[n, n] for n in range(len(self.labels))), self.n_rows)

    @property
    def majority(self) -> float | None:
        """The accuracy of always guessing the commonest class."""
        return _share(max(self._actual), self.n_rows)

    def classes(self) -> list[ClassReport]:
        reports = []
        for n, label in enumerate(self.labels):
            right, actual, predicted = self.counts[n, n], self._actual[n], self._predicted[n]
            f1 = _share(2 * right, actual + predicted)
            reports.append(
                ClassReport(label, actual, _share(right, predicted), _share(right, actual), f1)
            )
        return reports

    def matrix(self) -> list[list[int]] | None:
        """A row for each right class, and a column for each predicted one. None past the limit."""
        if len(numbers := range(len(self.labels))) > MAX_MATRIX_CLASSES:
            return None
        return [[self.counts[actual, predicted] for predicted in numbers] for actual in numbers]


def percent(share: float | None) -> str:
    return "none" if share is None else f"{share:.2%}"


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
