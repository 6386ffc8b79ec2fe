"""Cameras that a program gives as objects or as arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from covis.geometry.camera import Camera, as_float64
from covis.runtime.errors import CovisError

_LEAST_CENTRE = 2  # In pixels. A principal point nearer than this to the corner is in units of the image's sides.


def as_cameras(
    cameras: Sequence[Camera] | Any, intrinsics: Any, size_of: Callable[[int], tuple[int, int]] | None
) -> list[Camera]:
    """`cameras` are `Camera`s, or T × 4 × 4 (or 3 × 4) world-to-camera matrices with 3 × 3 or T × 3 × 3 `intrinsics`.

    `size_of` gives the width and height that a camera's intrinsics are for. Without it the principal point is central.
    """
    if all(isinstance(camera, Camera) for camera in cameras):
        if intrinsics is not None:
            raise CovisError("intrinsics go with cameras that are an array of poses")
        return list(cameras)
    if intrinsics is None:
        raise CovisError("cameras must be a path, a list of covis.Camera, or T × 4 × 4 poses together with intrinsics")
    poses, lenses = (np.array([as_float64(row) for row in rows]) for rows in (cameras, intrinsics))
    if poses.shape[1:] not in ((4, 4), (3, 4)) or lenses.shape not in ((3, 3), (len(poses), 3, 3)):
        raise CovisError(
            f"poses must be T × 4 × 4, and intrinsics 3 × 3 or T × 3 × 3, not {poses.shape} and {lenses.shape}"
        )
    if not lenses[..., :2, 2].min() >= _LEAST_CENTRE:
        raise CovisError("intrinsics must be in pixels, with the principal point in the last column")
    found = []
    for index, ((fx, _, cx), (_, fy, cy), _) in enumerate(np.broadcast_to(lenses, (len(poses), 3, 3))):
        width, height = size_of(index) if size_of else (round(2 * cx), round(2 * cy))
        found.append(Camera(width, height, fx, fy, cx, cy, np.vstack([poses[index], [0, 0, 0, 1]])[:4]))
    return found
