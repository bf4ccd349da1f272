"""Fetches files of data sets from the Hugging Face hub, through the hub's own cache."""

import errno
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from nlpmt import storage
from nlpmt.errors import DataError, RunError, suggest
from nlpmt.hashing import file_digest

SCHEME = "hf:"
CONVERTED = "refs/convert/parquet"  # the branch on which the hub keeps its own Parquet copy of a data set
_SHA256 = re.compile("[0-9a-f]{64}")


@dataclass(frozen=True)
class Address:
    """A file in a data set's repository, or several files if the path has a `*`."""

    repository: str
    path: str
    revision: str = "main"

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Raises ValueError, whose message gives the expected form."""
        from huggingface_hub import parse_hf_uri

        with suppress(ValueError):
            uri = parse_hf_uri(text)
            revision = CONVERTED if uri.revision == "~parquet" else uri.revision or "main"
            parts = f"{revision}/{uri.path_in_repo}".split("/")
            if text.startswith("hf://datasets/") and not {"", ".", ".."}.intersection(parts):
                return cls(uri.id, uri.path_in_repo, revision)
        raise ValueError('write "hf://datasets/OWNER/NAME/FILE" in quotes, with @REVISION after NAME if need be')

    def __str__(self) -> str:
        revision = "" if self.revision == "main" else f"@{self.revision}"
        return f"hf://datasets/{self.repository}{revision}/{self.path}"


class HubFile(NamedTuple):
    name: str  # in the repository
    commit: str
    path: Path  # in the cache


class Hub:
    """Resolves each revision once, so that all its files come from one commit."""

    def __init__(self) -> None:
        self._commits: dict[tuple[str, str], str] = {}
        self._fetched: dict[Address, list[HubFile]] = {}

    def fetch(self, address: Address) -> list[HubFile]:
        """The matching files, sorted by name. If the hub is unreachable, they come from the cache."""
        if address not in self._fetched:
            with _user_errors(address):
                commit = self._commit(address.repository, address.revision)
                names = _glob(address, commit) if "*" in address.path else [address.path]
                self._fetched[address] = [_download(address.repository, name, commit) for name in names]
        return self._fetched[address]

    def _commit(self, repository: str, revision: str) -> str:
        from huggingface_hub import HfApi

        if (key := (repository, revision)) not in self._commits:
            self._commits[key] = HfApi().resolve_revision(repository, repo_type="dataset", revision=revision).resolved
        return self._commits[key]


def _glob(address: Address, commit: str) -> list[str]:
    names = _list_files(address.repository, commit)
    pattern = re.compile("[^/]*".join(map(re.escape, address.path.split("*"))))
    if matches := sorted(filter(pattern.fullmatch, names)):
        return matches
    raise DataError(f"{address} matches no file of the data set. {suggest(address.path, names)}")


def _list_files(repository: str, commit: str) -> list[str]:
    """The list is saved for offline use, because a cache with some shards cannot tell whether it has them all."""
    from huggingface_hub import HfApi, constants

    saved = Path(constants.HF_ASSETS_CACHE, "nlpmt", f"{commit}.json")
    with suppress(OSError, ValueError):
        return json.loads(saved.read_bytes())
    info = HfApi().dataset_info(repository, revision=commit, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    names = [file.rfilename for file in info.siblings or ()]
    with suppress(PermissionError), FileLock(saved.with_suffix(".lock")):
        storage.write_json(saved, names)
    return names


def _download(repository: str, name: str, commit: str) -> HubFile:
    from huggingface_hub import constants, hf_hub_download

    for force in (False,) if constants.HF_HUB_OFFLINE else (False, True):
        path = Path(hf_hub_download(repository, name, repo_type="dataset", revision=commit, force_download=force))
        # The library checks only the size. It links a large file to a blob that is named after its SHA-256.
        expected = path.readlink().name if path.is_symlink() else ""
        if not _SHA256.fullmatch(expected) or file_digest(path) == expected:
            return HubFile(name, commit, path)
    raise RunError(f"{path} does not have the checksum that the hub gives for it. Repeat the command, online.")


@contextmanager
def _user_errors(address: Address) -> Iterator[None]:
    """Turn the library's exceptions, whose types depend on its HTTP client, into DataError or RunError."""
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
