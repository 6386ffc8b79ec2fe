"""Smooth camera paths for video, one for each kind of capture. They stay level, and among the cameras."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Integer
from scipy.interpolate import interp1d
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation, Slerp
from scipy.special import softmax

from covis.geometry.arrays import Points
from covis.geometry.camera import Camera
from covis.geometry.capture import Capture, Motion, pose_points, spread, unit
from covis.geometry.paths import look_at

Times = Float[np.ndarray, " frames"]
"""From 0 up to 1."""

_WIDEST_CROSSED_GAP = np.radians(125)
_SPEED = 0.6  # Radians a second.
_SECONDS = 4, 20
_KNOTS = 512


def trajectory(capture: Capture, motion: Motion, lens: Camera, frames: int) -> list[Camera]:
    return _TRAJECTORIES[motion](capture, lens, np.arange(frames) / frames)


def trajectory_seconds(capture: Capture, motion: Motion) -> int:
    """Long enough for the picture to move calmly."""
    poses = pose_points(trajectory(capture, motion, capture.cameras[0], 64), capture.distance)
    return int(np.clip(round(np.linalg.norm(np.diff(poses, axis=0), axis=1).sum() / _SPEED), *_SECONDS))


def _sway(capture: Capture, lens: Camera, times: Times) -> list[Camera]:
    """An ellipse inside the spread of the cameras, with the subject held still."""
    if spread(capture.forwards) > 0.5:  # They share no view, so the first one stands alone.
        capture = Capture(capture.cameras[:1], capture.distances[:1], capture.down)
    centre, target = capture.positions.mean(0), capture.targets.mean(0)
    offsets = capture.positions - centre
    right, down, _ = _level(capture, lens, centre, target, capture.cameras[0].rotation[1]).rotation
    axes = np.linalg.svd(np.vstack([offsets, 2e-3 * capture.distance * right, 1e-3 * capture.distance * down]), False)[
        2
    ]
    major = axes[0] * (np.sign(axes[0] @ (right + 0.1 * down)) or 1)
    minor = unit(np.cross(np.cross(right, down), major) + 1e-6 * down)
    reach = np.minimum(1.2 * (offsets @ np.array([major, minor]).T).std(0), np.ptp(offsets @ major) / 2)
    wide = reach[0] if reach[0] > 1e-3 * capture.distance else 0.05 * capture.distance
    angles = 2 * np.pi * times[:, None]
    places = centre + wide * np.cos(angles) * major + max(reach[1], 0.2 * wide) * np.sin(angles) * minor
    return [_level(capture, lens, place, target, down) for place in places]


def _orbit(capture: Capture, lens: Camera, times: Times) -> list[Camera]:
    """Round the subject at the nearby cameras' distance and height; or there and back, if they cover only an arc."""
    centre, axes = capture.targets.mean(0), capture.level_axes
    x, height, z = ((capture.positions - centre) @ axes.T).T
    bearings = np.arctan2(z, x)
    around = np.sort(bearings)
    gaps = np.diff(around, append=around[0] + 2 * np.pi)
    if gaps.max() < _WIDEST_CROSSED_GAP:
        angles = bearings[0] + 2 * np.pi * times
    else:
        angles = around[gaps.argmax()] + gaps.max() + (2 * np.pi - gaps.max()) * _eased(2 * times)
    weights = softmax(np.cos(angles[:, None] - bearings) / 0.45**2, axis=1)
    radii = weights @ np.hypot(x, z)
    places = centre + np.column_stack([radii * np.cos(angles), weights @ height, radii * np.sin(angles)]) @ axes
    downs = weights @ np.array([camera.rotation[1] for camera in capture.cameras])
    return [_level(capture, lens, *pose) for pose in zip(places, weights @ capture.targets, downs, strict=True)]


def _tour(capture: Capture, lens: Camera, times: Times) -> list[Camera]:
    """Past each camera in turn, at an even pace, with the corners rounded."""
    poses = pose_points(capture.cameras, capture.distance)
    order = _visiting_order(capture.gaps)
    order = np.append(order, order[-1])  # A single camera still makes a path.
    stops = np.cumsum(np.linalg.norm(np.diff(poses[order], axis=0, prepend=poses[order[:1]]), axis=1) + 1e-9)
    knots = np.linspace(stops[0], stops[-1], _KNOTS)
    turns = Slerp(stops, Rotation.from_matrix([capture.cameras[index].rotation for index in order]))(knots)
    track = np.hstack([interp1d(stops, capture.positions[order], axis=0)(knots), turns.as_matrix().reshape(-1, 9)])
    smooth = gaussian_filter1d(track, _KNOTS * max(0.3 / len(order), 0.015), axis=0, mode="nearest")
    samples = interp1d(np.linspace(0, 1, _KNOTS), smooth, axis=0)(_eased(times)).reshape(-1, 4, 3)
    return [_level(capture, lens, place, place + forward, down) for place, _, down, forward in samples]


def _visiting_order(distances: Float[np.ndarray, "n n"]) -> Integer[np.ndarray, " n"]:
    """The given order, as in a video, unless hopping to the nearest camera each time is much shorter."""
    hops = [int(distances.sum(1).argmax())]
    while len(hops) < len(distances):
        left = np.setdiff1d(np.arange(len(distances)), hops)
        hops.append(left[distances[hops[-1], left].argmin()])
    shorter = 1.3 * distances[hops[:-1], hops[1:]].sum() < distances.diagonal(1).sum()
    return np.array(min(hops, hops[::-1])) if shorter else np.arange(len(distances))


def _eased(times: Times) -> Times:
    return (1 - np.cos(np.pi * times)) / 2


def _level(capture: Capture, lens: Camera, place: Points, target: Points, own_down: Points) -> Camera:
    """`own_down` decides only where there is no horizon: looking straight up or down."""
    forward = unit(target - place)
    horizon = max(1 - (forward @ capture.down / 0.97) ** 2, 0)
    return look_at(lens, place, target, 100 * horizon**2 * capture.down + own_down)


_TRAJECTORIES: dict[str, Callable[[Capture, Camera, Times], list[Camera]]] = {
    "sway": _sway,
    "orbit": _orbit,
    "tour": _tour,
}
