"""A saved splat, with whatever its run folder says about how it was photographed."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import numpy as np
from jaxtyping import Float

from covis.formats.cameras.colmap import is_colmap_model, read_colmap
from covis.formats.images import natural_order
from covis.formats.splats.files import read_splat
from covis.geometry.arrays import Points, Vector
from covis.geometry.camera import Camera
from covis.geometry.capture import Capture, describe_capture
from covis.geometry.gaussians import Gaussians
from covis.geometry.guessed_capture import guess_capture
from covis.runtime.errors import CovisError, reading

Up = Literal["x", "y", "z", "neg-x", "neg-y", "neg-z"]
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


def open_scene(path: Path, up: Up | None = None) -> SavedScene:
    """A run folder, the scene.ply in one, or any splat file."""
    if not path.exists():
        raise CovisError(f"{path} does not exist")
    file = path / "scene.ply" if path.is_dir() else path
    if not file.exists():
        raise CovisError(f"{path} holds no scene.ply: name a folder that covis splat wrote, or a splat file")
    gaussians, in_run = read_splat(file), file.name == "scene.ply"
    cameras = _training_cameras(file.parent) if in_run else {}
    maps = {
        name: file.parent / "covisibility" / f"{stem}.png"
        for name, stem in zip(cameras, stems(list(cameras)), strict=True)
    }
    cameras = {name: cameras[name] for name in sorted(cameras, key=natural_order)}
    (points, sizes), down = _solid_sample(gaussians), _down(up)
    capture = describe_capture(list(cameras.values()), points, down) if cameras else guess_capture(points, sizes, down)
    title = file.absolute().parent.name if in_run else file.stem
    return SavedScene(title, file, gaussians, cameras, {n: p for n, p in maps.items() if p.is_file()}, capture)


def stems(names: Sequence[str]) -> list[str]:
    """File names for pictures of these images. Where two would be the same, they gain their index."""
    plain = [Path(name).stem for name in names]
    uses = Counter(plain)
    return [stem if uses[stem] == 1 else f"{stem}-{index}" for index, stem in enumerate(plain)]


def _training_cameras(folder: Path) -> dict[str, Camera]:
    model, metrics = folder / "sparse" / "0", folder / "metrics.json"
    cameras = {str(entry.name): entry.camera for entry in read_colmap(model)} if is_colmap_model(model) else {}
    if not cameras or not metrics.is_file():
        return cameras
    with reading(metrics, "the record of a run"):
        names = json.loads(metrics.read_bytes()).get("training_views", cameras)
        return {name: cameras[name] for name in names if name in cameras}


def _solid_sample(gaussians: Gaussians) -> tuple[Points, Float[np.ndarray, " n"]]:
    """The centres and sizes of some Gaussians, without the faintest quarter."""
    some = gaussians.map(lambda tensor: tensor[:: len(gaussians) // _SAMPLE + 1].double())
    solid = some.opacity_logits >= some.opacity_logits.quantile(0.25, interpolation="lower")
    return some.means[solid].numpy(), some.log_scales[solid].amax(1).exp().numpy()


def _down(up: Up | None) -> Vector | None:
    if up is not None and up not in get_args(Up):
        raise CovisError(f"up must be one of {', '.join(get_args(Up))}, not {up!r}")
    return None if up is None else np.vstack([-np.eye(3), np.eye(3)])[get_args(Up).index(up)]
