"""Depth maps for views with known cameras."""

from collections.abc import Sequence

import cv2
import numpy as np

from covis.geometry.arrays import Mask, Plane
from covis.geometry.camera import Camera, inside, pixel_centres
from covis.geometry.epipolar import PlaneParallax
from covis.geometry.sampling import distance, sample
from covis.matching.keypoints import Matches, typical_values
from covis.matching.prepared import PreparedFrame
from covis.runtime.device import threaded_map
from covis.runtime.errors import CovisError
from covis.runtime.progress import track
from covis.stereo.filling import drop_specks, steps
from covis.stereo.interface import DepthMap, PairMatches
from covis.stereo.posed_matches import match_views, nearest_views, triangulate
from covis.stereo.sweep import SweepSettings, sweep

_SWEEP = SweepSettings(paths=8, step_penalty=0.4, jump_penalty=4.0, colour_weight=0.3)
_LONG_SIDE = 512
_NEIGHBOURS, _WITNESSES = 4, 23
_MAX_PLANES = 320
_MAX_COST = 0.6
_ROUND_TRIP = 1.5
_SPECK = 100
_USEFUL_ANGLE = 0.08


def estimate_depths(
    views: Sequence[PreparedFrame], cameras: Sequence[Camera], candidates: PairMatches | None = None
) -> list[DepthMap]:
    """Sweep each view against its best neighbours, and keep the depths that another view's map confirms."""
    matches = match_views(views, cameras, candidates)
    if not any(matches):
        raise CovisError(
            "no two images share enough matches that agree with their cameras: check that the cameras belong to these "
            "images, that the views overlap, and that the camera moved between them"
        )
    small = [view.reduced(max(*view.shape, _LONG_SIDE) / _LONG_SIDE) for view in views]
    lenses = [camera.resized(*view.shape[::-1]) for camera, view in zip(cameras, small, strict=True)]

    def sweep_view(index: int) -> tuple[Plane, Plane]:
        if not matches[index]:
            return np.full(small[index].shape, np.nan, np.float32), np.ones(small[index].shape, np.float32)
        neighbours, low, high, shift = _plan(cameras, index, matches[index])
        planes = int(np.clip(shift * lenses[index].fx, 32, _MAX_PLANES))
        others = [(small[other].texture, PlaneParallax.between(lenses[index], lenses[other])) for other in neighbours]
        return sweep(small[index].texture, others, low, (high - low) / planes, planes, _SWEEP)

    def check_view(index: int) -> DepthMap:
        def enlarged(values: np.ndarray) -> np.ndarray:
            return cv2.resize(values, views[index].shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)

        depth, seen_by = _cross_check(small, lenses, swept, index)
        seen_by = {other: enlarged(mask.view(np.uint8)).view(bool) for other, mask in seen_by.items()}
        return DepthMap(enlarged(depth), seen_by, triangulate(cameras, index, matches[index]))

    swept = list(track(threaded_map(sweep_view, range(len(views))), "Sweeping depth", len(views)))
    return list(track(threaded_map(check_view, range(len(views))), "Checking depth", len(views)))


def _plan(cameras: Sequence[Camera], index: int, matches: dict[int, Matches]) -> tuple[list[int], float, float, float]:
    """From a view's own matches: its neighbours, its range of inverse depth, and the angle that the range spans."""
    inverse_depths, speeds, merits = {}, {}, {}
    for other, found in matches.items():
        geometry = PlaneParallax.between(cameras[index], cameras[other])
        inverse_depths[other] = geometry.parallax(found[:, 0], found[:, 1])
        speeds[other] = np.median(geometry.speed(found[:, 0], inverse_depths[other])) / cameras[other].fx
        # A view from nearly the same place has many matches and says little about depth.
        merits[other] = len(found) * min(speeds[other] * np.median(inverse_depths[other]) / _USEFUL_ANGLE, 1) ** 2
    best = sorted(matches, key=lambda other: -merits[other])[:_NEIGHBOURS]
    pixels = np.concatenate([matches[other][:, 0] for other in best])
    typical = typical_values(pixels, np.concatenate([inverse_depths[other] for other in best]), 7)
    # Keypoints miss plain floors, tables and skies, so the range reaches well past them.
    low, high = np.quantile(typical, [0.002, 0.998]) * [0.3, 1.8]
    return best, low, high, (high - low) * np.mean([speeds[other] for other in best])


def _cross_check(
    views: Sequence[PreparedFrame], cameras: Sequence[Camera], swept: list[tuple[Plane, Plane]], index: int
) -> tuple[Plane, dict[int, Mask]]:
    inverse_depth, cost = swept[index]
    grid = pixel_centres(*inverse_depth.shape)
    seen_by = {}
    for other in nearest_views(cameras, index, _WITNESSES):
        forward, backward = (PlaneParallax.between(cameras[a], cameras[b]) for a, b in ((index, other), (other, index)))
        there = forward.warp(grid, inverse_depth)
        back = backward.warp(there, sample(swept[other][0], there, nearest=True))
        seen = (
            inside(there, *views[other].shape) & sample(views[other].mask, there) & (distance(back, grid) < _ROUND_TRIP)
        )
        # With no parallax, any depth would make the round trip.
        seen_by[other] = seen & (distance(there, forward.warp(grid, 0.8 * inverse_depth)) > 0.5)
    confirmed = np.any(list(seen_by.values()), axis=0) & (cost < _MAX_COST) & views[index].mask
    confirmed = drop_specks(confirmed & (steps(inverse_depth) < 0.05 * inverse_depth), _SPECK)
    return np.where(confirmed, 1 / inverse_depth, np.nan), {other: seen & confirmed for other, seen in seen_by.items()}
