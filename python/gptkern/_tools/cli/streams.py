"""Standard output and error, when they are closed or full or their reader has left."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from io import TextIOWrapper
from typing import IO, Any, TextIO, cast

from gptkern._base.files import write_error
from gptkern._base.system import system


class ReaderLeft(BrokenPipeError):
    """The reader of standard output has all that it wants. Any other broken pipe is an error."""


@contextmanager
def guarded_errors() -> Iterator[None]:
    """Drops what cannot be written to standard error, so that no note can end a job."""
    _fill_closed_descriptors()
    with open(os.devnull, "w") as nowhere:
        # Given None for its file, print would put notes among the results.
        with suppress(OSError):  # it first flushes
            _prepare(sys.stderr)
        stream = _Guarded(sys.stderr or nowhere, lambda _: None)
        with redirect_stderr(cast(TextIO, stream)):
            try:
                yield
            finally:
                stream.flush_or_discard()


@contextmanager
def guarded_output() -> Iterator[None]:
    """Makes a failure to write the results say so, unless another error came first."""
    if sys.stdout is None:
        raise OSError("standard output is closed")
    _prepare(sys.stdout)
    stream = _Guarded(sys.stdout, _output_failed)
    with redirect_stdout(cast(TextIO, stream)):
        try:
            yield
            stream.flush()
        finally:
            stream.flush_or_discard()


def _prepare(stream: object) -> None:
    if isinstance(stream, TextIOWrapper):
        system.prepare_stream(stream)


def _output_failed(error: OSError) -> None:
    if system.reader_has_left(error):
        raise ReaderLeft from error
    raise write_error("standard output", error) from error


def _fill_closed_descriptors() -> None:
    """The next file opened would get the number 2, and with it whatever C libraries report."""
    while (descriptor := os.open(os.devnull, os.O_RDONLY)) <= 2:
        pass
    os.close(descriptor)


class _Guarded:
    """A stream that hands the error of a failed write to `on_failure`."""

    def __init__(self, stream: IO[Any], on_failure: Callable[[OSError], None]) -> None:
        self._stream, self._on_failure = stream, on_failure

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @property
    def buffer(self) -> "_Guarded":
        return _Guarded(cast(TextIO, self._stream).buffer, self._on_failure)

    def write(self, data: str | bytes) -> int:
        try:
            return self._stream.write(data)
        except OSError as error:
            self._on_failure(error)
            return len(data)

    def writelines(self, lines: Iterable[str | bytes]) -> None:
        for line in lines:
            self.write(line)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError as error:
            self._on_failure(error)

    def flush_or_discard(self) -> None:
        """Python would try again at exit to write what is left, and change the exit status."""
        try:
            self._stream.flush()
        except OSError:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
