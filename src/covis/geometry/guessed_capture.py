"""Likely cameras for a splat that came without any. By the convention of its formats, y points roughly down."""

import numpy as np
from jaxtyping import Float

from covis.geometry.arrays import Points, Vector
from covis.geometry.camera import Camera
from covis.geometry.capture import Capture, describe_capture, unit
from covis.geometry.paths import look_at

_LENS = Camera(960, 720, 800, 800, 480, 360)
_Y = np.array([0.0, 1, 0])


def guess_capture(points: Points, sizes: Float[np.ndarray, " n"], down: Vector | None = None) -> Capture:
    """A view from the origin, a ring inside the surroundings, or a ring round an object."""
    assumed, ahead = _Y if down is None else down, unit(unit(points).mean(0))
    middle, edge = np.quantile(unit(points) @ ahead, [0.5, 0.05])
    if middle < np.cos(np.radians(12)) and edge > np.cos(np.radians(55)) and abs(ahead @ assumed) < 0.7:
        # The scene fills a camera's view from the origin, which is where reconstructions put their cameras.
        return describe_capture([look_at(_LENS, np.zeros(3), ahead, assumed)], points, assumed)
    subject = _subject(points)
    radii = np.linalg.norm(points - subject, axis=1)
    inner, typical, outer = np.quantile(radii, [0.2, 0.5, 0.8])
    # Gaussians grow with distance from the cameras, so surroundings are coarser than their subject.
    if len(points) > 1000 and np.median(sizes[radii >= outer]) > 2 * np.median(sizes[radii <= inner]):
        return _ring(subject, 0.5 * typical, _floor(points, 0.02 * typical) if down is None else down)
    centre = np.quantile(points, [0.02, 0.98], axis=0).mean(0)
    radius = np.quantile(np.linalg.norm(points - centre, axis=1), 0.98) + 2 * np.median(sizes)
    return _ring(centre, 2.5 * radius, assumed)


def _subject(points: Points) -> Vector:
    """What lies nearest to the origin, if that is inside the scene: reconstructions centre their cameras on it."""
    middle = np.median(points, axis=0)
    inside = np.linalg.norm(middle) < np.median(np.linalg.norm(points - middle, axis=1))
    distances = np.linalg.norm(points - (0 if inside else middle), axis=1)
    return np.median(points[distances <= np.quantile(distances, 0.05)], axis=0)


def _floor(points: Points, thickness: float) -> Vector:
    """The normal of the fullest plane that could be the ground. A world's y is often that of a tilted camera."""
    corners = np.random.default_rng(0).choice(points, (3, 2000))
    normals = unit(np.cross(corners[1] - corners[0], corners[2] - corners[0]))
    some = points[:: len(points) // 2000 + 1]
    near = np.abs(some @ normals.T - (corners[0] * normals).sum(1)) < thickness
    shares = near.mean(0) * (np.abs(normals @ _Y) > np.cos(np.radians(55)))
    best = normals[shares.argmax()]
    return best * np.sign(best @ _Y) if shares.max() > 0.1 else _Y


def _ring(centre: Vector, distance: float, down: Vector) -> Capture:
    forward = unit(np.cross(np.eye(3)[0 if abs(down[0]) < 0.9 else 1], down))
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)[:, None]
    directions = unit(np.cos(angles) * forward + np.sin(angles) * np.cross(down, forward) + 0.45 * down)
    cameras = [look_at(_LENS, centre - distance * direction, centre, down) for direction in directions]
    return Capture(cameras, np.full(len(cameras), distance), down)
