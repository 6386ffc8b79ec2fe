"""Folders of posed photos: finding the cameras and the images, and tying them together."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import cv2
import numpy as np

from covis.formats.colmap import is_colmap_model, read_colmap
from covis.formats.frames import Frame, as_frame
from covis.formats.images import image_size, list_folder, list_images, read_image
from covis.formats.llff import read_llff
from covis.formats.posed import CameraEntry, Distortion
from covis.geometry.camera import Camera, pixel_centres
from covis.runtime.errors import CovisError

_ENOUGH_SIDE = 500


@dataclass(frozen=True)
class View:
    frame: Frame
    camera: Camera

    @staticmethod
    def fitted(frame: Frame, camera: Camera) -> "View":
        """For a camera that describes the same picture at any size."""
        ratio = (frame.width / camera.width) / (frame.height / camera.height)
        if abs(ratio - 1) > 0.02 + 1 / min(frame.width, frame.height):
            raise CovisError(
                f"{frame.name} is {frame.width}×{frame.height} but its camera is {camera.width}×{camera.height}: "
                "the image was cropped or rotated"
            )
        return View(frame, camera.resized(frame.width, frame.height))

    def within(self, long_side: int) -> "View":
        frame = self.frame.scaled(min(long_side / max(self.frame.width, self.frame.height), 1))
        return View(frame, self.camera.resized(frame.width, frame.height))


@dataclass(frozen=True)
class Photo:
    """A posed image that has not been read yet."""

    path: Path
    entry: CameraEntry

    def load(self, long_side: int, *, undistort: bool = True) -> View:
        view = View.fitted(read_image(self.path, upright=False), self.entry.camera).within(long_side)
        if undistort and self.entry.distortion:
            return View(_undistort(view.frame, self.entry.camera, self.entry.distortion), view.camera)
        return view


def _undistort(frame: Frame, camera: Camera, distortion: Distortion) -> Frame:
    scale = np.array([camera.width / frame.width, camera.height / frame.height])
    ideal = pixel_centres(frame.height, frame.width) * scale
    source = (distortion(ideal.reshape(-1, 2)).reshape(ideal.shape) / scale - 0.5).astype(np.float32)
    image = cv2.remap(frame.array(), source, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE).clip(0, 1)
    if frame.mask is None:
        return as_frame(frame.name, image)
    mask = cv2.remap(frame.mask.float().numpy(), source, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    return as_frame(frame.name, np.dstack([image, mask]))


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
    found = [path for sub in subfolders if sub.is_dir() and ".." not in sub.parts[len(folder.parts) :] for path in list_images(sub)]
    paths = {path.relative_to(folder).as_posix(): path for path in found if path.is_relative_to(folder)}
    if not paths:
        raise CovisError(f"{folder} holds no images")
    return [Photo(paths[name], entry) for name, entry in tie_to_images(entries, sorted(paths), str(scene)).items()]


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
