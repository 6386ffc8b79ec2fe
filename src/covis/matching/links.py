"""Matches between photos with unknown cameras.

They are judged by how much of the frame they cover, not by their number: on a rug or a tiled wall, hundreds of
matches agree on the wrong repeat of the pattern.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import cv2
import numpy as np
from jaxtyping import Float

from covis.geometry.epipolar import epipolar_distance
from covis.matching.keypoints import Keypoints, Matches, mutual_matches, turn_in_cell
from covis.matching.prepared import PreparedFrame
from covis.matching.tracking import follow_flow, track_corners
from covis.matching.two_view import magsac
from covis.runtime.device import threaded_map
from covis.runtime.progress import track

Pair = tuple[int, int]
"""Two photos' indices, the lower first."""

MATCHING_SIDE = 800
TOLERANCE = 1.5
MIN_COVER = 16
_CELLS = 25  # Along a frame's long side.
_PARTNERS = 10
_GLANCE = 1200


@dataclass(frozen=True)
class Link:
    """Candidate matches. A point of a photo has exactly the same position in all its links."""

    matches: Matches
    fitting: np.ndarray
    """Which of them fit the best rigid geometry of this pair alone."""
    cell: float

    def cover(self, chosen: np.ndarray) -> int:
        """The number of cells that the chosen matches touch, in the photo where they touch fewer."""
        return min(int((turn_in_cell(self.matches[chosen, side], self.cell) == 0).sum()) for side in (0, 1))

    def thinned(self, chosen: np.ndarray, most: int) -> Matches:
        return _thinned(self.matches[chosen], self.cell, most)


def link_photos(pictures: Sequence[PreparedFrame]) -> dict[Pair, Link]:
    found = threaded_map(lambda picture: Keypoints.sift(picture.grey, picture.mask, even=True), pictures)
    keypoints = list(track(found, "Finding keypoints", len(pictures)))

    def link(pair: Pair) -> Link:
        i, j = pair
        return _link(pictures[i], pictures[j], mutual_matches(keypoints[i], keypoints[j], ratio=0.85))

    pairs = _likely_pairs(keypoints)
    return dict(zip(pairs, track(threaded_map(link, pairs), "Matching photos", len(pairs)), strict=True))


def _likely_pairs(keypoints: Sequence[Keypoints]) -> list[Pair]:
    """Each photo with the next, and with those that share most of its first keypoints."""
    pairs = list(combinations(range(len(keypoints)), 2))
    if len(keypoints) <= _PARTNERS + 2:
        return pairs
    few = [Keypoints(found.positions[:_GLANCE], found.descriptors[:_GLANCE]) for found in keypoints]
    shared = threaded_map(lambda pair: len(mutual_matches(few[pair[0]], few[pair[1]], ratio=0.8)), pairs)
    counts = np.zeros((len(keypoints),) * 2)
    counts[np.triu_indices(len(counts), 1)] = list(track(shared, "Pairing photos", len(pairs)))
    partners = np.argsort(-counts - counts.T, axis=1, kind="stable")[:, :_PARTNERS]
    return [(i, j) for i, j in pairs if j in partners[i] or i in partners[j] or j == i + 1]


def _link(first: PreparedFrame, second: PreparedFrame, sift: Matches) -> Link:
    """SIFT finds the main plane. With its slant undone, corners can be tracked, which chains more photos together."""
    cell = max(first.shape) / _CELLS
    link = _fitted(sift, cell)
    if (
        link.cover(link.fitting) < 0.75 * MIN_COVER
        or (plane := _main_plane(link.thinned(link.fitting, 2), cell)) is None
    ):
        return link
    there = track_corners(first, second, follow_flow(first, second, plane))
    back = track_corners(second, first, follow_flow(second, first, np.linalg.inv(plane)))[:, ::-1]
    return _fitted(np.concatenate([there, back, sift]), cell)


def _fitted(matches: Matches, cell: float) -> Link:
    even, fundamental = _thinned(matches, cell, 2), None
    if len(even) >= 12:
        fundamental, _ = magsac(cv2.findFundamentalMat, even, TOLERANCE, 0.999, 3000)
    if fundamental is None:
        return Link(matches, np.zeros(len(matches), bool), cell)
    return Link(matches, epipolar_distance(fundamental, *matches.swapaxes(0, 1)) < TOLERANCE, cell)


def _main_plane(matches: Matches, cell: float) -> Float[np.ndarray, "3 3"] | None:
    if len(matches) < 8:
        return None
    plane, inliers = magsac(cv2.findHomography, matches, cell / 2)
    if plane is None or inliers.sum() < 8:
        return None
    plane *= np.sign(plane[2] @ [*np.median(matches[inliers[:, 0] > 0, 0], axis=0), 1])
    return plane if np.linalg.det(plane) > 1e-9 else None


def _thinned(matches: Matches, cell: float, most: int) -> Matches:
    return matches[np.maximum(*(turn_in_cell(side, cell) for side in matches.swapaxes(0, 1))) < most]
