"""Summaries kept on disk between training runs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import platformdirs


class DiskCache:
    """A file for each entry, in the user's cache folder. A torn file fails validation, and is a miss."""

    def __init__(self) -> None:
        self.folder = platformdirs.user_cache_path("feedlabel")

    def get(self, keys: Sequence[str]) -> Mapping[str, bytes]:
        return {key: self._path(key).read_bytes() for key in keys if self._path(key).is_file()}

    def put(self, entries: Mapping[str, bytes]) -> None:
        for key, value in entries.items():
            with suppress(OSError):
                self._path(key).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._path(key).write_bytes(value)

    def credit(self, uses: Sequence[tuple[str, str]]) -> None:
        """Training data has no deletions to honour."""

    def _path(self, key: str) -> Path:
        return self.folder.joinpath(*key.split(":"))
