"""A saved splat, with whatever its run folder says about how it was photographed."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import numpy as np
from jaxtyping import Float

from covis.data.saving import stems
from covis.formats.cameras.colmap import is_colmap_model, read_colmap
from covis.formats.listing import natural_order
from covis.formats.splats.files import read_splat
from covis.geometry.arrays import Points, Vector
from covis.geometry.camera import Camera
from covis.geometry.capture import Capture, describe_capture
from covis.geometry.gaussians import Gaussians
from covis.geometry.guessed_capture import guess_capture
from covis.options import SpzAxes, Up
from covis.runtime.errors import CovisError, reading

_SAMPLE = 20_000


@dataclass(frozen=True)
class SavedScene:
    title: str
    file: Path
    gaussians: Gaussians
    cameras: dict[str, Camera]
    """The training cameras, in the natural order of their names. Another tool's file has none."""
    covisibility: dict[str, Path]
    capture: Capture
    offset: Vector
    """Where its origin lies in the coordinates of the cameras that it was built from."""


def open_scene(path: Path, up: Up | None = None, spz_axes: SpzAxes = "rub") -> SavedScene:
    """A run folder, the scene.ply in one, or any splat file."""
    if not path.exists():
        raise CovisError(f"{path} does not exist")
    file = path / "scene.ply" if path.is_dir() else path
    if not file.exists():
        raise CovisError(f"{path} holds no scene.ply: name a folder that covis splat wrote, or a splat file")
    gaussians, in_run = read_splat(file, spz_axes=spz_axes), file.name == "scene.ply"
    cameras, offset = _training_cameras(file.parent) if in_run else ({}, np.zeros(3))
    maps = {
        name: file.parent / "covisibility" / f"{stem}.png"
        for name, stem in zip(cameras, stems(list(cameras)), strict=True)
    }
    cameras = {name: cameras[name] for name in sorted(cameras, key=natural_order)}
    (points, sizes), down = _solid_sample(gaussians), _down(up)
    capture = describe_capture(list(cameras.values()), points, down) if cameras else guess_capture(points, sizes, down)
    title = file.absolute().parent.name if in_run else file.stem
    return SavedScene(title, file, gaussians, cameras, {n: p for n, p in maps.items() if p.is_file()}, capture, offset)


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


def _solid_sample(gaussians: Gaussians) -> tuple[Points, Float[np.ndarray, " n"]]:
    """The centres and sizes of some Gaussians, without the faintest quarter."""
    some = gaussians.map(lambda tensor: tensor[:: len(gaussians) // _SAMPLE + 1].double())
    solid = some.opacity_logits >= some.opacity_logits.quantile(0.25, interpolation="lower")
    return some.means[solid].numpy(), some.log_scales[solid].amax(1).exp().numpy()


def _down(up: Up | None) -> Vector | None:
    return None if up is None else np.vstack([-np.eye(3), np.eye(3)])[get_args(Up).index(up)]
