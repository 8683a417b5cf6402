"""Shares out work on large arrays, during which NumPy lets go of the interpreter."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar

from gptkern import _engine

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_FEWEST_VALUES = 1 << 23  # for which threads pay
_MOST_THREADS = 4  # which already fill the path to memory


def side_by_side(
    function: Callable[[_Item], _Result], items: Iterable[_Item], n_values: int, ahead: int = 64
) -> Iterator[_Result]:
    """`map`, on threads if there are many values in all. At most `ahead` results wait."""
    if n_values < _FEWEST_VALUES or (threads := _engine.default_threads()) == 1:
        yield from map(function, items)
        return
    from concurrent.futures import ThreadPoolExecutor  # slow to import

    waiting: deque[Callable[[], _Result]] = deque()
    pool = ThreadPoolExecutor(min(threads, _MOST_THREADS))
    try:
        for item in items:
            try:
                waiting.append(pool.submit(function, item).result)
            except RuntimeError:  # the system allows no more threads, or Python is ending
                waiting.append(partial(function, item))
                pool.shutdown(wait=False)
            if len(waiting) > ahead:
                yield waiting.popleft()()
        while waiting:
            yield waiting.popleft()()
    finally:
        pool.shutdown(cancel_futures=True)
