"""Results kept on disk under a digest of everything that they depend on."""

import hashlib
import json
import os
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from covis.runtime.files import atomic_path

_FORMAT = 1


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps([_FORMAT, *parts]).encode()).hexdigest()[:32]


def content_digest(files: Iterable[Path]) -> str:
    def of(path: Path) -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    return digest(*map(of, files))


def default_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "covis", "compare")


@dataclass(frozen=True)
class Cache:
    folder: Path

    def holds(self, key: str) -> bool:
        """An entry that a crash left damaged counts as absent."""
        try:
            with zipfile.ZipFile(self._path(key)) as archive:
                return archive.testzip() is None
        except (OSError, EOFError, zipfile.BadZipFile):
            return False

    def read(self, key: str, name: str) -> np.ndarray:
        with np.load(self._path(key)) as arrays:
            return arrays[name]

    def write(self, key: str, arrays: Mapping[str, np.ndarray]) -> None:
        with atomic_path(self._path(key)) as temporary:
            np.savez(temporary, allow_pickle=False, **arrays)

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / f"{key}.npz"
