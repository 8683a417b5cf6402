"""The workers of a Dask cluster, which come and go, and may lack what a task needs."""

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from gptkern._base.notes import note

if TYPE_CHECKING:
    import distributed

_PACKAGES = ("gptkern", "dask", "distributed")


class Workers:
    def __init__(self, client: "distributed.Client") -> None:
        self._client = client
        self._known: set[str] | None = None

    def count(self) -> int:
        """Checks any that are new: one that cannot unpickle a task closes without a word."""
        present = set(self._client.nthreads())
        if self._known is None or not present <= self._known:
            self._check_versions()
        if not present and self._known != present:
            address = self._client.scheduler_info()["address"]
            # With the time, a second loss is not taken for a note that has been given.
            note(
                f"no worker {'is left' if self._known else 'has joined'} at {time.strftime('%X')}; "
                f"waiting for one, with gptkern installed, to join {address}"
            )
        self._known = present
        return len(present)

    def _check_versions(self) -> None:
        found: Any = self._client.get_versions(packages=_PACKAGES)
        ours = found["client"]["packages"]
        _require_same("the Dask scheduler", found["scheduler"]["packages"], ours)
        for address, theirs in found["workers"].items():
            _require_same(f"the Dask worker {address}", theirs["packages"], ours)


def _require_same(name: str, theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> None:
    for package in _PACKAGES:
        if (version := theirs.get(package)) != ours[package]:
            has = f"has {package} {version}" if version else f"lacks {package}"
            raise ImportError(
                f"{name} {has}, but this command has {ours[package]}; install that version of "
                f"{package} there, and start it again"
            )
