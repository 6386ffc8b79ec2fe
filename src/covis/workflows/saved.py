"""A saved splat, with whatever its run folder says about how it was photographed."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np
import torch
from jaxtyping import UInt8

from covis.data.saving import stems
from covis.formats.cameras.colmap import is_colmap_model, read_colmap
from covis.formats.images import read_image, write_image
from covis.formats.listing import natural_order
from covis.formats.splats.files import read_splat
from covis.geometry.arrays import RgbImage, Vector
from covis.geometry.camera import Camera
from covis.geometry.capture import Capture, describe_capture
from covis.geometry.frame import Frame, to_bytes
from covis.geometry.gaussians import Gaussians
from covis.geometry.guessed_capture import guess_capture
from covis.geometry.view import View
from covis.options import SpzAxes, Up
from covis.runtime.errors import CovisError, reading
from covis.splatting.coverage import Coverage
from covis.viewer.stage import Stage

_MAP_SIDE = 320


@dataclass(frozen=True)
class SavedScene:
    title: str
    file: Path
    gaussians: Gaussians
    cameras: dict[str, Camera]
    """The training cameras, in the natural order of their names. Another tool's file has none."""
    covisibility: dict[str, Path]
    photos: dict[str, Path]
    capture: Capture
    offset: Vector
    """Where its origin lies in the coordinates of the cameras that it was built from."""

    def support(self) -> UInt8[np.ndarray, " n"] | None:
        """Each Gaussian's `Support`, if the run's covisibility maps are there."""
        if not self.cameras or len(self.covisibility) < len(self.cameras):
            return None
        confirmed = [read_image(self.covisibility[name]).array()[..., 0] > 0 for name in self.cameras]
        coverage = Coverage.of(self.gaussians, list(self.cameras.values()), confirmed, _MAP_SIDE)
        return coverage.at(self.gaussians.means.numpy())

    def stage(self) -> Stage:
        photos = {i: partial(_pixels, self.photos[name]) for i, name in enumerate(self.cameras) if name in self.photos}
        return Stage(self.title, self.gaussians, self.capture, list(self.cameras), self.support(), photos)


def _pixels(path: Path) -> RgbImage:
    return _on_black(read_image(path))


def _on_black(frame: Frame) -> RgbImage:
    return to_bytes(frame.over(torch.zeros(3)))


def open_scene(path: Path, up: Up | None = None, spz_axes: SpzAxes = "rub") -> SavedScene:
    """A run folder, the scene.ply in one, or any splat file."""
    if not path.exists():
        raise CovisError(f"{path} does not exist")
    file = path / "scene.ply" if path.is_dir() else path
    if not file.exists():
        raise CovisError(f"{path} holds no scene.ply: name a folder that covis splat wrote, or a splat file")
    gaussians, in_run = read_splat(file, spz_axes=spz_axes), file.name == "scene.ply"
    cameras, offset = _training_cameras(file.parent) if in_run else ({}, np.zeros(3))
    stem_of = dict(zip(cameras, stems(list(cameras)), strict=True))
    maps = _stored(file.parent, {name: f"covisibility/{stem}.png" for name, stem in stem_of.items()})
    photos = _stored(file.parent, {name: f"images/{name}" for name in cameras})
    photos |= _stored(file.parent, dict(zip(cameras, preview_files(list(cameras)), strict=True)))
    cameras = {name: cameras[name] for name in sorted(cameras, key=natural_order)}
    (points, sizes), down = gaussians.solid_sample(), _down(up)
    capture = describe_capture(list(cameras.values()), points, down) if cameras else guess_capture(points, sizes, down)
    title = file.absolute().parent.name if in_run else file.stem
    return SavedScene(title, file, gaussians, cameras, maps, photos, capture, offset)


def preview_files(names: Sequence[str]) -> list[str]:
    return [f"previews/{stem}.jpg" for stem in stems(names)]


def write_previews(folder: Path, views: Sequence[View]) -> None:
    """The training photos, for the viewer to compare with, in a run that saves no `images`."""
    for name, view in zip(preview_files([view.frame.name for view in views]), views, strict=True):
        write_image(folder / name, _on_black(view.frame))


def _stored(folder: Path, names: dict[str, str]) -> dict[str, Path]:
    """The files that exist. A run may come from anyone, so names that lead out of its folder are ignored."""
    paths = {key: folder / name for key, name in names.items() if ".." not in Path(name).parts}
    return {key: path for key, path in paths.items() if path.is_file()}


def _training_cameras(folder: Path) -> tuple[dict[str, Camera], Vector]:
    model, metrics = folder / "sparse" / "0", folder / "metrics.json"
    cameras = {str(entry.name): entry.camera for entry in read_colmap(model)} if is_colmap_model(model) else {}
    if not cameras or not metrics.is_file():
        return cameras, np.zeros(3)
    with reading(metrics, "the record of a run"):
        run = {"training_views": cameras, "offset": [0, 0, 0]} | json.loads(metrics.read_bytes())
        return {name: cameras[name] for name in run["training_views"] if name in cameras}, np.array(
            run["offset"], float
        )


def _down(up: Up | None) -> Vector | None:
    return None if up is None else np.vstack([-np.eye(3), np.eye(3)])[get_args(Up).index(up)]
