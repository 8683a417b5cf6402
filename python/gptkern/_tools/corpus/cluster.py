"""Runs a corpus job on a Dask cluster.

The command reads the inputs and writes the parts, so workers need no shared files but the model's.
"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from itertools import count, islice
from typing import Any, TypeVar
from uuid import uuid4

from gptkern._base.extras import extra
from gptkern._base.notes import collecting_notes, note
from gptkern._tools.cli.model_flags import ModelSource
from gptkern._tools.corpus.local import LocalRunner
from gptkern._tools.corpus.manifest import ModelRecord
from gptkern._tools.corpus.options import CorpusOptions
from gptkern._tools.corpus.rows import Part, score_part
from gptkern._tools.corpus.workers import Workers

with extra("dask", "--scheduler"):
    import distributed

_Result = TypeVar("_Result")
_CONNECT_SECONDS = 10
_LOOK_SECONDS = 0.5  # between questions to the scheduler about its workers
_GLANCES_PER_LOOK = 100  # at the results, which are in this process
_PARTS_PER_WORKER = 2  # one being scored, and one at hand for when that is done

# A worker process holds one model, which its threads take turns with.
_lock = threading.Lock()
_held: list[tuple[ModelSource, LocalRunner]] = []


class ClusterRunner:
    def __init__(self, client: distributed.Client, source: ModelSource) -> None:
        self._client, self._source = client, source
        self._workers = Workers(client)
        # Results are fetched in the background, since one may be lost with the last worker.
        self._finished = distributed.as_completed(loop=client.loop, with_results=True)
        while not self._workers.count():
            time.sleep(_LOOK_SECONDS)
        self._submit(_describe, source)
        self._description: tuple[ModelRecord, int] = self._next()[1]

    def describe(self) -> tuple[ModelRecord, int]:
        return self._description

    def score(
        self, parts: Iterable[Part], options: CorpusOptions, advance: Callable[[int], None]
    ) -> Iterator[tuple[str, bytes]]:
        waiting = iter(parts)
        running: dict[str, Part] = {}
        model = self.describe()[0]
        while True:
            limit = _PARTS_PER_WORKER * max(1, self._workers.count())
            for part in islice(waiting, max(0, limit - len(running))):
                running[self._submit(_score, self._source, model, part, options)] = part
            if not running:
                return
            key, content = self._next()
            part = running.pop(key)
            yield part.name, content
            advance(sum(map(len, part.lines)))

    def _submit(self, *call: Any) -> str:
        key = f"gptkern-{uuid4().hex}"
        # Dask looks inside its arguments for futures, but not inside a partial.
        self._finished.add(self._client.submit(partial(_with_notes, *call), key=key))
        return key

    def _next(self) -> tuple[str, Any]:
        """The key and the result of the next task to end. Meanwhile it watches the workers."""
        for glance in count(1):
            if self._finished.has_ready():
                break
            time.sleep(_LOOK_SECONDS / _GLANCES_PER_LOOK)
            if glance % _GLANCES_PER_LOOK == 0:
                self._workers.count()
        future, outcome = next(self._finished)
        if isinstance(outcome, CancelledError):
            raise outcome
        result, notes = outcome
        for message in notes:
            note(message)
        return future.key, result


@contextmanager
def connect(address: str, source: ModelSource) -> Iterator[ClusterRunner]:
    """Waits until the cluster has a worker."""
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OSError(f"no Dask scheduler answers at {address}: {error}") from None
    except TypeError as error:  # its first calls fail before versions can be compared
        raise ImportError(
            f"the Dask scheduler has another version of Dask than this command's "
            f"{version('distributed')} ({error}); install that there, and start it again"
        ) from None
    with client:
        try:
            yield ClusterRunner(client, source)
        except Exception as error:
            # A lost scheduler shows as one of several errors, by what the client was doing.
            gave_up = isinstance(error, distributed.KilledWorker | CancelledError)
            if not gave_up and client.status == "running":
                raise
            raise RuntimeError(
                f"the Dask cluster gave up; run the command again to go on. It said: {error}"
            ) from None


def _with_notes(task: Callable[..., _Result], *arguments: Any) -> tuple[_Result, list[str]]:
    with collecting_notes() as notes:
        return task(*arguments), notes


def _runner(source: ModelSource, sha256: str | None) -> LocalRunner:
    """The worker's model. One left by an earlier job is kept if it is known to be the same."""
    with _lock:
        if not (_held and _held[0][0] == source and _held[0][1].describe()[0].sha256 == sha256):
            _held.clear()
            threads = source.options["threads"] or distributed.get_worker().state.nthreads
            own = ModelSource(source.name, {**source.options, "threads": threads})
            _held.append((source, LocalRunner(own)))
        return _held[0][1]


def _describe(source: ModelSource) -> tuple[ModelRecord, int]:
    return _runner(source, None).describe()


def _score(source: ModelSource, model: ModelRecord, part: Part, options: CorpusOptions) -> bytes:
    runner = _runner(source, model.sha256)
    if runner.describe()[0].sha256 != model.sha256:
        raise ValueError(
            f"the worker {distributed.get_worker().address} finds another model at {model.source} "
            "than the job began with; give every worker the same files"
        )
    return score_part(runner.model, part, options)
