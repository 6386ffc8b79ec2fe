"""Fetching and opening pretrained weights."""

import argparse
import hashlib
import logging
import os
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import torch
from huggingface_hub import constants, get_session, hf_hub_download, hf_hub_url, list_repo_files, try_to_load_from_cache
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from covis.networks.unzipped import read_unzipped
from covis.runtime.errors import CovisError, first_line, reading
from covis.runtime.progress import track

_HUB_FILE = "model.safetensors"
FOLDER_VARIABLE = "COVIS_WEIGHTS"
"""Names a folder that is searched first for every model. Its files are the user's own, so no digest is checked."""
_PATIENCE = 5  # Seconds.


@dataclass(frozen=True)
class Published:
    """Where a checkpoint is published: a Hugging Face repository at a revision, or an address."""

    source: str
    revision: str = "main"
    sha256: str | None = None
    licence: str | None = None
    """Stated before the download."""
    local_copy: str | None = None
    """The option that takes this model's file, if there is one."""
    file: str = _HUB_FILE
    """Its name in the repository. Of several that match a pattern, the one with the highest number is taken."""
    shares_name: bool = False
    """Whether another model's file has the same name."""

    def path(self, local: Path | None = None) -> Path:
        """`local` is a file, or a folder laid out as on the hub. Once downloaded, the network is not asked again."""
        if local is not None:
            file = self._in_folder(local) if local.is_dir() else local
            if not file.is_file():
                raise CovisError(f"{file} does not exist")
            return file
        if found := self._supplied() or self._cached():
            return found
        if self.licence:
            logging.getLogger("covis").warning(f"Downloading {self.source}. Its licence: {self.licence}.")
        try:
            (file,) = (self._download() for _ in track([self], f"Downloading {self.source}"))
        except Exception as error:  # The clients raise their own errors, their HTTP library's and the system's.
            name = self.source if self._is_address else f"{self.file} of {self.source}"
            reason = first_line(error).split(". ")[0]
            ways = ["check the connection", self.local_copy, f"put it in a folder named by {FOLDER_VARIABLE}"]
            advice = ", or ".join(filter(None, ways)) + f", as {self._places[-1]}"
            raise CovisError(f"cannot download {name} ({reason}): {advice}") from error
        return file

    @property
    def _is_address(self) -> bool:
        return "://" in self.source

    @property
    def _address_file(self) -> Path:
        return Path(torch.hub.get_dir(), "checkpoints", "-".join(["covis", *self.source.split("/")[-2:]]))

    @property
    def _places(self) -> list[str]:
        """Where the file may be in the user's folder. A name that many models share needs its repository's folder."""
        *_, parent, name = f"{self.source}{'' if self._is_address else '/' + self.file}".split("/")
        shared = name == _HUB_FILE or "*" in name or self.shares_name
        return [f"{parent}/{name}"] + ([] if shared else [name])

    def _supplied(self) -> Path | None:
        if not (folder := os.environ.get(FOLDER_VARIABLE)):
            return None
        found = (_highest(Path(folder).expanduser().glob(place)) for place in self._places)
        return next(filter(None, found), None)

    def _in_folder(self, folder: Path) -> Path:
        usual = folder / _HUB_FILE
        return usual if usual.is_file() else self._last(folder.iterdir()) or usual

    def _last(self, paths: Iterable[Path]) -> Path | None:
        return _highest(path for path in paths if path.match(self.file))

    def _cached(self) -> Path | None:
        if self._is_address:
            return self._address_file if self._address_file.is_file() else None
        if "*" in self.file:
            return self._last(_snapshots(self.source).rglob("*"))
        found = try_to_load_from_cache(self.source, self.file, revision=self.revision)
        return Path(found) if isinstance(found, str) else None

    def _download(self) -> Path:
        _knock(self.source if self._is_address else hf_hub_url(self.source, self.file, revision=self.revision))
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


def model_folder(name: str | Path) -> str | Path:
    """For a model that its own library loads: its folder in the user's weights, if it is there, or else `name`.

    Raises at once if the model must be downloaded and the hub does not answer.
    """
    if Path(name).exists():
        return name
    if (folder := os.environ.get(FOLDER_VARIABLE)) and (own := Path(folder, Path(name).name).expanduser()).is_dir():
        return own
    if not _snapshots(str(name)).is_dir():
        _knock(hf_hub_url(str(name), "config.json"))
    return name


def _snapshots(repository: str) -> Path:
    return Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}", "snapshots")


def _highest(paths: Iterable[Path]) -> Path | None:
    return max(paths, key=lambda path: (len(path.name), path), default=None)


def _knock(address: str) -> None:
    """Raise if the host gives no answer at all. The clients would wait or retry for minutes."""
    if address.startswith("http"):
        get_session().head(address, timeout=_PATIENCE, follow_redirects=False)


def read_tensors(path: Path) -> dict[str, Tensor]:
    """From safetensors or from a pickle, which is opened in weights-only mode."""
    with reading(path, "a checkpoint"):
        if path.suffix == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals([argparse.Namespace]):
            stored = torch.load(path, "cpu", weights_only=True) if is_zipfile(path) else read_unzipped(path)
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


class _NotInitialising(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), named: Any = None) -> Any:
        if getattr(function, "__module__", None) == "torch.nn.init":
            return named["tensor"]
        return function(*arguments, **named or {})


@contextmanager
def unfilled() -> Iterator[None]:
    """Networks are built with no memory, and with no random start: even on the meta device, that imports SymPy."""
    with torch.device("meta"), _NotInitialising():
        yield


def load_into[Network: nn.Module](network: Network, tensors: Mapping[str, Tensor], source: object) -> Network:
    """Give an `unfilled` network its tensors, frozen. Extra tensors are left alone."""
    wanted = network.state_dict()
    for name, shape in ((name, tensor.shape) for name, tensor in wanted.items()):
        if name not in tensors or tensors[name].shape != shape:
            kind = type(network).__name__
            raise CovisError(f"{source} is not a {kind} checkpoint: it has no {name} of the shape {tuple(shape)}")
    network.load_state_dict({name: tensors[name].to(wanted[name].dtype) for name in wanted}, assign=True)
    return network.eval().requires_grad_(False)
