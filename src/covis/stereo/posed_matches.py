"""Sparse matches and points for views with known cameras."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from covis.geometry.camera import Camera
from covis.geometry.epipolar import PlaneParallax
from covis.geometry.sampling import distance
from covis.matching.keypoints import Matches, mutual_matches
from covis.matching.prepared import PreparedFrame
from covis.runtime.progress import track
from covis.stereo.interface import PairMatches

_CANDIDATES = 8
_MIN_MATCHES = 8
_TOLERANCE = 1.5


def nearest_views(cameras: Sequence[Camera], index: int, count: int) -> list[int]:
    gaps = np.linalg.norm([camera.position - cameras[index].position for camera in cameras], axis=1)
    return [other for other in np.argsort(gaps, kind="stable").tolist() if other != index][:count]


def nearby_pairs(cameras: Sequence[Camera]) -> list[tuple[int, int]]:
    """Every pair up to nine views; beyond that, each view with its eight nearest."""
    return sorted({(min(i, j), max(i, j)) for i in range(len(cameras)) for j in nearest_views(cameras, i, _CANDIDATES)})


def fit_to_cameras(
    geometry: PlaneParallax, matches: Matches, tolerance: float
) -> tuple[Matches, Float[np.ndarray, " n"]]:
    """The matches that a point in front of the cameras explains, and their parallax in pixels."""
    inverse_depth = geometry.parallax(matches[:, 0], matches[:, 1])
    keep = (inverse_depth > 0) & (distance(geometry.warp(matches[:, 0], inverse_depth), matches[:, 1]) < tolerance)
    return matches[keep], (inverse_depth * geometry.speed(matches[:, 0], inverse_depth))[keep]


def candidate_matches(views: Sequence[PreparedFrame], cameras: Sequence[Camera]) -> PairMatches:
    """SIFT matches between nearby views. The cameras only choose the pairs, so the matches can test them."""
    keypoints = [view.sift for view in track(views, "Finding keypoints")]
    pairs = track(nearby_pairs(cameras), "Matching views")
    return {(i, j): mutual_matches(keypoints[i], keypoints[j], ratio=0.85, rounded=True) for i, j in pairs}


def match_views(
    views: Sequence[PreparedFrame], cameras: Sequence[Camera], candidates: PairMatches | None = None
) -> list[dict[int, Matches]]:
    """For each view, by the other view's index: the candidates that fit the cameras, where there are enough."""
    matches: list[dict[int, Matches]] = [{} for _ in views]
    for (i, j), found in sorted((candidate_matches(views, cameras) if candidates is None else candidates).items()):
        found, shifts = fit_to_cameras(PlaneParallax.between(cameras[i], cameras[j]), found, _TOLERANCE)
        if (shifts > 1).sum() >= _MIN_MATCHES:
            matches[i][j], matches[j][i] = found, found[:, ::-1]
    return matches


def triangulate(cameras: Sequence[Camera], index: int, matches: dict[int, Matches]) -> Float[np.ndarray, "n 3"]:
    """The x, y and depth of the view's keypoints that no earlier view holds, where the rays meet at 1° or more."""
    earlier: set[tuple[float, ...]] = set()
    depths: dict[tuple[float, ...], float] = {}
    for other, found in matches.items():
        if other < index:
            earlier |= set(map(tuple, found[:, 0]))
            continue
        geometry = PlaneParallax.between(cameras[index], cameras[other])
        found, shifts = fit_to_cameras(geometry, found, _TOLERANCE)
        found = found[shifts > np.radians(1) * cameras[other].fx]
        depths |= dict(zip(map(tuple, found[:, 0]), 1 / geometry.parallax(found[:, 0], found[:, 1]), strict=True))
    return np.array([(*pixel, depth) for pixel, depth in depths.items() if pixel not in earlier]).reshape(-1, 3)
