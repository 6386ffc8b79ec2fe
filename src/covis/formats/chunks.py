"""RealEstate10K as pixelSplat packs it: chunks of posed videos, and the index of an evaluation."""

import json
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float, UInt8
from torch import Tensor

from covis.formats.cameras.re10k import normalised_camera
from covis.formats.images import read_packed_image
from covis.geometry.camera import Camera
from covis.geometry.view import View
from covis.runtime.errors import CovisError, reading


@dataclass(frozen=True, eq=False)
class ChunkScene:
    file: Path
    key: str
    cameras: Float[Tensor, "frames 18"]
    images: list[UInt8[Tensor, " bytes"]]

    def __len__(self) -> int:
        return len(self.images)

    def camera(self, index: int) -> Camera:
        with reading(self.file, "a RealEstate10K chunk"):
            fx, fy, cx, cy, _, _, *pose = self.cameras[index].tolist()
            return normalised_camera(fx, fy, cx, cy, np.reshape(pose, (3, 4)))

    def view(self, index: int) -> View:
        frame = read_packed_image(self.images[index].numpy().tobytes(), f"frame {index} of {self.key}", self.file)
        return View(frame, self.camera(index).resized(frame.width, frame.height))


@dataclass(frozen=True)
class Case:
    """One entry of an evaluation index."""

    name: str
    key: str
    context: list[int]
    target: list[int]


def is_chunk_folder(folder: Path) -> bool:
    return (folder / "index.json").is_file()


def read_chunk_index(folder: Path) -> dict[str, Path]:
    """The file of each scene."""
    path = folder / "index.json"
    with reading(path, "an index of RealEstate10K chunks"):
        files = {key: folder / name for key, name in sorted(json.loads(path.read_bytes()).items())}
    if not files:
        raise CovisError(f"{path} lists no scenes")
    return files


def read_scene(file: Path, key: str) -> ChunkScene:
    with reading(file, "a RealEstate10K chunk"):
        scenes = _read_chunk(file, file.stat().st_mtime_ns)
    if key not in scenes:
        raise CovisError(f"{file} does not hold the scene {key}")
    return scenes[key]


@lru_cache(maxsize=8)
def _read_chunk(file: Path, modified: int) -> dict[str, ChunkScene]:
    """Mapped, so that only the frames that are used are read. `modified` keeps the cache fresh."""
    stored = torch.load(file, map_location="cpu", weights_only=True, mmap=True)
    return {scene["key"]: ChunkScene(file, scene["key"], scene["cameras"], scene["images"]) for scene in stored}


def read_evaluation_index(path: Path) -> list[Case]:
    """A scene has a list of entries, one entry, or null. Its second case is named `key-2`."""
    cases = []
    with reading(path, "an evaluation index"):
        for key, entries in json.loads(path.read_bytes()).items():
            if not key.replace("_", "").isalnum():
                raise ValueError(f"the scene key {key!r} cannot name a folder")
            for number, entry in enumerate([entries] if isinstance(entries, dict) else entries or [], 1):
                context, target = entry["context"], entry["target"]
                if not all(isinstance(frame, int) and frame >= 0 for frame in (*context, *target)):
                    raise ValueError(f"the frames of {key} must be whole numbers from 0")
                cases.append(Case(key if number == 1 else f"{key}-{number}", key, context, target))
    return cases
