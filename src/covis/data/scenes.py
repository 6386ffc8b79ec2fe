"""Folders of posed photos: finding the cameras and the images, and tying them together."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np
import torch
from jaxtyping import Float

from covis.formats.cameras.colmap import is_colmap_model, read_colmap, write_colmap
from covis.formats.cameras.entry import CameraEntry
from covis.formats.cameras.llff import read_llff
from covis.formats.cameras.re10k import is_re10k, read_re10k
from covis.formats.cameras.transforms import read_transforms
from covis.formats.images import image_size, list_folder, list_images, natural_order, read_image, write_image
from covis.geometry.camera import Camera, pixel_centres
from covis.geometry.frame import Frame, as_frame, to_bytes
from covis.geometry.sampling import sample
from covis.geometry.view import View
from covis.runtime.errors import CovisError, listed

_ENOUGH_SIDE = 500
_ZOOMS = np.arange(1, 1.5, 0.002).tolist()
_READERS = {".npy": read_llff, ".json": read_transforms, ".txt": read_re10k}


@dataclass(frozen=True)
class Photo:
    """A posed image that has not been read yet."""

    name: str
    path: Path
    entry: CameraEntry

    @property
    def camera(self) -> Camera:
        return self.entry.camera

    def read(self, long_side: int) -> Frame:
        """As stored, unless only the EXIF rotation makes it fit its camera."""
        frame = read_image(self.path, upright=False, long_side=long_side)
        if not frame.has_shape_of(self.camera.width, self.camera.height):
            frame = read_image(self.path, long_side=long_side)
        return replace(frame, name=self.name)

    def load(self, long_side: int, *, undistort: bool = True) -> View:
        return pinhole_view(self.read(long_side), self.entry if undistort else replace(self.entry, distortion=None))


def pinhole_view(frame: Frame, entry: CameraEntry) -> View:
    """Without lens distortion, and zoomed in just enough that every pixel has a source."""
    view = View(frame, entry.camera)
    if (distortion := entry.distortion) is None:
        return view
    camera = entry.camera
    centre, size = np.array([camera.cx, camera.cy]), np.array([camera.width, camera.height])
    grid = (pixel_centres(9, 9).reshape(-1, 2) - 0.5) / 8 * size
    zooms = (z for z in _ZOOMS if (np.abs(distortion(centre + (grid - centre) / z) / size - 0.5) <= 0.501).all())
    zoom = next(zooms, 1.0)
    zoomed = CameraEntry(
        entry.name,
        replace(camera, fx=zoom * camera.fx, fy=zoom * camera.fy),
        lambda pixels: distortion(centre + (pixels - centre) / zoom),
    )
    return View(undistorted(frame, zoomed), zoomed.camera)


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


def find_cameras(scene: Path) -> Path | None:
    """The camera file or COLMAP model in a folder, or beside a video."""
    if not scene.is_dir():
        return next(filter(is_re10k, [scene.with_suffix(".txt")]), None)
    for folder in (scene / "sparse" / "0", scene / "sparse", scene):
        if is_colmap_model(folder) and not is_re10k(folder / "cameras.txt"):
            return folder
    for name in ("poses_bounds.npy", "transforms.json", "transforms_train.json"):
        if (scene / name).is_file():
            return scene / name
    texts = list(filter(is_re10k, list_folder(scene)))
    if len(texts) > 1:
        raise CovisError(f"{scene} holds several camera files, such as {texts[0].name} and {texts[1].name}: name one")
    return texts[0] if texts else None


def read_cameras(path: Path) -> list[CameraEntry]:
    """From a camera file, a COLMAP model, or a scene folder that holds either."""
    if not path.exists():
        raise CovisError(f"{path} does not exist")
    found = find_cameras(path) if path.is_dir() else path
    if found and found.is_dir():
        return read_colmap(found)
    if not found or found.suffix.lower() not in _READERS:
        raise CovisError(
            f"{path} has no cameras: they come from a COLMAP model (sparse/0), a transforms.json, a poses_bounds.npy "
            "or a RealEstate10K .txt"
        )
    return _READERS[found.suffix.lower()](found)


def find_photos(scene: Path, images: Path | None = None, cameras: Path | None = None) -> list[Photo]:
    """The scene's posed images, sorted by file name as plain strings."""
    entries = read_cameras(cameras or scene)
    named = entries[0].folder
    folder = images or (named if named and named.name != "images" and named.is_dir() else image_folder(scene))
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
    tied = tie_to_images(entries, sorted(paths), str(cameras or scene))
    if unposed := sorted(paths.keys() - tied.keys()):
        logging.getLogger("covis").warning(f"There is no camera for {listed(unposed)}: left out.")
    return [Photo(name, paths[name], entry) for name, entry in tied.items()]


def write_scene(folder: Path, views: Sequence[View], with_images: bool) -> None:
    """A COLMAP model in sparse/0, and perhaps its pictures in images."""
    for frame in (view.frame for view in views if with_images):
        planes = frame.image if frame.mask is None else torch.cat([frame.image, frame.mask[None]])
        write_image(folder / "images" / frame.name, to_bytes(planes))
    write_colmap(folder / "sparse" / "0", {view.frame.name: view.camera for view in views})


def tie_to_images(entries: list[CameraEntry], names: list[str], source: str) -> dict[str, CameraEntry]:
    """By name, whatever the extension. Where no name agrees, by natural order; unnamed entries follow `names`."""

    def stem(name: str) -> str:
        return _composed(name.rpartition(".")[0] or name)

    by_name = {_composed(entry.name): entry for entry in entries if entry.name}
    uses = Counter(map(stem, names))
    by_stem = {stem(name): entry for name, entry in by_name.items() if uses[stem(name)] == 1}
    by_stem |= {name: entry for name, entry in by_name.items() if uses[name] == 1}
    tied = {name: entry for name in names if (entry := by_name.get(_composed(name)) or by_stem.get(stem(name)))}
    if tied:
        return tied
    if len(entries) != len(names):
        raise CovisError(f"{source} has {len(entries)} cameras for {len(names)} images, and no names tie them together")
    if by_name:
        ordered = sorted(entries, key=lambda entry: natural_order(entry.name or ""))
        return dict(sorted(zip(sorted(names, key=natural_order), ordered, strict=True)))
    return dict(zip(names, entries, strict=True))


def _composed(name: str) -> str:
    """macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", name)


def image_folder(scene: Path) -> Path:
    """Datasets ship several sizes (images, images_4, …): take the smallest that is large enough."""
    if not scene.is_dir():
        raise CovisError(f"{scene} is not a folder")
    folders = [path for path in list_folder(scene) if path.is_dir() and path.name.rstrip("_0123456789") == "images"]
    sides = {folder: max(image_size(files[0])) for folder in folders if (files := list_images(folder))}
    if not sides:
        return folders[0] if folders else scene
    return min(sides, key=lambda folder: (sides[folder] < _ENOUGH_SIDE, abs(sides[folder] - _ENOUGH_SIDE)))
