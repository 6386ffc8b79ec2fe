"""What a view's sparse matches say about its dense search: which views to compare it with, and at what depths."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from covis.geometry.camera import Camera, inside
from covis.geometry.epipolar import PlaneParallax
from covis.geometry.sampling import sample
from covis.matching.keypoints import Matches, typical_values
from covis.matching.prepared import PreparedFrame
from covis.stereo.posed_matches import nearest_views

_NEIGHBOURS = 4
_USEFUL_ANGLE = 0.08  # In radians. A view from nearly the same place has many matches and says little about depth.
_WIDEST_ANGLE = np.radians(75)  # Beyond it, two views see few of the same faces.
_LEAST_OVERLAP = 0.2
_RANGE = 0.3, 1.8  # Keypoints miss plain floors, tables and skies, so the range of ρ reaches well past them.
_DARK = 0.02  # Added to colours before they are divided.


@dataclass(frozen=True)
class Plan:
    neighbours: dict[int, Float[np.ndarray, "3"]]
    """By the index of each view to compare with: the gains that bring its colours to this view's exposure."""
    pixels: Float[np.ndarray, "n 2"]
    inverse_depths: Float[np.ndarray, " n"]
    """Of the sparse points."""
    low: float
    high: float
    """The range of inverse depth."""
    speed: float
    """The parallax in the neighbours, in radians for each unit of inverse depth."""


def plan_view(
    views: Sequence[PreparedFrame], cameras: Sequence[Camera], matches: Sequence[dict[int, Matches]], index: int
) -> Plan:
    """`matches` are every view's, by the other view's index. This view must have some."""
    camera, own = cameras[index], matches[index]
    inverse_depths, speeds, merits = {}, {}, {}
    for other, found in own.items():
        geometry = PlaneParallax.between(camera, cameras[other])
        inverse_depths[other] = geometry.parallax(found[:, 0], found[:, 1])
        speeds[other] = np.median(geometry.speed(found[:, 0], inverse_depths[other])) / cameras[other].fx
        merits[other] = len(found) * min(speeds[other] * np.median(inverse_depths[other]) / _USEFUL_ANGLE, 1) ** 2
    best = sorted(own, key=lambda other: -merits[other])[:_NEIGHBOURS]
    pixels = np.concatenate([own[other][:, 0] for other in best])
    rho = np.concatenate([inverse_depths[other] for other in best])
    low, high = np.quantile(typical_values(pixels, rho, 7), [0.002, 0.998]) * _RANGE

    # Slanted windows match across wider angles than keypoints do, so spare places go to views that face the points.
    neighbours = {other: _gains(views[index], views[other], own[other]) for other in best}
    points = camera.unproject(pixels, 1 / rho)
    for other in nearest_views(cameras, index, 2 * _NEIGHBOURS):
        spare = len(neighbours) < _NEIGHBOURS and other not in own and matches[other]
        if spare and _overlap(camera, cameras[other], points) > _LEAST_OVERLAP:
            neighbours[other] = np.ones(3)
    return Plan(neighbours, pixels, rho.clip(low, high), low, high, float(np.mean([speeds[other] for other in best])))


def _gains(view: PreparedFrame, other: PreparedFrame, matches: Matches) -> Float[np.ndarray, "3"]:
    here, there = sample(view.image, matches[:, :1]), sample(other.image, matches[:, 1:])
    return np.median((here + _DARK) / (there + _DARK), axis=(0, 1))


def _overlap(camera: Camera, other: Camera, points: Float[np.ndarray, "n 3"]) -> float:
    """The share of the points that the other camera sees from a useful angle."""
    first, second = points - camera.position, points - other.position
    angles = np.arctan2(np.linalg.norm(np.cross(first, second), axis=1), (first * second).sum(1))
    framed = inside(other.project(points)[0], other.height, other.width)
    return float((framed & (angles > _USEFUL_ANGLE) & (angles < _WIDEST_ANGLE)).mean())
