"""How a scene was photographed: which way is down, what the cameras look at, and the shape of their motion."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from covis.geometry.arrays import Points, Vector
from covis.geometry.camera import Camera
from covis.geometry.paths import nearest_to_axes

Motion = Literal["sway", "orbit", "tour"]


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
        """Rows: right, down and forward of the mean view, held level."""
        right = unit(np.cross(self.down, self.forwards.mean(0)) + 1e-4 * self.cameras[0].rotation[0])
        forward = unit(np.cross(right, self.down))
        return np.array([np.cross(self.down, forward), self.down, forward])

    @cached_property
    def gaps(self) -> Float[np.ndarray, "n n"]:
        """How much each two views differ, roughly in radians."""
        poses = pose_points(self.cameras, self.distance)
        return np.linalg.norm(poses[:, None] - poses, axis=-1)

    @property
    def middle(self) -> int:
        """The camera that is nearest to all the others."""
        return int(self.gaps.sum(1).argmin())

    def orbiting(self, index: int, turn: float, rise: float) -> Camera:
        """That camera, carried round what it looks at: `turn` degrees to its right, and `rise` degrees up."""
        camera, target = self.cameras[index], self.targets[index]
        steps = Rotation.from_rotvec([-turn * self.down, -rise * camera.rotation[0]], degrees=True).as_matrix()
        carried = steps[0] @ steps[1]
        return camera.placed(camera.rotation @ carried.T, target + carried @ (camera.position - target))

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


def pose_points(cameras: Sequence[Camera], distance: float) -> Float[np.ndarray, "n 6"]:
    """Points that are as far apart as the views differ, roughly in radians."""
    return np.array([[*camera.position / distance, *camera.rotation[2]] for camera in cameras])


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


def _down(cameras: Sequence[Camera]) -> Vector:
    """People tilt a camera up and down but hold it level, so down is square to every camera's right."""
    rights, downs = np.array([camera.rotation[:2] for camera in cameras]).swapaxes(0, 1)
    leaning = downs.mean(0) + 1e-6 * downs[0]
    # The rights rule a direction out only if they spread along it by well over a hand's wobble.
    variances, directions = np.linalg.eigh(rights.T @ rights / len(cameras))
    return unit(directions @ (leaning @ directions / (1 + (variances / 0.03) ** 2)))


def _subject_distance(camera: Camera, points: Points) -> float:
    """The median distance of the tenth of the points that lie nearest to the optical axis."""
    offsets = points - camera.position
    central = np.argsort(-unit(offsets) @ camera.rotation[2])[: len(points) // 10 + 1]
    return float(np.median(np.linalg.norm(offsets[central], axis=1))) or 1.0
