"""Weights for splatting from the consistency score and a draft splat, for views that do not all show the same scene."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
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
from covis.geometry.gaussians import Gaussians
from covis.geometry.sampling import sample
from covis.geometry.view import View
from covis.matching.keypoints import Pair, among, mutual_matches
from covis.matching.prepared import PreparedFrame
from covis.runtime.device import threaded_map, workers_for
from covis.runtime.errors import CovisError, listed
from covis.runtime.progress import track
from covis.splatting.judging import Field, Judgement, draft_recipe, straightened
from covis.splatting.training import train
from covis.splatting.training_data import BELIEVED, TrainingData
from covis.stereo.builtin import BuiltinStereo
from covis.stereo.interface import DepthMap, PairMatches, Stereo, posed_depths
from covis.stereo.posed_matches import nearest_views
from covis.workflows.command import say

_SIZE = 256
_WITNESSES = 5
_STRAIGHTER = 0.8  # Of a view's mismatch. A sound view's field follows the draft's errors, and removes less.
_STRAIGHTENED = 0.6  # The weight of such a view, which is still a little out of place.
_FEWEST_FIRM = 3  # Two views alone confirm too little.
_TIMES_USUAL = 3  # Outliers match less well even when straight, because the draft has not learned from them.


@dataclass(frozen=True)
class Weighed:
    views: list[View]
    matches: PairMatches | None = None
    weights: list[Plane] | None = None
    dropped: list[View] = field(default_factory=list)
    straightened: Collection[int] = ()
    """Indices in `views`."""

    def depths(self, stereo: Stereo) -> list[DepthMap]:
        """A straightened view is still a little out of place, so the others' depths are found without it."""
        views = self.believed()
        depths = posed_depths(stereo, views, self.matches)
        firm = [index for index in range(len(views)) if index not in self.straightened]
        if _FEWEST_FIRM <= len(firm) < len(views):
            with suppress(CovisError):  # They may overlap only by way of the others.
                alone = posed_depths(stereo, [views[i] for i in firm], self.matches and among(self.matches, firm))
                for index, found in zip(firm, alone, strict=True):
                    if np.isfinite(found.depth).any():
                        depths[index] = replace(found, seen_by={firm[i]: seen for i, seen in found.seen_by.items()})
        return depths

    def believed(self) -> list[View]:
        """With the doubted pixels masked."""
        if self.weights is None:
            return self.views
        return [
            View(replace(view.frame, keep=view.frame.content & (weights >= BELIEVED)), view.camera)
            for view, weights in zip(self.views, self.weights, strict=True)
        ]


def weigh(
    views: Sequence[View], device: torch.device, matches: PairMatches | None = None, stereo: Stereo | None = None
) -> Weighed:
    """The views judge each other, and a draft is trained on what they agree on. Each is then held against the draft."""
    if len(views) < 3:
        raise CovisError("weighing by consistency needs at least 3 views: of two that disagree, either may be wrong")
    doubts, outliers = _by_each_other(views, device, matches or {})
    agreeing = [index for index in range(len(views)) if index not in outliers]
    draft = _draft(views, doubts, agreeing, matches, stereo or BuiltinStereo())
    judgements = [Judgement.of(view.within(_SIZE), draft) for view in views]
    usual = np.median([judgements[index].mismatch() for index in agreeing])

    kept, weights, fields = dict[int, View](), [], dict[int, Field]()
    for index, (view, judged) in enumerate(track(zip(views, judgements, strict=True), "Judging views", len(views))):
        straight, belief = judged.warped(field := judged.deformation()), np.ones(1, np.float32)
        if deformed := straight.mismatch() < _STRAIGHTER * judged.mismatch():
            frame, held = straightened(view.frame, field)
            view, judged, belief = View(frame, view.camera), straight, held * np.float32(_STRAIGHTENED)
        blamed = judged.blamed(cv2.resize(doubts[index], judged.covered.shape[::-1]) < BELIEVED)
        if index in outliers and not (deformed and judged.mismatch() < _TIMES_USUAL * usual):
            continue
        # Where the draft is empty, the other views' word stands.
        empty = cv2.resize((~judged.covered).astype(np.float32), (view.frame.width, view.frame.height))
        weights.append(_weights(blamed, view.frame) * (1 - empty * (1 - doubts[index])) * belief)
        kept[index] = view
        fields |= {index: field} if deformed else {}

    dropped = [view for index, view in enumerate(views) if index not in kept]
    for verb, some in ("Straightening", [views[index] for index in fields]), ("Dropping", dropped):
        if some:
            say([f"{verb} {listed([view.frame.name for view in some])}: the other views disagree."])
    matches = matches and among(_moved(matches, views, fields), list(kept))
    return Weighed(
        list(kept.values()), matches, weights, dropped, [place for place, index in enumerate(kept) if index in fields]
    )


def _by_each_other(views: Sequence[View], device: torch.device, matches: PairMatches) -> tuple[list[Plane], list[int]]:
    """Each view's weights, and the indices of the outliers."""
    cameras = [view.camera for view in views]
    nearest = [nearest_views(cameras, index, _WITNESSES) for index in range(len(views))]
    pairs = {(min(i, j), max(i, j)) for i, near in enumerate(nearest) for j in near}
    testimonies = _hear(views, pairs, device, matches)
    blamed = [blamed_pixels(found) for found in testimonies]
    gaps = np.linalg.norm(
        [c.position - cameras[near[0]].position for c, near in zip(cameras, nearest, strict=True)], axis=1
    )
    weights = [_weights(mask, view.frame) for mask, view in zip(blamed, views, strict=True)]
    return weights, outlier_views(testimonies, blamed, gaps)


def _draft(
    views: Sequence[View], weights: Sequence[Plane], chosen: list[int], matches: PairMatches | None, stereo: Stereo
) -> Gaussians:
    believed = [view.within(_SIZE) for view in Weighed(list(views), None, list(weights)).believed()]
    scales = np.array([_size(small) / _size(view) for small, view in zip(believed, views, strict=True)])
    matches = matches and among({pair: found * scales[list(pair)] for pair, found in matches.items()}, chosen)
    some = [believed[index] for index in chosen]
    data = TrainingData(some, posed_depths(stereo, some, matches))
    return train(data, draft_recipe(data), task="Training a draft")


def _moved(matches: PairMatches, views: Sequence[View], fields: Mapping[int, Field]) -> PairMatches:
    """To their places in the straightened views."""

    def straight(pixels: np.ndarray, index: int) -> np.ndarray:
        if index not in fields or not len(pixels):
            return pixels
        field, size = fields[index], _size(views[index])
        return pixels - size * sample(field, pixels[None] / size * field.shape[1::-1])[0]

    return {pair: np.stack(list(map(straight, found.swapaxes(0, 1), pair)), 1) for pair, found in matches.items()}


def _size(view: View) -> np.ndarray:
    return np.array([view.frame.width, view.frame.height])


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
