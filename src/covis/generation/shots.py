"""An input image and the cameras to show it from, out of each thing that can describe them."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from covis.data.scenes import find_cameras, read_cameras, tie_to_images, undistorted
from covis.formats.cameras.entry import CameraEntry
from covis.formats.cameras.re10k import is_re10k
from covis.formats.chunks import Case, read_scene
from covis.formats.images import list_images, read_image
from covis.geometry.camera import Camera
from covis.geometry.frame import Frame
from covis.geometry.view import View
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

    def scale(self) -> float:
        """Unknown units are scaled as in training: the farthest camera is then one unit from the input's."""
        positions = np.array([camera.position for camera in self.cameras])
        reach = float(np.linalg.norm(positions - positions[self.source], axis=1).max())
        return 1.0 if self.native or reach <= 1e-5 * np.abs(positions).max() else 1 / reach


def from_camera_file(image: Path | Frame, path: Path, frames: int | None) -> Shot:
    """The input takes its own camera if the file has it, and else the first. `frames` keeps those that follow it."""
    entries = read_cameras(path)
    own = _own_entry(image, entries, path) if isinstance(image, Path) else None
    if isinstance(image, Path):
        image = read_image(image, upright=own is None)
    if own is None:
        logging.getLogger("covis").warning(f"{path} does not name {image.name}, which takes its first camera.")
    else:
        image = undistorted(View(image, own.camera).frame, own)
    source = next((place for place, entry in enumerate(entries) if entry is own), 0)
    count = len(entries) if frames is None else frames + 1
    start = max(min(source, len(entries) - count), 0)
    file = find_cameras(path) if path.is_dir() else path
    cameras = [entry.camera for entry in entries[start : start + count]]
    return Shot(image, cameras, source - start, native=file is not None and is_re10k(file))


def _own_entry(image: Path, entries: list[CameraEntry], path: Path) -> CameraEntry | None:
    """By the end of its path; or, if the file stores no names, by its place among the images of that scene."""
    parts = image.absolute().with_suffix("").parts
    for entry in entries:
        named = Path(entry.name or "")
        if entry.name and any(parts[-len(named.parts) :] == n.parts for n in (named, named.with_suffix(""))):
            return entry
    if image.absolute().is_relative_to((path if path.is_dir() else path.parent).absolute()):
        with suppress(CovisError):
            names = sorted(sibling.name for sibling in list_images(image.parent))
            return tie_to_images(entries, names, str(path)).get(image.name)
    return None


def from_case(case: Case, file: Path, frames: int | None) -> tuple[Shot, list[int]]:
    """Also the number that each camera has in the video. `frames` keeps the first targets."""
    scene, (context,) = read_scene(file, case.key), case.context
    numbers = sorted({context, *[frame for frame in case.target if frame != context][:frames]})
    if numbers[-1] >= len(scene):
        raise CovisError(f"the index asks for frame {numbers[-1]} of {case.key}, which has {len(scene)} frames")
    return Shot(scene.view(context).frame, [scene.camera(n) for n in numbers], numbers.index(context)), numbers
