"""Fetching and opening pretrained weights."""

import argparse
import hashlib
import logging
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from huggingface_hub import constants, hf_hub_download, list_repo_files, try_to_load_from_cache
from safetensors.torch import load_file
from torch import Tensor, nn

from covis.runtime.errors import CovisError, first_line, reading
from covis.runtime.progress import track

Network = TypeVar("Network", bound=nn.Module)
_HUB_FILE = "model.safetensors"


@dataclass(frozen=True)
class Published:
    """Where a checkpoint is published: a Hugging Face repository at a revision, or an address."""

    source: str
    revision: str = "main"
    sha256: str | None = None
    licence: str | None = None
    """Stated before the download."""
    local_copy: str = "set HF_HOME to a cache that holds it"
    file: str = _HUB_FILE
    """Its name in the repository. Of several that match a pattern, the one with the highest number is taken."""

    def path(self, local: Path | None = None) -> Path:
        """`local` is a file, or a folder laid out as on the hub. Once downloaded, the network is not asked again."""
        if local is not None:
            file = self._in_folder(local) if local.is_dir() else local
            if not file.is_file():
                raise CovisError(f"{file} does not exist")
            return file
        if cached := self._cached():
            return cached
        if self.licence:
            logging.getLogger("covis").warning(f"Downloading {self.source}. Its licence: {self.licence}.")
        try:
            (file,) = (self._download() for _ in track([self], f"Downloading {self.source}"))
        except Exception as error:  # The clients raise their own errors, their HTTP library's and the system's.
            name = self.source if self._is_address else f"{self.file} of {self.source}"
            reason = first_line(error).split(". ")[0]
            raise CovisError(
                f"cannot download {name} ({reason}): check the connection, or {self.local_copy}"
            ) from error
        return file

    @property
    def _is_address(self) -> bool:
        return "://" in self.source

    @property
    def _address_file(self) -> Path:
        return Path(torch.hub.get_dir(), "checkpoints", "-".join(["covis", *self.source.split("/")[-2:]]))

    def _in_folder(self, folder: Path) -> Path:
        usual = folder / _HUB_FILE
        return usual if usual.is_file() else self._last(folder.iterdir()) or usual

    def _last(self, paths: Iterable[Path]) -> Path | None:
        matching = (path for path in paths if path.match(self.file))
        return max(matching, key=lambda path: (len(path.name), path), default=None)

    def _cached(self) -> Path | None:
        if self._is_address:
            return self._address_file if self._address_file.is_file() else None
        if "*" in self.file:
            snapshots = Path(constants.HF_HUB_CACHE, f"models--{self.source.replace('/', '--')}", "snapshots")
            return self._last(snapshots.rglob("*"))
        found = try_to_load_from_cache(self.source, self.file, revision=self.revision)
        return Path(found) if isinstance(found, str) else None

    def _download(self) -> Path:
        if self._is_address:
            self._address_file.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(self.source, str(self._address_file), self.sha256, progress=False)
            return self._address_file
        names = list_repo_files(self.source, revision=self.revision) if "*" in self.file else [self.file]
        if not (name := self._last(map(Path, names))):
            raise ValueError("the repository has no such file")
        file = Path(hf_hub_download(self.source, name.as_posix(), revision=self.revision))
        if self.sha256:
            with file.open("rb") as stream:
                digest = hashlib.file_digest(stream, "sha256").hexdigest()
            if digest != self.sha256:
                for path in (file.resolve(), file):
                    path.unlink(missing_ok=True)
                raise ValueError(f"its SHA-256 is {digest}, not the published one")
        return file


def read_tensors(path: Path) -> dict[str, Tensor]:
    """From safetensors or from a pickle, which is opened in weights-only mode."""
    with reading(path, "a checkpoint"):
        if path.suffix == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals([argparse.Namespace]):
            stored = torch.load(path, map_location="cpu", weights_only=True)
        return dict(stored.get("state_dict", stored.get("model", stored)))


def read_lightning(path: Path) -> dict[str, Tensor]:
    """The state dict of a Lightning checkpoint, in weights-only mode. It is mapped, so unused tensors are never read.

    Such files also pickle their run's settings. Those classes are neither imported nor run: each becomes a blank.
    """

    class Blank:
        def __new__(cls, *arguments: object) -> Any:
            return OrderedDict()  # The one type that weights-only mode lets a pickle give both items and attributes.

    with reading(path, "a Lightning checkpoint"):
        foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        with torch.serialization.safe_globals([(Blank, name) for name in foreign]):
            stored = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        return dict(stored.get("state_dict", stored))


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def load_into(network: Network, tensors: Mapping[str, Tensor], source: object) -> Network:
    """Give a network built on the meta device its tensors, frozen. Extra tensors are left alone."""
    wanted = network.state_dict()
    for name, shape in ((name, tensor.shape) for name, tensor in wanted.items()):
        if name not in tensors or tensors[name].shape != shape:
            kind = type(network).__name__
            raise CovisError(f"{source} is not a {kind} checkpoint: it has no {name} of the shape {tuple(shape)}")
    network.load_state_dict({name: tensors[name].to(wanted[name].dtype) for name in wanted}, assign=True)
    return network.eval().requires_grad_(False)
