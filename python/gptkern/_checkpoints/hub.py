"""Files from the Hugging Face hub, one at a time: a repository holds gigabytes of other formats.

Only the hub's client reads and writes the cache. It is imported late, since that is slow.
"""

import copy
import re
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from gptkern._base.errors import CheckpointError
from gptkern._base.notes import note

_TIMEOUT_SECONDS = 8
_BUSY = (429, 500, 502, 503, 504)
_OPENAI_MODELS = re.compile(r"(openai-community/)?gpt2(-medium|-large|-xl)?")
_USE_A_FOLDER = (
    "to load a local copy, give the path of its folder (with config.json and model.safetensors) "
    "in place of the name"
)


@dataclass
class _Known:
    """What has been learnt of a repository, for all of its folders."""

    snapshot: str | None = None  # the commit of the first file found, from which all must come
    answered: bool = False
    unreachable: CheckpointError | None = None
    absent: set[str] = field(default_factory=set)  # the client notes these only under a commit


class HubRepository:
    def __init__(self, name: str, revision: str | None) -> None:
        self.name = name
        self.revision = revision or "main"
        self.subfolder = ""
        self._known = _Known()

    def inside(self, subfolder: str) -> "HubRepository":
        inner = copy.copy(self)
        inner.subfolder = subfolder
        return inner

    def __str__(self) -> str:
        return f"{self.name}/{self.subfolder}" if self.subfolder else self.name

    @property
    def commit(self) -> str | None:
        """The commit that its files come from, once one of them is cached."""
        snapshot = self._known.snapshot
        return snapshot if re.fullmatch(r"[0-9a-f]{40}", snapshot or "") else None

    @property
    def went_online(self) -> bool:
        return self._known.answered

    @property
    def is_openais(self) -> bool:
        """Their files are known, so the hub need not be asked whether there are more."""
        return bool(_OPENAI_MODELS.fullmatch(str(self)))

    def complete(self, *names: str) -> None:
        """For a model that can be loaded from the cache, which another tool may have filled.

        Fetches the first of these files that the repository has, or notes that it cannot.
        """
        try:
            self.find(*names, download=not self.is_openais)
        except CheckpointError as error:
            if not self.went_online:  # so that the tokenizer's files do not wait for it again
                self._known.unreachable = error
            note(
                f"{self}: the hub could not be asked whether it has {names[0]}, which would "
                "change the model; run once with a network"
            )

    def find(self, *names: str, download: bool = True) -> Path | None:
        """The first of these files that is cached, or else the first that the hub has."""
        names = tuple(str(PurePosixPath(self.subfolder, name)) for name in names)
        for name in names:
            if path := self._cached(name):
                return path
        for name in names if download else ():
            if name not in self._known.absent and (path := self._download(name)):
                return path
        return None

    def _commit(self) -> str:
        """Once any file is cached, a download must not move the revision on to another commit."""
        for folder in (self.subfolder, ""):
            if not self._known.snapshot:
                self._cached(str(PurePosixPath(folder, "config.json")))
        return self._known.snapshot or self.revision

    def _cached(self, name: str) -> Path | None:
        from huggingface_hub import _CACHED_NO_EXIST, try_to_load_from_cache

        revision = self._known.snapshot or self.revision
        try:
            found = try_to_load_from_cache(self.name, name, revision=revision)
        except ValueError as error:  # a name that the hub does not allow
            raise CheckpointError(f"{self.name}: {self._explain(error, name)}") from error
        if found is _CACHED_NO_EXIST:
            self._known.absent.add(name)
        return self._pinned(found, name) if isinstance(found, str) else None

    def _pinned(self, path: str, name: str) -> Path:
        """The client gives a file within the folder of its commit."""
        self._known.snapshot = Path(path).parents[name.count("/")].name
        return Path(path)

    def _download(self, name: str) -> Path | None:
        from huggingface_hub import hf_hub_download

        if self._known.unreachable:
            raise self._known.unreachable
        try:
            if not self.went_online:
                self._require_answer(name)
                self._known.answered = True
            return self._pinned(hf_hub_download(self.name, name, revision=self._commit()), name)
        except Exception as error:  # the classes depend on which HTTP library the client uses
            # The repository has answered, so it is the file that is absent. The status decides,
            # since a mirror may leave out the header by which the client names the error.
            # A 404 to the GET is a failure: the HEAD before it has found the file.
            if (
                self.went_online
                and _status(error) == 404
                and _response(error).request.method == "HEAD"
            ):
                self._known.absent.add(name)
                return None
            cause = self._explain(error, name)
            raise CheckpointError(f"{self.name}: {cause}; {_USE_A_FOLDER}") from error

    def _require_answer(self, wanted: str) -> None:
        """With no network, fails at once where a download would retry for half a minute."""
        # A mirror answers alike for a missing file and a missing repository, so any file will do.
        for name in dict.fromkeys([str(PurePosixPath(self.subfolder, "config.json")), wanted]):
            try:
                return self._ask_for(name)
            except Exception as error:
                if _status(error) != 404 or (name == wanted and not self._known.snapshot):
                    raise

    def _ask_for(self, name: str) -> None:
        from huggingface_hub import constants, errors, get_hf_file_metadata, hf_hub_url

        chosen = constants.HF_HUB_ETAG_TIMEOUT != constants.DEFAULT_ETAG_TIMEOUT
        url = hf_hub_url(self.name, name, revision=self._commit())
        try:
            get_hf_file_metadata(
                url, timeout=constants.HF_HUB_ETAG_TIMEOUT if chosen else _TIMEOUT_SECONDS
            )
        except errors.HfHubHTTPError as error:
            # A busy hub has answered, and the download waits for it as the client sees fit.
            if not isinstance(error, errors.EntryNotFoundError) and _status(error) not in _BUSY:
                raise

    def _explain(self, error: Exception, name: str) -> str:
        from huggingface_hub import errors

        detail = _root_cause(error)
        if isinstance(error, errors.RevisionNotFoundError):
            return f"the hub has no revision {self.revision!r} of it"
        if isinstance(error, errors.GatedRepoError):
            return "the model is gated, so accept its terms on the hub and set HF_TOKEN"
        if self.went_online:
            return f"the download of {name} failed ({detail})"
        if "Invalid credentials" in str(error):  # such a token fails for public models too
            return "the hub refused the token in HF_TOKEN or the saved login; renew or remove it"
        if _status(error) in (401, 403, 404) or isinstance(error, errors.HFValidationError):
            return (
                "no such file or folder, and no such model on the Hugging Face hub "
                "(check the spelling; a private model needs HF_TOKEN)"
            )
        return (
            "it is no local path, it is not cached, and the Hugging Face hub cannot be reached "
            f"({detail})"
        )


def _response(error: Exception) -> Any:
    """The client wraps a response that it cannot name in an error about its cache."""
    responses = (getattr(one, "response", None) for one in (error, error.__cause__))
    return next((response for response in responses if response is not None), None)


def _status(error: Exception) -> int | None:
    return getattr(_response(error), "status_code", None)


def _root_cause(error: BaseException) -> str:
    """Such as "Connection refused": each layer of an HTTP library wraps it in more text."""
    while cause := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
        error = cause
    return str(error).strip().partition("\n")[0] or type(error).__name__
