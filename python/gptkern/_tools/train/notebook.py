"""Output under a notebook's cell. It needs no widgets, which not every front end has."""

import base64
import html
import io
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SECONDS_BETWEEN = 0.5


def is_notebook() -> bool:
    """IPython is loaded already where it runs, and has a kernel where it is no terminal's."""
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


def show_figure(figure: "Figure") -> None:
    """IPython draws a figure by itself only once pyplot has been used."""
    figure.savefig(image := io.BytesIO(), format="png")
    _show({"image/png": base64.b64encode(image.getvalue()).decode(), "text/plain": repr(figure)})


@contextmanager
def progress(description: str, total: int, done: int) -> Iterator[Callable[..., None]]:
    """As the commands' bar, but it stays, since an output cannot be removed."""
    began = drawn = time.perf_counter()
    latest = _bar(description, total, done)
    handle = _show(latest, display_id=True)

    def advance(completed: int, description: str) -> None:
        nonlocal drawn, latest
        latest, now = _bar(description, total, completed), time.perf_counter()
        if now - drawn >= _SECONDS_BETWEEN:
            left = timedelta(
                seconds=round((now - began) / (completed - done) * (total - completed))
            )
            handle.update(_bar(f"{description}  {left} left", total, completed), raw=True)
            drawn = now

    try:
        yield advance
    finally:
        handle.update(latest, raw=True)


def _show(forms: dict[str, str], **options: Any) -> Any:
    return import_module("IPython.display").display(forms, raw=True, **options)


def _bar(description: str, total: int, done: int) -> dict[str, str]:
    bar = f'<progress value="{done}" max="{total}"></progress>'
    words = f'<span style="white-space: pre">{html.escape(description)}</span>'
    return {"text/html": f"{bar} {words}", "text/plain": description}
