"""Files of data sets on the Hugging Face hub, through the hub's own cache."""

import errno
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from filelock import FileLock

from nlpmt import storage
from nlpmt.console import log
from nlpmt.errors import DataError, RunError, suggest
from nlpmt.hashing import digest, file_digest

SCHEME = "hf:"
_ADDRESS = re.compile(
    r"hf://datasets/(?P<repository>\w[\w.-]*/\w[\w.-]*)"
    r"(?:@(?P<revision>refs/(?:convert|pr)/\w+|[^/]+))?/(?P<path>[^/].*)"
)
_COMMIT = re.compile("[0-9a-f]{40}")
_SHA256 = re.compile("[0-9a-f]{64}")
CONVERTED = "refs/convert/parquet"  # the branch on which the hub keeps its own Parquet copy of a data set


@dataclass(frozen=True)
class Address:
    """A file in a data set's repository, or with `*` in its path several."""

    repository: str
    path: str
    revision: str = "main"

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Raises ValueError with the form that is expected."""
        found = _ADDRESS.fullmatch(text)
        revision = unquote(found["revision"] or "main") if found else ""
        if not found or {"", ".", ".."} & {*found["path"].split("/"), *revision.split("/")}:
            raise ValueError('write "hf://datasets/OWNER/NAME/FILE" in quotes, with @REVISION after NAME if need be')
        return cls(found["repository"], found["path"], CONVERTED if revision == "~parquet" else revision)

    def __str__(self) -> str:
        revision = "" if self.revision == "main" else f"@{self.revision}"
        return f"hf://datasets/{self.repository}{revision}/{self.path}"


class HubFile(NamedTuple):
    name: str  # in the repository
    commit: str
    path: Path  # in the cache


class _Listing(NamedTuple):
    commit: str
    names: list[str]


class Hub:
    """Asks about each address once, and takes all the files of a revision from one commit."""

    def __init__(self) -> None:
        self._fetched: dict[Address, list[HubFile]] = {}
        self._listings: dict[tuple[str, str], _Listing] = {}
        self._commits: dict[tuple[str, str], str] = {}

    def fetch(self, address: Address) -> list[HubFile]:
        """The files, whole and in the order of their names. Where the hub is out of reach, those in the cache."""
        if address not in self._fetched:
            with _explained(address):
                revision, names = self._matches(address) if "*" in address.path else (address.revision, [address.path])
                files = [_download(address.repository, name, revision) for name in names]
            if self._commits.setdefault((address.repository, address.revision), files[0].commit) != files[0].commit:
                raise RunError(f"{address} is from another commit than the files before it. Repeat the command.")
            self._fetched[address] = files
        return self._fetched[address]

    def _matches(self, address: Address) -> _Listing:
        key = (address.repository, address.revision)
        if key not in self._listings:
            self._listings[key] = _list(*key)
        commit, names = self._listings[key]
        pattern = re.compile("[^/]*".join(map(re.escape, address.path.split("*"))))
        if matches := sorted(filter(pattern.fullmatch, names)):
            return _Listing(commit, matches)
        raise DataError(f"{address} matches no file of the data set. {suggest(address.path, names)}")


def _list(repository: str, revision: str) -> _Listing:
    """The listing is saved, because a cache that holds some shards cannot tell whether it holds them all."""
    from huggingface_hub import HfApi, constants, errors

    saved = Path(constants.HF_ASSETS_CACHE, "nlpmt", f"{digest(repository, revision)[:24]}.json")
    earlier = None
    with suppress(OSError, ValueError, TypeError):
        earlier = _Listing(*json.loads(saved.read_bytes()))
    if earlier and (constants.HF_HUB_OFFLINE or _COMMIT.fullmatch(revision)):
        return earlier
    try:
        info = HfApi().dataset_info(repository, revision=revision, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except Exception as error:
        if earlier is None or isinstance(error, errors.RepositoryNotFoundError | errors.RevisionNotFoundError):
            raise
        log.warning("The hub did not answer, so %s is read from the cache, at commit %s.", repository, earlier.commit)
        return earlier
    listing = _Listing(info.sha or revision, [file.rfilename for file in info.siblings or ()])
    with suppress(PermissionError), FileLock(saved.with_suffix(".lock")):
        storage.write_json(saved, listing)
    return listing


def _download(repository: str, name: str, revision: str) -> HubFile:
    from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache

    where: dict[str, Any] = {"repo_id": repository, "filename": name, "repo_type": "dataset", "revision": revision}
    for afresh in (False,) if constants.HF_HUB_OFFLINE else (False, True):
        try:
            path = Path(hf_hub_download(**where, force_download=afresh))
        except Exception as error:  # version 1 of the library does not turn to its cache when the hub hangs up
            cached = None if afresh or isinstance(error, errors.HfHubHTTPError) else try_to_load_from_cache(**where)
            if not isinstance(cached, str):
                raise
            path = Path(cached)
        # The library checks only the size. It links a large file to a copy that is named after its SHA-256.
        expected = path.readlink().name if path.is_symlink() else ""
        if not _SHA256.fullmatch(expected) or file_digest(path) == expected:
            return HubFile(name, path.parents[name.count("/")].name, path)
    raise RunError(f"{path} does not have the checksum that the hub gives for it. Repeat the command, online.")


@contextmanager
def _explained(address: Address) -> Iterator[None]:
    """Turn the library's failures, whose types depend on its HTTP client, into one message."""
    from huggingface_hub import constants, errors

    try:
        yield
    except (DataError, RunError, MemoryError):
        raise
    except Exception as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        login = "log in with `hf auth login`"
        mistakes = [
            (errors.GatedRepoError, f"the data set is gated. Accept its terms on the hub, and {login}"),
            (errors.RepositoryNotFoundError, f"there is no such data set. Check the name; for a private one, {login}"),
            (errors.RevisionNotFoundError, "the data set has no such revision. Give a branch, a tag or a commit"),
            (errors.RemoteEntryNotFoundError, "the data set has no such file. Check the path among its files"),
            (errors.HFValidationError, "that is not a valid name for a data set. Check it"),
            (PermissionError, f"the cache {constants.HF_HUB_CACHE} cannot be written. Set HF_HOME to another folder"),
        ]
        if constants.HF_HUB_OFFLINE:
            mistakes.append((Exception, "it is not in the cache, and HF_HUB_OFFLINE is set. Unset that to fetch it"))
        if problem := next((text for kind, text in mistakes if isinstance(error, kind)), None):
            raise DataError(f"{address}: {problem}.") from error
        cause = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")[:300]
        raise RunError(
            f"{address} could not be fetched ({cause}). Check the connection and repeat the command: "
            "the files that have arrived are kept."
        ) from error
