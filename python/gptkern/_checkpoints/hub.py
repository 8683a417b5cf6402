"""Files from the Hugging Face hub, one at a time: a repository holds gigabytes of other formats.

The cache is read by its documented layout. Importing the hub's client takes longer than loading a
model, so that happens only for a download. Only the client writes to the cache.
"""

import os
import re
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


class HubRepository:
    def __init__(self, name: str, revision: str | None, subfolder: str = "") -> None:
        from huggingface_hub import constants

        self.name = name
        self.revision = revision or "main"
        self.subfolder = subfolder
        self.went_online = False
        self._unreachable: CheckpointError | None = None
        self._absent: set[str] = set()  # the client records these only if the hub names a commit
        self._cache = Path(constants.HF_HUB_CACHE)
        self._folder = self._cache / f"models--{name.replace('/', '--')}"

    def __str__(self) -> str:
        return f"{self.name}/{self.subfolder}" if self.subfolder else self.name

    @property
    def commit(self) -> str | None:
        """The commit that its files come from, once one of them is cached."""
        commit = self._commit()
        return commit if re.fullmatch(r"[0-9a-f]{40}", commit) else None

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
                self._unreachable = error
            note(
                f"{self}: the hub could not be asked whether it has {names[0]}, which would "
                "change the model; run once with a network"
            )

    def find(self, *names: str, download: bool = True) -> Path | None:
        """The first of these files that is cached, or else the first that the hub has."""
        commit = self._commit()
        names = tuple(str(PurePosixPath(self.subfolder, name)) for name in names)
        for name in names:
            if os.path.isfile(path := self._folder / "snapshots" / commit / name):
                return path
        specials = self._folder / ".no_exist" / commit
        for name in names if download else ():
            known_absent = name in self._absent or os.path.isfile(specials / name)
            if not known_absent and (downloaded := self._download(name)):
                return downloaded
        return None

    def _commit(self) -> str:
        """The cached commit of the revision, so that all files come from the same one."""
        reference = self._folder / "refs" / self.revision
        return reference.read_text().strip() if os.path.isfile(reference) else self.revision

    def _download(self, name: str) -> Path | None:
        from huggingface_hub import hf_hub_download

        if self._unreachable:
            raise self._unreachable
        try:
            if not self.went_online:
                self._require_answer(name)
                self.went_online = True
            return Path(
                hf_hub_download(self.name, name, revision=self._commit(), cache_dir=self._cache)
            )
        except Exception as error:  # the classes depend on which HTTP library the client uses
            # The repository has answered, so it is the file that is absent. The status decides,
            # since a mirror may leave out the header by which the client names the error.
            # A 404 to the GET is a failure: the HEAD before it has found the file.
            if (
                self.went_online
                and _status(error) == 404
                and _response(error).request.method == "HEAD"
            ):
                self._absent.add(name)
                return None
            cause = self._explain(error, name)
            raise CheckpointError(f"{self.name}: {cause}; {_USE_A_FOLDER}") from error

    def _require_answer(self, wanted: str) -> None:
        """With no network, fails at once where a download would retry for half a minute."""
        # A mirror answers alike for a missing file and a missing repository, so any file will do.
        is_known = os.path.isdir(self._folder / "snapshots" / self._commit())
        for name in dict.fromkeys([str(PurePosixPath(self.subfolder, "config.json")), wanted]):
            try:
                return self._ask_for(name)
            except Exception as error:
                if _status(error) != 404 or (name == wanted and not is_known):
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
