"""Is there one rigid geometry between two views? If so, the dense warp in both directions."""

from collections.abc import Iterator

import cv2
import numpy as np

from covis.geometry.camera import Camera, pixel_centres
from covis.geometry.epipolar import PlaneParallax, epipolar_distance
from covis.geometry.sampling import distance
from covis.stereo.dense import Direction, dense_warps, survey
from covis.stereo.interface import STATIC_MOTION, Match, Warp
from covis.stereo.keypoints import Matches
from covis.stereo.picture import Picture
from covis.stereo.two_view import MIN_MATCHES, find_matches, fundamental_candidates, motion_of

_UNMATCHED = Match("unmatched")
_EPIPOLAR_TOLERANCE = 2.0
_CONVINCING, _CLEARLY_BETTER = 0.7, 0.02  # Dense agreement, from 0 to 1.
_MIN_EVIDENCE = 0.1  # The share of each view's texture that must be matched.
_MIN_COINCIDING = 0.3  # The share of the texture that must be in place for a view to count as unmoved.
_Hypothesis = tuple[PlaneParallax, PlaneParallax, Matches]


def match_pair(first: Picture, second: Picture, cameras: tuple[Camera, Camera] | None) -> Match:
    matches = find_matches(first, second)
    if settled := settled_match(first, second, matches):
        return settled
    best = None
    for candidate in map(survey, hypotheses(first, second, matches, cameras)):
        if best is None or candidate.agreement > best.agreement + _CLEARLY_BETTER:
            best = candidate
        if best.agreement > _CONVINCING:
            break
    if best is None:
        return _UNMATCHED
    warps = dense_warps(best)
    evidence = (view.share_of_texture(warp.confidence > 0) for view, warp in zip((first, second), warps, strict=True))
    return Match("ok", warps, motion_of(matches)) if min(evidence) >= _MIN_EVIDENCE else _UNMATCHED


def settled_match(first: Picture, second: Picture, matches: Matches) -> Match | None:
    """The answer, if it needs no geometry: too few matches, or a view that did not move."""
    if first.digest == second.digest:
        return _still(first, second, 0.0)
    motion = motion_of(matches)
    if motion is None:
        return _UNMATCHED
    return _still(first, second, motion) if motion < STATIC_MOTION and _coincide(first, second) else None


def _coincide(first: Picture, second: Picture) -> bool:
    """A shared watermark or border stands still too, and must not excuse the rest of the picture."""
    if first.shape != second.shape:
        return False
    a, b = (view.detail - np.float32(128) for view in (first, second))
    aa, bb, ab = (cv2.blur(product, (9, 9)) for product in (a * a, b * b, a * b))
    return first.share_of_texture(ab > 0.7 * np.sqrt(np.abs(aa * bb))) > _MIN_COINCIDING


def hypotheses(
    first: Picture, second: Picture, matches: Matches, cameras: tuple[Camera, Camera] | None
) -> Iterator[tuple[Direction, Direction]]:
    """Rigid geometries that enough of the matches fit, the likeliest first."""
    for geometry, reverse, fitting in _fitted(matches) if cameras is None else _posed(matches, cameras):
        yield Direction(first, second, geometry, fitting), Direction(second, first, reverse, fitting[:, ::-1])


def _still(first: Picture, second: Picture, motion: float) -> Match:
    there, back = (
        Warp(pixel_centres(*p.shape), p.mask, np.zeros_like(p.mask), p.mask.astype(np.float32)) for p in (first, second)
    )
    return Match("static", (there, back), motion)


def _fitted(matches: Matches) -> Iterator[_Hypothesis]:
    for fundamental in fundamental_candidates(matches):
        fitting = matches[epipolar_distance(fundamental, matches[:, 0], matches[:, 1]) < _EPIPOLAR_TOLERANCE]
        if len(fitting) >= MIN_MATCHES:
            there, back = fitting[:, 0], fitting[:, 1]
            yield PlaneParallax.fit(fundamental, there, back), PlaneParallax.fit(fundamental.T, back, there), fitting


def _posed(matches: Matches, cameras: tuple[Camera, Camera]) -> Iterator[_Hypothesis]:
    geometry = PlaneParallax.between(*cameras)
    inverse_depth = geometry.parallax(matches[:, 0], matches[:, 1]).clip(min=0)
    fitting = matches[distance(geometry.warp(matches[:, 0], inverse_depth), matches[:, 1]) < _EPIPOLAR_TOLERANCE]
    if len(fitting) >= MIN_MATCHES:
        yield geometry, PlaneParallax.between(*cameras[::-1]), fitting
