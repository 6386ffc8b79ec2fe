"""How a scene was photographed: which way is down, what the cameras look at, and the shape of their motion."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from jaxtyping import Float

from covis.geometry.camera import Camera
from covis.geometry.paths import Vector, look_at, nearest_to_axes

Points = Float[np.ndarray, "n 3"]
Motion = Literal["sway", "orbit", "tour"]
_GUESSED_LENS = Camera(960, 720, 800, 800, 480, 360)


@dataclass(frozen=True, eq=False)
class Capture:
    cameras: Sequence[Camera]
    distances: Float[np.ndarray, " n"]
    """From each camera to what it looks at."""
    down: Vector

    @cached_property
    def positions(self) -> Points:
        return np.array([camera.position for camera in self.cameras])

    @cached_property
    def forwards(self) -> Points:
        return np.array([camera.rotation[2] for camera in self.cameras])

    @property
    def targets(self) -> Points:
        return self.positions + self.distances[:, None] * self.forwards

    @property
    def distance(self) -> float:
        return float(np.median(self.distances))

    @property
    def level_axes(self) -> Float[np.ndarray, "3 3"]:
        """Rows: right, down and forward of the first camera, held level."""
        right = unit(np.cross(self.down, self.forwards[0]) + 1e-3 * self.cameras[0].rotation[0])
        forward = unit(np.cross(right, self.down))
        return np.array([np.cross(self.down, forward), self.down, forward])

    @cached_property
    def motion(self) -> Motion:
        """An orbit goes round a subject, a sway moves little and faces one way, and anything else is a tour."""
        turning = spread(self.forwards)
        if spread(self.forwards @ self.level_axes[::2].T) > 0.25 and spread(self.targets) < 0.7 * spread(
            self.positions
        ):
            return "orbit"
        advance = spread(self.positions @ unit(self.forwards.mean(0))[:, None])
        stays = spread(self.positions) < 0.35 * self.distance and advance < 0.1 * self.distance
        return "sway" if turning < 0.3 and stays else "tour"


def unit(vectors: Float[np.ndarray, "*batch 3"]) -> Float[np.ndarray, "*batch 3"]:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-300)


def spread(points: Float[np.ndarray, "n axes"]) -> float:
    """The root mean square distance from the mean."""
    return float(np.sqrt(points.var(0).sum()))


def describe_capture(cameras: Sequence[Camera], points: Points, down: Vector | None = None) -> Capture:
    """From the cameras and a sample of the scene's points."""
    down = _down(cameras) if down is None else down
    capture = Capture(cameras, np.array([_subject_distance(camera, points) for camera in cameras]), down)
    # Where the axes meet in front of wide-spread cameras is the subject, however much background there is.
    meeting = nearest_to_axes(cameras) - capture.positions
    along = (meeting * capture.forwards).sum(1)
    meet = (
        spread(capture.forwards) > 0.25 and np.quantile(along / np.linalg.norm(meeting, axis=1).clip(1e-300), 0.1) > 0.9
    )
    return Capture(cameras, np.abs(along), down) if meet and along.min() > 0.05 * capture.distance else capture


def guess_capture(points: Points, down: Vector | None = None) -> Capture:
    """For a splat with no cameras. By the convention of its formats, y points down."""
    down = np.array([0.0, 1, 0]) if down is None else down
    ahead = unit(unit(points).mean(0))
    near, far = np.quantile(unit(points) @ ahead, [0.5, 0.05])
    if near < np.cos(np.radians(12)) and far > np.cos(np.radians(55)) and abs(ahead @ down) < 0.7:
        # The scene fills a camera's view from the origin, which is where reconstructions put their cameras.
        return describe_capture([look_at(_GUESSED_LENS, np.zeros(3), ahead, down)], points, down)
    centre = np.median(points, axis=0)
    middle, most = np.quantile(np.linalg.norm(points - centre, axis=1), [0.5, 0.98])
    distance = (2.5 * most if most < 3 * middle else 1.2 * middle) or 1.0  # An object, or a subject with surroundings.
    right = np.eye(3)[0 if abs(down[0]) < 0.9 else 1]
    forward = unit(np.cross(right, down))
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)[:, None]
    directions = unit(np.cos(angles) * forward + np.sin(angles) * np.cross(down, forward) + 0.35 * down)
    cameras = [look_at(_GUESSED_LENS, centre - distance * direction, centre, down) for direction in directions]
    return Capture(cameras, np.full(len(cameras), distance), down)


def _down(cameras: Sequence[Camera]) -> Vector:
    """People tilt a camera up and down but hold it level, so down is square to every camera's right."""
    rights, downs = np.array([camera.rotation[:2] for camera in cameras]).swapaxes(0, 1)
    leaning = downs.mean(0) + 1e-6 * downs[0]
    return unit(np.linalg.solve(rights.T @ rights / len(cameras) + 0.01 * np.eye(3), leaning))


def _subject_distance(camera: Camera, points: Points) -> float:
    """The median distance of the tenth of the points that lie nearest to the optical axis."""
    offsets = points - camera.position
    central = np.argsort(-unit(offsets) @ camera.rotation[2])[: len(points) // 10 + 1]
    return float(np.median(np.linalg.norm(offsets[central], axis=1))) or 1.0
