"""Is there one rigid geometry between two views? If so, the dense warp in both directions."""

from collections.abc import Iterator

import cv2
import numpy as np

from covis.geometry.camera import Camera, pixel_centres
from covis.geometry.epipolar import PlaneParallax, epipolar_distance
from covis.geometry.sampling import distance
from covis.matching.keypoints import Matches, likeness
from covis.matching.outlines import Hulls, outline_misfit
from covis.matching.prepared import PreparedFrame
from covis.matching.two_view import MIN_MATCHES, find_matches, fundamental_candidates, misfit, motion_of
from covis.stereo.dense import Direction, Survey, chance_evidence, dense_warps, enlarged, survey
from covis.stereo.interface import STATIC_MOTION, Match, Warp

_UNMATCHED = Match("unmatched")
_EPIPOLAR_TOLERANCE = 2.0
_CONVINCING = 0.9  # Dense agreement, from 0 to 1.
_MISFIT_COST = 0.3  # The agreement that the matches' misfit outweighs: the coarse sweep cannot see a pixel's error.
_OUTLINE_COST = 0.005  # The agreement that each pixel of an outline's misfit outweighs.
_MIN_EVIDENCE, _CHANCE_MARGIN, _BEYOND_CHANCE = 0.04, 0.07, 0.45  # Shares of each view's texture that was matched.
_SAME_OBJECT = 0.55
_MIN_COINCIDING = 0.3  # The share of the texture that must be in place for a view to count as unmoved.
_MOST, _PART_MOTION = 0.85, 2.0  # So many matches must stay within so many pixels: a far sky stands still in flight.
_Hypothesis = tuple[PlaneParallax, PlaneParallax, Matches]


def match_pair(
    first: PreparedFrame, second: PreparedFrame, cameras: tuple[Camera, Camera] | None, reduction: float = 1
) -> Match:
    """The dense sweep runs on views that are `reduction` times smaller."""
    matches = find_matches(first, second)
    if settled := settled_match(first, second, matches):
        return settled
    best, best_merit, hulls = None, -np.inf, _hulls(first, second) if cameras is None else None
    for candidate in map(survey, hypotheses(first, second, matches, cameras)):
        fundamental = candidate.directions[0].geometry.fundamental
        merit = candidate.agreement - _OUTLINE_COST * (outline_misfit(fundamental, hulls) if hulls else 0)
        convincing = merit > _CONVINCING
        merit -= _MISFIT_COST * misfit(fundamental, matches)
        if merit > best_merit:
            best, best_merit = candidate, merit
            if convincing:
                break
    if best is None:
        return _UNMATCHED
    small = best.reduced(reduction)
    warps = dense_warps(small)
    if not _verified(small, warps):
        return _UNMATCHED
    there, back = map(enlarged, warps, small.directions, best.directions)
    return Match("ok", (there, back), motion_of(matches))


def _verified(surveyed: Survey, warps: tuple[Warp, Warp]) -> bool:
    first, second = (direction.own for direction in surveyed.directions)
    evidence = min(first.share_of_texture(warps[0].confidence > 0), second.share_of_texture(warps[1].confidence > 0))
    if evidence <= _MIN_EVIDENCE:
        return False
    if evidence >= _BEYOND_CHANCE:
        return True
    # A smooth object has little texture, and matches itself upside down too, so the network may vouch for it.
    if (
        _hulls(first, second)
        and first.tokens
        and second.tokens
        and likeness(first.tokens, second.tokens) > _SAME_OBJECT
    ):
        return True
    return evidence > _CHANCE_MARGIN + 1.3 * chance_evidence(surveyed)


def settled_match(first: PreparedFrame, second: PreparedFrame, matches: Matches) -> Match | None:
    """The answer, if it needs no geometry: too few matches, or a view that did not move."""
    if first.digest == second.digest:
        return _still(first, second, 0.0)
    motion = motion_of(matches)
    if motion is None:
        return _UNMATCHED
    still = motion < STATIC_MOTION and np.quantile(distance(*matches.swapaxes(0, 1)), _MOST) < _PART_MOTION
    return _still(first, second, motion) if still and _coincide(first, second) else None


def _coincide(first: PreparedFrame, second: PreparedFrame) -> bool:
    """A shared watermark or border stands still too, and must not excuse the rest of the picture."""
    if first.shape != second.shape:
        return False
    a, b = (view.detail - np.float32(128) for view in (first, second))
    aa, bb, ab = (cv2.blur(product, (9, 9)) for product in (a * a, b * b, a * b))
    return first.share_of_texture(ab > 0.7 * np.sqrt(np.abs(aa * bb))) > _MIN_COINCIDING


def hypotheses(
    first: PreparedFrame, second: PreparedFrame, matches: Matches, cameras: tuple[Camera, Camera] | None
) -> Iterator[tuple[Direction, Direction]]:
    """Rigid geometries that enough of the matches fit, the likeliest first."""
    for geometry, reverse, fitting in (
        _fitted(matches, _hulls(first, second)) if cameras is None else _posed(matches, cameras)
    ):
        yield Direction(first, second, geometry, fitting), Direction(second, first, reverse, fitting[:, ::-1])


def _still(first: PreparedFrame, second: PreparedFrame, motion: float) -> Match:
    there, back = (
        Warp(pixel_centres(*p.shape), p.mask, np.zeros_like(p.mask), p.mask.astype(np.float32)) for p in (first, second)
    )
    return Match("static", (there, back), motion)


def _hulls(first: PreparedFrame, second: PreparedFrame) -> Hulls | None:
    return None if first.hull is None or second.hull is None else (first.hull, second.hull)


def _fitted(matches: Matches, hulls: Hulls | None) -> Iterator[_Hypothesis]:
    for fundamental in fundamental_candidates(matches, hulls):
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
