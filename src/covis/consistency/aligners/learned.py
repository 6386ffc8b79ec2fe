"""What the aligners that rest on a network share."""

from abc import abstractmethod

from torch import nn

from covis.consistency.aligners.interface import Aligned, Alignment, Encoded
from covis.consistency.features.interface import Features
from covis.consistency.observation import Observation
from covis.geometry.frame import Frame
from covis.matching.prepared import PreparedFrame
from covis.matching.two_view import find_matches, motion_of
from covis.stereo.builtin import BuiltinStereo
from covis.stereo.pairs import settled_match

type Held[Prepared] = Encoded[tuple[Prepared, PreparedFrame | None]]


class LearnedAligner[Prepared](nn.Module):
    """The networks invent geometry for any pair, so whether the view moved is measured by tracking corners."""

    def __init__(self, symmetric: bool, measure_motion: bool) -> None:
        super().__init__()
        self.symmetric, self.measure_motion = symmetric, measure_motion

    @abstractmethod
    def prepare(self, frame: Frame) -> Prepared: ...

    @abstractmethod
    def towards(self, own: Held[Prepared], other: Held[Prepared]) -> Aligned: ...

    def encode(self, observation: Observation, features: Features) -> Held[Prepared]:
        picture = BuiltinStereo().encode(observation.frame) if self.measure_motion else None
        return Encoded(observation, features, (self.prepare(observation.frame), picture))

    def align(self, first: Held[Prepared], second: Held[Prepared]) -> Alignment:
        directions = (self.towards(first, second), *([self.towards(second, first)] if self.symmetric else []))
        one, two = first.geometry[1], second.geometry[1]
        if one is None or two is None:
            return Alignment("ok", None, directions)
        matches = find_matches(one, two)
        settled = settled_match(one, two, matches)
        if settled and settled.status == "static":
            return Alignment("static", settled.motion, directions)
        return Alignment("ok", motion_of(matches), directions)
