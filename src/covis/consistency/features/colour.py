"""The pixels themselves, for the distances that compare colours."""

from torch import nn

from covis.consistency.features.interface import Features
from covis.geometry.frame import Frame


class Colour(nn.Module):
    def __init__(self, signed: bool) -> None:
        """`signed` gives values in [−1, 1], not [0, 1]."""
        super().__init__()
        self.signed = signed

    def forward(self, frame: Frame) -> Features:
        return Features((2 * frame.image - 1 if self.signed else frame.image,))
