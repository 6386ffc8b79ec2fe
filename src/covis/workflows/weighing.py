"""Weights for splatting from the consistency score, for views that do not all show the same scene."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import cv2
import numpy as np
import torch

from covis.consistency.aligners.interface import Encoded
from covis.consistency.blame import Testimony, blamed_pixels, outlier_views, slip_between
from covis.consistency.method import Method
from covis.consistency.observation import Observation
from covis.consistency.scorer import Scorer
from covis.geometry.arrays import Mask, Plane
from covis.geometry.frame import Frame
from covis.geometry.view import View
from covis.matching.keypoints import Pair, among, mutual_matches
from covis.matching.prepared import PreparedFrame
from covis.runtime.device import threaded_map, workers_for
from covis.runtime.errors import CovisError, listed
from covis.runtime.progress import track
from covis.splatting.training_data import BELIEVED
from covis.stereo.interface import PairMatches
from covis.stereo.posed_matches import nearest_views

_SIZE = 256
_WITNESSES = 5


@dataclass(frozen=True)
class Weighed:
    views: list[View]
    matches: PairMatches | None = None
    weights: list[Plane] | None = None
    dropped: list[View] = field(default_factory=list)

    def believed(self) -> list[View]:
        """With the doubted pixels masked."""
        if self.weights is None:
            return self.views
        return [
            View(replace(view.frame, keep=view.frame.content & (weights >= BELIEVED)), view.camera)
            for view, weights in zip(self.views, self.weights, strict=True)
        ]


def weigh(views: Sequence[View], device: torch.device, matches: PairMatches | None = None) -> Weighed:
    if len(views) < 3:
        raise CovisError("weighing by consistency needs at least 3 views: of two that disagree, either may be wrong")
    cameras = [view.camera for view in views]
    nearest = [nearest_views(cameras, index, _WITNESSES) for index in range(len(views))]
    pairs = {(min(i, j), max(i, j)) for i, near in enumerate(nearest) for j in near}
    testimonies = _hear(views, pairs, device, matches or {})
    blamed = [blamed_pixels(found) for found in testimonies]
    gaps = np.linalg.norm(
        [c.position - cameras[near[0]].position for c, near in zip(cameras, nearest, strict=True)], axis=1
    )
    outliers = outlier_views(testimonies, blamed, gaps)
    if outliers:
        names = listed([views[index].frame.name for index in outliers])
        logging.getLogger("covis").warning(f"Dropping {names}: the other views disagree.")
    kept = [index for index in range(len(views)) if index not in outliers]
    return Weighed(
        [views[index] for index in kept],
        matches and among(matches, kept),
        [_weights(blamed[index], views[index].frame) for index in kept],
        [views[index] for index in outliers],
    )


def _weights(blamed: Mask | None, frame: Frame) -> Plane:
    if blamed is None or not blamed.any():
        return np.ones((frame.height, frame.width), np.float32)
    return 1 - cv2.resize(cv2.blur(blamed.astype(np.float32), (3, 3)), (frame.width, frame.height)).clip(0, 1)


def _hear(views: Sequence[View], pairs: set[Pair], device: torch.device, matches: PairMatches) -> list[list[Testimony]]:
    """Under the `rigid` preset and the given cameras."""
    scorer, workers = Scorer(Method("rigid"), _SIZE).to(device), workers_for(device)
    encoding = threaded_map(
        lambda view: scorer.encode(scorer.fit(Observation(view.frame, view.camera))), views, workers
    )
    encoded: list[Encoded[PreparedFrame]] = list(track(encoding, "Encoding views", len(views)))

    def compare(pair: Pair) -> list[Testimony]:
        both = [encoded[index] for index in pair]
        cameras = [one.observation.camera for one in both if one.observation.camera]
        if pair in matches:
            scales = [
                (own.fx / views[i].camera.fx, own.fy / views[i].camera.fy) for i, own in zip(pair, cameras, strict=True)
            ]
            slip = slip_between(matches[pair] * scales, cameras)
        else:
            slip = slip_between(mutual_matches(both[0].geometry.sift, both[1].geometry.sift, ratio=0.8), cameras)
        return [Testimony(errors, slip) for errors in scorer.maps(scorer.compare(*both)) or (None, None)]

    testimonies: list[list[Testimony]] = [[] for _ in views]
    compared = track(threaded_map(compare, sorted(pairs), workers), "Comparing views", len(pairs))
    for pair, found in zip(sorted(pairs), compared, strict=True):
        for index, testimony in zip(pair, found, strict=True):
            testimonies[index].append(testimony)
    return testimonies
