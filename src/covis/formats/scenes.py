"""Folders of posed photos: finding the cameras and the images, and tying them together."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np
import torch
from jaxtyping import Float

from covis.formats.colmap import is_colmap_model, read_colmap
from covis.formats.frames import Frame, as_frame
from covis.formats.images import image_size, list_folder, list_images, read_image
from covis.formats.llff import read_llff
from covis.formats.posed import CameraEntry, View
from covis.geometry.camera import Camera, pixel_centres
from covis.geometry.sampling import sample
from covis.runtime.errors import CovisError

_ENOUGH_SIDE = 500


@dataclass(frozen=True)
class Photo:
    """A posed image that has not been read yet."""

    name: str
    path: Path
    entry: CameraEntry

    @property
    def camera(self) -> Camera:
        return self.entry.camera

    def load(self, long_side: int, *, undistort: bool = True) -> View:
        view = View(replace(read_image(self.path, upright=False), name=self.name), self.camera).within(long_side)
        return View(undistorted(view.frame, self.entry), self.camera) if undistort else view


def undistorted(frame: Frame, entry: CameraEntry) -> Frame:
    """The frame as the entry's pinhole camera would have seen it."""
    if entry.distortion is None:
        return frame
    source = lens_positions(entry, frame.height, frame.width)
    pixels = as_frame(frame.name, sample(frame.array(), source)).pixels
    return Frame(
        frame.name, pixels, None if frame.mask is None else torch.from_numpy(sample(frame.mask.numpy(), source))
    )


def lens_positions(entry: CameraEntry, height: int, width: int) -> Float[np.ndarray, "height width 2"]:
    """Where the real lens puts each pixel of the pinhole camera, for an image of this size."""
    scale = np.array([entry.camera.width / width, entry.camera.height / height])
    ideal = pixel_centres(height, width) * scale
    return (entry.distortion(ideal.reshape(-1, 2)).reshape(ideal.shape) if entry.distortion else ideal) / scale


def read_cameras(path: Path) -> list[CameraEntry]:
    """From a poses_bounds.npy, a COLMAP model, or a scene folder that holds either."""
    if not path.exists():
        raise CovisError(f"{path} does not exist")
    for folder in (path / "sparse" / "0", path / "sparse", path):
        if is_colmap_model(folder):
            return read_colmap(folder)
    for file in (path / "poses_bounds.npy", path):
        if file.suffix == ".npy" and file.is_file():
            return read_llff(file)
    raise CovisError(f"{path} has no cameras: it needs a COLMAP model (sparse/0) or a poses_bounds.npy")


def find_photos(scene: Path, images: Path | None = None) -> list[Photo]:
    """The scene's posed images, sorted by file name as plain strings."""
    entries = read_cameras(scene)
    folder = images or _image_folder(scene)
    subfolders = {folder / PurePosixPath(entry.name or "").parent for entry in entries} | {folder}
    found = [
        path
        for sub in subfolders
        if sub.is_dir() and ".." not in sub.parts[len(folder.parts) :]
        for path in list_images(sub)
    ]
    paths = {path.relative_to(folder).as_posix(): path for path in found if path.is_relative_to(folder)}
    if not paths:
        raise CovisError(f"{folder} holds no images")
    return [
        Photo(name, paths[name], entry) for name, entry in tie_to_images(entries, sorted(paths), str(scene)).items()
    ]


def tie_to_images(entries: list[CameraEntry], names: list[str], source: str) -> dict[str, CameraEntry]:
    """By name, whatever the extension; or, where no name agrees, by position in `names`."""

    def stem(name: str) -> str:
        return name.rpartition(".")[0] or name

    by_name = {entry.name: entry for entry in entries if entry.name}
    uses = Counter(map(stem, names))
    by_stem = {stem(name): entry for name, entry in by_name.items() if uses[stem(name)] == 1}
    tied = {name: entry for name in names if (entry := by_name.get(name) or by_stem.get(stem(name)))}
    if tied:
        return tied
    if len(entries) != len(names):
        raise CovisError(f"{source} has {len(entries)} cameras for {len(names)} images, and no names tie them together")
    return dict(zip(names, entries, strict=True))


def _image_folder(scene: Path) -> Path:
    """Datasets ship several sizes (images, images_4, …): take the smallest that is large enough."""
    if not scene.is_dir():
        raise CovisError(f"{scene} is not a folder")
    folders = [path for path in list_folder(scene) if path.is_dir() and path.name.rstrip("_0123456789") == "images"]
    sides = {folder: max(image_size(files[0])) for folder in folders if (files := list_images(folder))}
    if not sides:
        return folders[0] if folders else scene
    return min(sides, key=lambda folder: (sides[folder] < _ENOUGH_SIDE, abs(sides[folder] - _ENOUGH_SIDE)))
