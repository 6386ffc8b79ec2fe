"""SED and TSED (Yu et al. 2023): how far SIFT matches lie from the epipolar lines of known cameras."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

import cv2
import numpy as np
import torch
from jaxtyping import Float, Int

from covis.consistency.pairing import Pairing
from covis.evaluation.colmap_sift import Descriptors, colmap_sift
from covis.geometry.epipolar import PlaneParallax, epipolar_distance
from covis.geometry.frame import to_bytes
from covis.geometry.view import View
from covis.runtime.device import threaded_map

VERSION = 1
"""It rises whenever the numbers change."""
SIZE = 256
"""The short side at which distances are measured."""
_MAX_ERROR = 2.0
_MIN_MATCHES = 15  # TSED asks for 10, but COLMAP has by then discarded the matches of any pair with fewer than 15.
_MAX_ANGLE, _RATIO = 0.7, 0.8
_LENGTH = 512  # Of COLMAP's descriptors.


@dataclass(frozen=True, eq=False)
class _Described:
    view: View
    positions: Float[np.ndarray, "keypoints 2"]
    descriptors: Descriptors


@dataclass(frozen=True)
class Epipolar:
    sed: float | None
    """The mean, over the pairs with enough matches, of their median distance in pixels."""
    tsed: float | None
    """The share of all pairs that have enough matches and a median under 2 px."""
    pairs: int
    """Without those whose cameras stand at one place, and so have no epipolar lines."""
    unmatched: int

    @staticmethod
    def of(medians: Sequence[float]) -> "Epipolar":
        matched = [median for median in medians if np.isfinite(median)]
        consistent = [median < _MAX_ERROR for median in medians]
        return Epipolar(
            fmean(matched) if matched else None,
            fmean(consistent) if medians else None,
            len(medians),
            len(medians) - len(matched),
        )


def median_distances(views: Iterable[View], pairing: Pairing) -> Iterator[float]:
    """For each pair whose cameras stand apart. Infinite where there are too few matches."""
    for (_, first), (_, second) in pairing(threaded_map(_describe, views)):
        geometry = PlaneParallax.between(first.view.camera, second.view.camera)
        if geometry.epipole.any():
            here, there = match_descriptors(first.descriptors, second.descriptors).T
            distances = epipolar_distance(geometry.fundamental, first.positions[here], second.positions[there])
            yield float(np.median(distances)) if len(distances) >= _MIN_MATCHES else np.inf


def _describe(view: View) -> _Described:
    return _Described(view, *colmap_sift(cv2.cvtColor(to_bytes(view.frame.image), cv2.COLOR_RGB2GRAY)))


def match_descriptors(first: Descriptors, second: Descriptors) -> Int[np.ndarray, "matches 2"]:
    """COLMAP's exhaustive matching, as one matrix product: mutual, and clear of the runner-up in both directions."""
    if min(len(first), len(second)) < 2:
        return np.empty((0, 2), int)
    cosines = torch.tensor(first).float() @ torch.tensor(second).float().T / _LENGTH**2
    forward, backward = _nearest(cosines), _nearest(cosines.T)
    rows = np.flatnonzero((forward >= 0) & (backward[forward] == np.arange(len(forward))))
    return np.column_stack([rows, forward[rows]])


def _nearest(cosines: Float[torch.Tensor, "own other"]) -> Int[np.ndarray, " own"]:
    """−1 where there is no clear match."""
    best, indices = cosines.topk(2, dim=1)
    nearest, next_nearest = best.clamp(max=1).acos().T
    return torch.where((nearest <= _MAX_ANGLE) & (nearest < _RATIO * next_nearest), indices[:, 0], -1).numpy()
