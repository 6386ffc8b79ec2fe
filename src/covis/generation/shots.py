"""An input image and the cameras to show it from, out of each thing that can describe them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from covis.data.camera_arrays import as_cameras
from covis.data.loading import Cameras, load_cameras
from covis.data.scene import Scene
from covis.formats.cameras.re10k import is_re10k
from covis.formats.chunks import Case, read_scene
from covis.formats.images import read_image
from covis.geometry.arrays import Vector
from covis.geometry.camera import Camera
from covis.geometry.frame import Frame
from covis.runtime.errors import CovisError


@dataclass(frozen=True)
class Shot:
    image: Frame
    cameras: Sequence[Camera]
    """In the order of the path, with the input's among them."""
    source: int = 0
    """The input's place."""
    native: bool = True
    """Whether the cameras are in the units that the model is run in: RealEstate10K's."""
    offset: Vector = field(default_factory=lambda: np.zeros(3))
    """As a scene's."""
    files: Sequence[Path] = ()
    """Those of the scene that the cameras are from."""

    def scale(self) -> float:
        """Unknown units are scaled as in training: the farthest camera is then one unit from the input's."""
        positions = np.array([camera.position for camera in self.cameras])
        reach = float(np.linalg.norm(positions - positions[self.source], axis=1).max())
        return 1.0 if self.native or reach <= 1e-5 * np.abs(positions).max() else 1 / reach


def from_cameras(image: Path | Frame, cameras: Cameras, intrinsics: Any, frames: int | None) -> Shot:
    """The input takes its own camera if a file has it, and else the first. `frames` keeps those that follow it."""
    file = Path(cameras) if isinstance(cameras, str | PathLike) else None
    if file is None:
        frame = read_image(image) if isinstance(image, Path) else image
        given = as_cameras(cameras, intrinsics, lambda index: (frame.width, frame.height))
        return Shot(frame, given[: frames and frames + 1], native=False)
    path = load_cameras(file)[0]
    if isinstance(image, Path) and (source := _own_place(image, path)) is not None:
        path = replace(path, frames=[replace(f, source=image) if i == source else f for i, f in enumerate(path.frames)])
        frame = path.frames[source].read(None, profile=True)
    else:
        frame, source = read_image(image) if isinstance(image, Path) else image, 0
        logging.getLogger("covis").warning(f"{file} does not name {frame.name}, which takes its first camera.")
    count = len(path) if frames is None else frames + 1
    start = max(min(source, len(path) - count), 0)
    chosen = path.select(range(len(path))[start : start + count])
    return Shot(frame, chosen.cameras, source - start, is_re10k(path.camera_files[0]), path.offset, path.files)


def _own_place(image: Path, path: Scene) -> int | None:
    """By the end of its path, whatever the extension, so that any copy of a scene's image finds its camera."""
    parts = image.absolute().with_suffix("").parts
    for place, frame in enumerate(path.frames):
        named = Path(frame.name)
        if frame.name and any(parts[-len(named.parts) :] == n.parts for n in (named, named.with_suffix(""))):
            return place
    return None


def from_case(case: Case, file: Path, frames: int | None) -> tuple[Shot, list[int]]:
    """Also the number that each camera has in the video. `frames` keeps the first targets."""
    scene, (context,) = read_scene(file, case.key), case.context
    numbers = sorted({context, *[frame for frame in case.target if frame != context][:frames]})
    if numbers[-1] >= len(scene):
        raise CovisError(f"the index asks for frame {numbers[-1]} of {case.key}, which has {len(scene)} frames")
    return Shot(scene.view(context).frame, [scene.camera(n) for n in numbers], numbers.index(context)), numbers
