"""The ways to match two photos, behind one interface."""

from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np
import torch
from scipy.spatial import KDTree

from covis.geometry.frame import Frame
from covis.matching.keypoints import Keypoints, Matches, grey_of, mutual_matches, mutual_matches_by_ratio, turn_in_cell
from covis.networks.aliked import Aliked
from covis.networks.lightglue import load_lightglue
from covis.runtime.device import workers_for

MATCHING_SIDE = 800
"""Photos are matched within this long side."""
_REACH, _COMPANY = 0.05, 3  # A true match has this many others within this many long sides of it, in both photos.


class Matcher[Description](Protocol):
    """Matches are in the frames' pixels, and a point of a photo has exactly the same position in all its matches."""

    @property
    def name(self) -> str: ...

    @property
    def workers(self) -> int:
        """How many photos it is worth describing at once."""

    def describe(self, frame: Frame) -> Description:
        """All the work that depends on one photo alone."""

    def glance(self, first: Description, second: Description) -> Matches:
        """The matches that cost little enough to try on most pairs."""

    def match(self, first: Description, second: Description) -> Matches:
        """All that it can find."""


class SiftMatcher:
    """RootSIFT, with mutual nearest neighbours. It needs no weights, and does not mind a photo on its side."""

    name, workers = "SIFT", 8
    _GLANCED = 1000

    def describe(self, frame: Frame) -> Keypoints:
        grey = cv2.normalize(grey_of(frame), None, 0, 255, cv2.NORM_MINMAX)
        return Keypoints.sift(grey, frame.content, even=True)

    def glance(self, first: Keypoints, second: Keypoints) -> Matches:
        return mutual_matches(first.first(self._GLANCED), second.first(self._GLANCED), ratio=0.8, rounded=True)

    def match(self, first: Keypoints, second: Keypoints) -> Matches:
        return _distinct_or_accompanied(first, second, sure=0.75, possible=0.9)


@dataclass(frozen=True)
class Described:
    keypoints: Keypoints
    """The best first, with the regions of the photo taking turns."""
    size: tuple[int, int]


class LearnedMatcher:
    """ALIKED and LightGlue, which bridge changes of viewpoint that SIFT cannot. Making one loads their weights."""

    name, workers = "LightGlue", 4  # ALIKED holds about 250 MB for a photo.
    _KEYPOINTS, _GLUED = 4096, 1536  # LightGlue's time grows with the square of its share.
    _LEAST_SCORE = 0.05
    _LEAST_SIDE = 640  # Smaller photos are enlarged: they give too few keypoints.

    def __init__(self, device: torch.device) -> None:
        # Pairs are matched on several threads, which not every device bears.
        self._device = device = device if workers_for(device) else torch.device("cpu")
        self._aliked, self._lightglue = Aliked(device), load_lightglue(device)

    @torch.no_grad()
    def describe(self, frame: Frame) -> Described:
        size = frame.width, frame.height
        shown = frame.scaled(max(self._LEAST_SIDE / max(size), 1))
        features = self._aliked.features(shown.image.to(self._device))
        peaks, scores = features.keypoints(self._LEAST_SCORE)
        positions = (peaks.cpu().numpy() + 0.5) * np.divide(size, (shown.width, shown.height))
        best = np.argsort(-scores.cpu().numpy(), kind="stable")[: 2 * self._KEYPOINTS]
        best = best[frame.content[tuple(positions[best, ::-1].astype(int).T)]]
        best = best[np.argsort(turn_in_cell(positions[best], max(size) / 8), kind="stable")[: self._KEYPOINTS]]
        descriptors = self._aliked.describe(features, peaks[best]).cpu().numpy()
        return Described(Keypoints(positions[best], descriptors), size)

    def glance(self, first: Described, second: Described) -> Matches:
        return _distinct_or_accompanied(first.keypoints, second.keypoints, sure=0.75, possible=0.95)

    @torch.no_grad()
    def match(self, first: Described, second: Described) -> Matches:
        def batch(found: Described) -> dict[str, torch.Tensor]:
            few = found.keypoints.first(self._GLUED)
            parts = {"keypoints": few.positions, "descriptors": few.descriptors, "image_size": found.size}
            return {
                name: torch.tensor(part, dtype=torch.float32)[None].to(self._device) for name, part in parts.items()
            }

        if not (len(first.keypoints.positions) and len(second.keypoints.positions)):
            return np.empty((0, 2, 2))
        here, there = self._lightglue({"image0": batch(first), "image1": batch(second)})["matches"][0].cpu().numpy().T
        return np.stack([first.keypoints.positions[here], second.keypoints.positions[there]], axis=1)


def _distinct_or_accompanied(first: Keypoints, second: Keypoints, sure: float, possible: float) -> Matches:
    """The matches within the ratio `sure` of their runner-up, and those within `possible` that others move with."""
    both = mutual_matches_by_ratio(first, second, [sure, possible], rounded=True)
    distinct, matches = (np.unique(found, axis=0) for found in both)
    if len(matches) <= _COMPANY:
        return distinct
    places = matches.reshape(-1, 4)
    gaps = KDTree(places).query(places, k=[_COMPANY + 1])[0][:, 0]
    return np.concatenate([distinct, matches[gaps < _REACH * np.ptp(first.positions, axis=0).max() * np.sqrt(2)]])
