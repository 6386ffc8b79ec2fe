"""A saved splat as a video or as images."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, get_args

import numpy as np
import torch

from covis.data.scenes import read_cameras
from covis.formats.images import IMAGE_SUFFIXES, natural_order, write_image
from covis.formats.mp4 import write_mp4
from covis.formats.video import VIDEO_SUFFIXES
from covis.geometry.arrays import RgbImage
from covis.geometry.camera import Camera
from covis.geometry.capture import Motion
from covis.geometry.frame import to_bytes
from covis.geometry.gaussians import Gaussians
from covis.geometry.trajectories import trajectory, trajectory_seconds
from covis.report.depth_pictures import depth_picture, depth_range, expected_depth
from covis.runtime.device import threaded_map
from covis.runtime.errors import CovisError
from covis.runtime.files import PathName, claim_folder
from covis.runtime.limits import (
    MAX_FPS,
    MAX_IMAGE_SIDE,
    MAX_RENDER_FRAMES,
    MAX_VIDEO_SIDE,
    MIN_SIDE,
    require_at_least,
    require_at_most,
)
from covis.runtime.progress import track
from covis.splatting.raster.cuda import splatting_device
from covis.splatting.raster.render import Rendering, render
from covis.workflows.saved import Up, open_scene, stems

_USUAL_VIDEO_SIDE = 1920
_NUMBERED = re.compile(r"frame_\d{5}\.(png|npy)")


@dataclass(frozen=True)
class RenderResult:
    out: Path
    path: str
    """sway, orbit or tour; or "given"."""
    cameras: list[Camera] = field(repr=False)
    """One for each frame."""


def render_path(
    scene: PathName,
    out: PathName,
    *,
    cameras: PathName | Sequence[Camera] | None = None,
    path: Motion | None = None,
    frames: int | None = None,
    fps: int = 30,
    size: int | None = None,
    depth: bool = False,
    background: Literal["black", "white"] = "black",
    up: Up | None = None,
    overwrite: bool = False,
    device: str | torch.device | None = None,
) -> RenderResult:
    """Draw a run folder or a splat file into an .mp4 or a folder, along a path that suits it or from `cameras`."""
    out = Path(out)
    video = _is_video(out)
    _check_options(cameras is not None, path, frames, fps, background)
    if size is not None:
        require_at_least(size, MIN_SIDE, "the size")
        require_at_most(size, MAX_VIDEO_SIDE if video else MAX_IMAGE_SIDE, "the size")
    saved = open_scene(Path(scene), up)
    if cameras is None:
        motion = path or saved.capture.motion
        count = frames or fps * trajectory_seconds(saved.capture, motion)
        first = saved.capture.cameras[0]
        shots = trajectory(saved.capture, motion, replace(first, cx=first.width / 2, cy=first.height / 2), count)
        names = _numbered(count)
    else:
        names, shots = _given(cameras)
    shots = [_sized(shot, size, video) for shot in shots]
    shots = [_fitted(shot, shots[0]) for shot in shots] if video else shots
    files = [name + suffix for name in names for suffix in (".png", ".npy")[: 1 + depth]]
    stale = [] if video else [file.name for file in sorted(out.glob("frame_*")) if _NUMBERED.fullmatch(file.name)]
    claim_folder(*((out.parent, (out.name,)) if video else (out, (*files, *stale))), overwrite)

    gaussians = saved.gaussians.map(partial(torch.Tensor.to, device=splatting_device(device)))
    draw = partial(_draw, gaussians, torch.full((3,), float(background == "white")))
    paint: Callable[[Rendering], RgbImage] = _colour_picture
    if depth:
        paint = partial(depth_picture, limits=depth_range(map(draw, shots[:: len(shots) // 6 + 1])))
    renderings = map(draw, track(shots, "Rendering"))
    if video:
        write_mp4(out, map(paint, renderings), shots[0].width, shots[0].height, fps)
    else:
        _write_folder(out, zip(names, renderings, strict=True), paint, depth)
        for name in set(stale) - set(files):
            (out / name).unlink()
    return RenderResult(out, motion if cameras is None else "given", shots)


def _is_video(out: Path) -> bool:
    suffix = "" if out.is_dir() else out.suffix.lower()
    if suffix in (VIDEO_SUFFIXES | IMAGE_SUFFIXES) - {".mp4"}:
        raise CovisError(f"cannot write {out}: name an .mp4 file, or a folder for PNG images")
    return suffix == ".mp4"


def _check_options(given: bool, path: str | None, frames: int | None, fps: int, background: str) -> None:
    if given and (path is not None or frames is not None):
        raise CovisError("--cameras draws one frame for each camera, so it takes no --path or --frames")
    if path not in (None, *get_args(Motion)) or background not in ("black", "white"):
        raise CovisError(f"the path is one of {', '.join(get_args(Motion))}, and the background is black or white")
    for amount, limit, what in (frames, MAX_RENDER_FRAMES, "the number of frames"), (fps, MAX_FPS, "the frame rate"):
        if amount is not None:
            require_at_least(amount, 1, what)
            require_at_most(amount, limit, what)


def _numbered(count: int) -> list[str]:
    return [f"frame_{index:05d}" for index in range(count)]


def _given(source: PathName | Sequence[Camera]) -> tuple[list[str], list[Camera]]:
    """The cameras, and the names of their images if they have any."""
    if isinstance(source, str | PathLike):
        entries = read_cameras(Path(source))
        if entries and all(entry.name for entry in entries):
            entries.sort(key=lambda entry: natural_order(str(entry.name)))
        names, cameras = [entry.name for entry in entries if entry.name], [entry.camera for entry in entries]
    else:
        names, cameras = [], list(source)
    require_at_least(len(cameras), 1, "the number of cameras")
    require_at_most(len(cameras), MAX_RENDER_FRAMES, "the number of cameras")
    return stems(names) if len(names) == len(cameras) else _numbered(len(cameras)), cameras


def _sized(camera: Camera, size: int | None, video: bool) -> Camera:
    own = max(camera.width, camera.height)
    factor = (size or min(own, _USUAL_VIDEO_SIDE if video else MAX_IMAGE_SIDE)) / own
    return camera.resized(max(round(factor * camera.width), 1), max(round(factor * camera.height), 1))


def _fitted(camera: Camera, frame: Camera) -> Camera:
    """The camera's whole view, in the middle of a frame of another shape."""
    zoom = min(frame.width / camera.width, frame.height / camera.height)
    cx = frame.width / 2 + zoom * (camera.cx - camera.width / 2)
    cy = frame.height / 2 + zoom * (camera.cy - camera.height / 2)
    return Camera(frame.width, frame.height, zoom * camera.fx, zoom * camera.fy, cx, cy, camera.world_to_camera)


def _draw(gaussians: Gaussians, background: torch.Tensor, camera: Camera) -> Rendering:
    drawn = render(gaussians, camera, background=background)
    return replace(drawn, colour=drawn.colour.cpu(), depth=drawn.depth.cpu(), alpha=drawn.alpha.cpu())


def _colour_picture(drawn: Rendering) -> RgbImage:
    return to_bytes(drawn.colour)


def _write_folder(
    folder: Path, renderings: Iterable[tuple[str, Rendering]], paint: Callable[[Rendering], RgbImage], depth: bool
) -> None:
    """Nothing appears in `folder` until every frame is drawn."""
    with TemporaryDirectory(dir=folder, prefix=".") as temporary:

        def save(item: tuple[str, Rendering]) -> None:
            name, drawn = item
            write_image(Path(temporary, f"{name}.png"), paint(drawn))
            if depth:
                np.save(Path(temporary, f"{name}.npy"), expected_depth(drawn))

        list(threaded_map(save, renderings))
        for file in list(Path(temporary).iterdir()):
            file.replace(folder / file.name)
