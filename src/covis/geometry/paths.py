"""New cameras from other cameras."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from covis.geometry.arrays import Vector
from covis.geometry.camera import Camera


def look_at(lens: Camera, position: Vector, target: Vector, down: Vector) -> Camera:
    right = np.cross(down, target - position)
    axes = np.array([right, np.cross(target - position, right), target - position])
    return lens.placed(axes / np.linalg.norm(axes, axis=1, keepdims=True), position)


def nearest_to_axes(cameras: Sequence[Camera]) -> Vector:
    """The point closest to all the optical axes."""
    across = np.concatenate([camera.rotation[:2] for camera in cameras])
    return np.linalg.lstsq(across, np.concatenate([-camera.translation[:2] for camera in cameras]), rcond=None)[0]


def interpolate(first: Camera, second: Camera, share: float) -> Camera:
    """The first camera's lens, `share` of the way to the second's pose. Values outside [0, 1] go beyond them."""
    turn = Rotation.from_matrix(second.rotation @ first.rotation.T) ** share
    return first.placed(turn.as_matrix() @ first.rotation, first.position + share * (second.position - first.position))
