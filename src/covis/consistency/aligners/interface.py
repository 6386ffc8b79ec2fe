"""What every aligner provides."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from jaxtyping import Bool, Float
from torch import Tensor

from covis.consistency.features.interface import Features
from covis.consistency.filters import Planes
from covis.consistency.observation import Observation
from covis.stereo.interface import Status


@dataclass(frozen=True)
class Encoded[Geometry]:
    """The work done once for a frame."""

    observation: Observation
    features: Features
    geometry: Geometry


@dataclass(frozen=True)
class Aligned:
    """Both frames' features in the image plane of one."""

    own: tuple[Planes, ...]
    other: tuple[Planes, ...]
    mask: Bool[Tensor, "height width"]
    """Where both have something to compare."""
    overlap: float
    epipole: Float[np.ndarray, "3"] | None = None
    """If the alignment was free to choose along the lines through it."""
    places: Float[Tensor, "height width 2"] | None = None
    """Where each pixel lies in the other frame, in shares of its width and height, if the alignment is a warp."""


@dataclass(frozen=True)
class Alignment:
    status: Status
    motion: float | None
    directions: tuple[Aligned, ...]
    """In the first frame's plane, then perhaps in the second's. Empty if unmatched."""
    parallax: float | None = None
    displacement: float | None = None
    """Of the faster parts of the view. Both are in pixels, if the aligner measures them."""


class Aligner[Geometry](Protocol):
    def encode(self, observation: Observation, features: Features) -> Encoded[Geometry]: ...

    def align(self, first: Encoded[Geometry], second: Encoded[Geometry]) -> Alignment: ...
