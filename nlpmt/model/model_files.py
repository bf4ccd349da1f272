"""Finds the files that lie beside a model's weights, in its folder or on the hub."""

from pathlib import Path

from nlpmt.console import log


class ModelFiles:
    def __init__(self, name: str, commit: str | None = None) -> None:
        """Without a commit, `name` is a folder."""
        self.name, self.commit = name, commit
        self._fetched: dict[str, Path | None] = {}

    def find(self, file: str) -> Path | None:
        if self.commit is None:
            return path if (path := Path(self.name, file)).is_file() else None
        if file not in self._fetched:
            self._fetched[file] = self._fetch(file)
        return self._fetched[file]

    def _fetch(self, file: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        if (cached := try_to_load_from_cache(self.name, file, revision=self.commit)) is not None:
            return Path(cached) if isinstance(cached, str) else None  # the cache also notes what the hub lacks
        try:
            return Path(hf_hub_download(self.name, file, revision=self.commit))
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.LocalEntryNotFoundError as error:
            # A mirror's 404 may lack the header by which the library tells it from a failure.
            if getattr(getattr(error.__cause__, "response", None), "status_code", None) != 404:
                log.warning(
                    "The hub cannot be asked whether %s has the file %s, and the cache does not hold it. The run goes "
                    "on as if there were none. If there is one, repeat the run online, under another run_name.",
                    *(self.name, file),
                )
            return None
