"""A saved splat as a video or as images."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from covis.data.loading import load_cameras
from covis.data.saving import stems
from covis.formats.images import write_image
from covis.formats.listing import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from covis.formats.mp4 import write_mp4
from covis.geometry.arrays import RgbImage
from covis.geometry.camera import Camera
from covis.geometry.frame import to_bytes
from covis.geometry.gaussians import Gaussians
from covis.geometry.trajectories import trajectory, trajectory_seconds
from covis.options import RenderOptions
from covis.report.depth_pictures import depth_picture, depth_range, expected_depth
from covis.runtime import limits
from covis.runtime.device import threaded_map
from covis.runtime.errors import CovisError
from covis.runtime.output import OutputFolder, output_file
from covis.runtime.progress import track
from covis.splatting.raster.cuda import splatting_device
from covis.splatting.raster.render import Rendering, render
from covis.workflows.command import command
from covis.workflows.saved import SavedScene, open_scene
from covis.workflows.unrecorded import rendered_files

_USUAL_VIDEO_SIDE = 1920


@dataclass(frozen=True)
class RenderResult:
    out: Path
    path: str
    """sway, orbit or tour; or "given"."""
    cameras: list[Camera] = field(repr=False)
    """One for each frame."""


@command(RenderOptions)
def render_path(options: RenderOptions) -> RenderResult:
    o, out = options, Path(options.out)
    video = _is_video(out)
    if o.cameras is not None and (o.path is not None or o.frames is not None):
        raise CovisError("--cameras draws one frame for each camera, so it takes no --path or --frames")
    largest = limits.MAX_VIDEO_SIDE if video else limits.MAX_IMAGE_SIDE
    limits.require_within(
        o, frames=[1, limits.MAX_RENDER_FRAMES], fps=[1, limits.MAX_FPS], size=[limits.MIN_SIDE, largest]
    )
    saved = open_scene(Path(o.scene), o.up, o.spz_axes)
    if o.cameras is None:
        motion = o.path or saved.capture.motion
        count, first = o.frames or o.fps * trajectory_seconds(saved.capture, motion), saved.capture.cameras[0]
        shots = trajectory(saved.capture, motion, replace(first, cx=first.width / 2, cy=first.height / 2), count)
        names, inputs = _numbered(count), [saved.file]
    else:
        names, shots, inputs = _given(o, saved)
    shots = [_sized(shot, o.size, video) for shot in shots]
    shots = [_fitted(shot, shots[0]) for shot in shots] if video else shots

    gaussians = saved.gaussians.map(partial(torch.Tensor.to, device=splatting_device(o.device)))
    gaussians = gaussians.by_column() if gaussians.means.is_cpu else gaussians
    draw = partial(_draw, gaussians, torch.full((3,), float(o.background == "white")))
    paint: Callable[[Rendering], RgbImage] = _colour_picture
    if o.depth:
        paint = partial(depth_picture, limits=depth_range(map(draw, shots[:: len(shots) // 6 + 1])))
    renderings = map(draw, track(shots, "Rendering"))
    if video:
        with output_file(out, inputs, o.overwrite) as file:
            write_mp4(file, map(paint, renderings), shots[0].width, shots[0].height, o.fps)
    else:
        with OutputFolder(out, "render", inputs, partial(rendered_files, names)) as folder:
            suffixes = (".png", ".npy") if o.depth else (".png",)
            folder.claim([name + suffix for name in names for suffix in suffixes], o.overwrite)
            list(threaded_map(partial(_save, folder, paint, o.depth), zip(names, renderings, strict=True)))
    return RenderResult(out, motion if o.cameras is None else "given", shots)


def _is_video(out: Path) -> bool:
    suffix = "" if out.is_dir() else out.suffix.lower()
    if suffix in (VIDEO_SUFFIXES | IMAGE_SUFFIXES) - {".mp4"}:
        raise CovisError(f"cannot write {out}: name an .mp4 file, or a folder for PNG images")
    return suffix == ".mp4"


def _numbered(count: int) -> list[str]:
    return [f"frame_{index:05d}" for index in range(count)]


def _given(options: RenderOptions, saved: SavedScene) -> tuple[list[str], list[Camera], list[Path]]:
    """The names for the pictures, the cameras in the splat's coordinates, and the files that must not be touched."""
    assert options.cameras is not None
    (scene, names), out = load_cameras(options.cameras, options.intrinsics), Path(options.out)
    limits.require_at_least(len(scene), 1, "the number of cameras")
    limits.require_at_most(len(scene), limits.MAX_RENDER_FRAMES, "the number of cameras")
    if out.is_dir() and any(f.source.parent.samefile(out) for f in scene.frames if isinstance(f.source, Path)):
        raise CovisError(f"{out} holds the photos that the cameras are for, which are an input: choose another folder")
    # They may be the cameras that a far-off scene was given in, or those of its run folder.
    place = scene.offset + scene.cameras[0].position
    far = np.linalg.norm(place - saved.offset) < np.linalg.norm(place)
    cameras = [camera.shifted(far * saved.offset - scene.offset) for camera in scene.cameras]
    return stems(list(map(str, names))) if all(names) else _numbered(len(scene)), cameras, [saved.file, *scene.files]


def _sized(camera: Camera, size: int | None, video: bool) -> Camera:
    own = max(camera.width, camera.height)
    factor = (size or min(own, _USUAL_VIDEO_SIDE if video else limits.MAX_IMAGE_SIDE)) / own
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


def _save(
    folder: OutputFolder, paint: Callable[[Rendering], RgbImage], depth: bool, item: tuple[str, Rendering]
) -> None:
    name, drawn = item
    write_image(folder / f"{name}.png", paint(drawn))
    if depth:
        np.save(folder / f"{name}.npy", expected_depth(drawn))
