"""transforms.json, as NeRF, instant-ngp and nerfstudio write it."""

import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from covis.formats.cameras.entry import CameraEntry, describing, tracked
from covis.formats.images import image_header
from covis.formats.listing import list_images
from covis.geometry.camera import Camera, require_last_row
from covis.geometry.distortion import Distortion
from covis.runtime.errors import reading

_MODELS = "OPENCV", "FULL_OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "RADIAL", "SIMPLE_RADIAL", "OPENCV_FISHEYE"
_PARAMETERS = "k1", "k2", "k3", "k4", "p1", "p2"  # The order of nerfstudio's distortion_params.


def read_transforms(path: Path) -> list[CameraEntry]:
    """In the natural order of their names, which are relative to the folder that all the frames share."""

    def located(name: str) -> Path:
        return Path(os.path.normpath(path.parent.resolve() / name.replace("\\", "/")))

    with reading(path, "a transforms.json"):
        document = json.loads(path.read_bytes())
        try:
            files = {located(frame["file_path"]): _merged(document, frame) for frame in document["frames"]}
            if not files:
                raise ValueError("it lists no frames")
            folder = Path(os.path.commonpath([file.parent for file in files]))
            sized = all("w" in frame and "h" in frame for frame in files.values())
            size = {} if sized else _size_of_images(next(iter(files)).parent)
            frames = {file.relative_to(folder).as_posix(): {**size, **frame} for file, frame in files.items()}
            poses = {name: np.array(frame["transform_matrix"], float).reshape(-1, 4) for name, frame in frames.items()}
            entries = []
            for name in tracked(poses, path):
                with describing(name):
                    camera, mask = _camera(frames[name], poses[name]), frames[name].get("mask_path")
                    entries.append(CameraEntry(name, camera, _distortion(frames[name]), folder, mask and located(mask)))
            return entries
        except KeyError as error:
            raise ValueError(f"the key {error} is missing") from error


def _merged(*levels: dict[str, Any]) -> dict[str, Any]:
    """A frame's own values come before the file's, and at each level the list comes before the single terms."""
    merged: dict[str, Any] = {}
    for level in levels:
        merged |= level | dict(zip(_PARAMETERS, level.get("distortion_params") or (), strict=False))
    return merged


def _size_of_images(folder: Path) -> dict[str, int]:
    if not folder.is_dir() or not (images := list_images(folder)):
        raise ValueError(f"it gives no image size (w and h), and {folder} holds no image to take it from")
    return dict(zip("wh", image_header(images[0]).size, strict=True))


def _camera(frame: dict[str, Any], matrix: np.ndarray) -> Camera:
    width, height = round(float(frame["w"])), round(float(frame["h"]))
    fx, fy = _focal(frame, "x", width), _focal(frame, "y", height)
    if not fx and not fy:
        raise ValueError("it has no focal length (fl_x or camera_angle_x)")
    require_last_row(matrix)
    lens = Camera(width, height, fx or fy, fy or fx, frame.get("cx", width / 2), frame.get("cy", height / 2))
    axes = matrix[:3, :3] * [1, -1, -1]  # From OpenGL's. Blender leaves an object's scale in them.
    return lens.placed((axes / np.linalg.norm(axes, axis=0).clip(1e-300)).T, matrix[:3, 3])


def _distortion(frame: dict[str, Any]) -> Distortion:
    def terms(*names: str) -> Any:
        return tuple(float(frame.get(name, 0)) for name in names)

    model = "OPENCV_FISHEYE" if frame.get("is_fisheye") else frame.get("camera_model", "OPENCV")
    if model not in _MODELS:
        raise ValueError(f"the camera model {model} is not supported")
    if model == "OPENCV_FISHEYE":
        return Distortion(fisheye=True, radial=terms("k1", "k2", "k3", "k4"))
    # For nerfstudio k4 is the term of r⁸. Only OpenCV's rational model divides by it.
    if model == "FULL_OPENCV" or any(terms("k5", "k6")):
        return Distortion(radial=terms("k1", "k2", "k3"), divisor=terms("k4", "k5", "k6"), tangential=terms("p1", "p2"))
    return Distortion(radial=terms("k1", "k2", "k3", "k4"), tangential=terms("p1", "p2"))


def _focal(frame: dict[str, Any], axis: str, side: int) -> float:
    angle = float(frame.get(f"camera_angle_{axis}") or 0)
    return float(frame.get(f"fl_{axis}") or 0) or (side / 2 / math.tan(angle / 2) if angle else 0)
