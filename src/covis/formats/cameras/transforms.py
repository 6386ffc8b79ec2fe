"""transforms.json, as NeRF, instant-ngp and nerfstudio write it."""

import json
import math
import posixpath
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from covis.formats.cameras.colmap import lens_entry, make_lens
from covis.formats.cameras.entry import CameraEntry
from covis.formats.images import image_size, list_images, natural_order
from covis.runtime.errors import reading

_TERMS = {
    "FULL_OPENCV": ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6"),
    "OPENCV_FISHEYE": ("k1", "k2", "k3", "k4"),
}
_PERSPECTIVE = "OPENCV", "FULL_OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "RADIAL", "SIMPLE_RADIAL"


def read_transforms(path: Path) -> list[CameraEntry]:
    """In the natural order of their names, which are relative to the folder that all the frames share."""
    with reading(path, "a transforms.json"):
        document = json.loads(path.read_bytes())
        try:
            frames = [{**document, **frame} for frame in document["frames"]]
            if not frames:
                raise ValueError("it lists no frames")
            files = [posixpath.normpath(frame["file_path"].replace("\\", "/")) for frame in frames]
            shared = posixpath.commonpath([posixpath.dirname(file) for file in files])
            folder = path.parent / shared
            sized = all("w" in frame and "h" in frame for frame in frames)
            size = {} if sized else _size_of_images((path.parent / files[0]).parent)
            return [
                replace(_entry(file.removeprefix(shared).lstrip("/"), {**size, **frame}), folder=folder)
                for file, frame in sorted(zip(files, frames, strict=True), key=lambda pair: natural_order(pair[0]))
            ]
        except KeyError as error:
            raise ValueError(f"the key {error} is missing") from error


def _size_of_images(folder: Path) -> dict[str, int]:
    if not folder.is_dir() or not (images := list_images(folder)):
        raise ValueError(f"it gives no image size (w and h), and {folder} holds no image to take it from")
    return dict(zip("wh", image_size(images[0]), strict=True))


def _entry(name: str, frame: dict[str, Any]) -> CameraEntry:
    width, height = round(frame["w"]), round(frame["h"])
    fx, fy = _focal(frame, "x", width), _focal(frame, "y", height)
    if not fx and not fy:
        raise ValueError(f"{name} has no focal length (fl_x or camera_angle_x)")
    model = "OPENCV_FISHEYE" if frame.get("is_fisheye") else frame.get("camera_model", "OPENCV")
    if model not in (*_PERSPECTIVE, *_TERMS):
        raise ValueError(f"the camera model {model} is not supported")
    model = "FULL_OPENCV" if model in _PERSPECTIVE else model
    centre = frame.get("cx", width / 2), frame.get("cy", height / 2)
    lens = make_lens(model, width, height, [fx or fy, fy or fx, *centre, *(frame.get(k, 0) for k in _TERMS[model])])

    matrix = np.array(frame["transform_matrix"], float).reshape(-1, 4)
    axes = matrix[:3, :3] * [1, -1, -1]  # From OpenGL's. Blender leaves an object's scale in them.
    entry = lens_entry(name, lens, np.eye(4))
    return replace(entry, camera=entry.camera.placed((axes / np.linalg.norm(axes, axis=0)).T, matrix[:3, 3]))


def _focal(frame: dict[str, Any], axis: str, side: int) -> float:
    angle = frame.get(f"camera_angle_{axis}")
    return frame.get(f"fl_{axis}") or (side / 2 / math.tan(angle / 2) if angle else 0)
