"""The stereo that the options name, and the strong matcher that goes with it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from covis.geometry.frame import Frame
from covis.matching.keypoints import Matches
from covis.matching.matchers import LearnedMatcher, Matcher
from covis.networks.mast3r import Mast3r
from covis.runtime.errors import CovisError
from covis.runtime.files import PathName
from covis.stereo.builtin import BuiltinStereo
from covis.stereo.interface import Stereo
from covis.stereo.mast3r import Mast3rStereo, Mast3rView
from covis.workflows.command import say


@dataclass(frozen=True)
class _Mast3rMatcher:
    stereo: Mast3rStereo
    name: str = "MASt3R"
    workers: int = 1

    def describe(self, frame: Frame) -> Mast3rView:
        return self.stereo.encode(frame)

    def glance(self, first: Mast3rView, second: Mast3rView) -> Matches:
        return np.empty((0, 2, 2))

    def match(self, first: Mast3rView, second: Mast3rView) -> Matches:
        return self.stereo.matches(first, second)


def make_stereo(name: str | Stereo, weights: PathName | None, device: torch.device) -> Stereo:
    if name == "mast3r":
        network = Mast3r.pretrained("mast3r", Path(weights) if weights else None, descriptors=True)
        return Mast3rStereo(network.to(device))
    if weights or (isinstance(name, str) and name != "builtin"):
        raise CovisError("the stereo is builtin or mast3r, and only mast3r takes --stereo-weights")
    return BuiltinStereo() if isinstance(name, str) else name


def strong_matcher(stereo: Stereo, device: torch.device) -> Matcher | None:
    """MASt3R if it is the stereo, and otherwise LightGlue. If that has no weights, this says so and returns None."""
    if isinstance(stereo, Mast3rStereo):
        return _Mast3rMatcher(stereo)
    try:
        return LearnedMatcher(device)
    except CovisError as error:
        say([f"Going on with SIFT alone, which places fewer photos: {error}."])
        return None
