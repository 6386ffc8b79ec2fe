"""The candidate matches between two photos with unknown cameras.

They are judged by how much of the frame they cover, not by their number: on a rug or a tiled wall, hundreds of
matches agree on the wrong repeat of the pattern.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Bool

from covis.geometry.epipolar import epipolar_distance
from covis.matching.keypoints import Matches, turn_in_cell
from covis.matching.two_view import MIN_MATCHES, magsac

TOLERANCE = 1.5
"""How far a true match may lie from its epipolar line, in pixels."""
CELLS = 32
"""Along the long side of a photo's content."""
CHANCE = 8
"""Cells that wrong matches cover by luck: so many fit some geometry or other."""
_BEYOND_LUCK, _LEAST_FITTING = 45, 0.22


@dataclass(frozen=True, eq=False)
class Link:
    matches: Matches
    cell: float
    """The side of a cell, in pixels."""

    @cached_property
    def fitting(self) -> Bool[np.ndarray, " n"]:
        """The matches that fit the best rigid geometry of this pair alone."""
        even, fundamental = self.thinned(2), None
        if len(even) >= MIN_MATCHES:
            fundamental, _ = magsac(cv2.findFundamentalMat, even, TOLERANCE, 0.999, 3000)
        if fundamental is None:
            return np.zeros(len(self.matches), bool)
        return epipolar_distance(fundamental, *self.matches.swapaxes(0, 1)) < TOLERANCE

    @cached_property
    def strength(self) -> int:
        """The cover of the fitting matches."""
        return self.cover(self.fitting)

    @property
    def is_credible(self) -> bool:
        """Among enough wrong matches, a few dozen fit some geometry."""
        return self.strength >= CHANCE and (self.strength >= _BEYOND_LUCK or self.fitting.mean() >= _LEAST_FITTING)

    def cover(self, chosen: Bool[np.ndarray, " n"]) -> int:
        """The number of cells that the chosen matches touch, in the photo where they touch fewer."""
        return min(int((turn_in_cell(self.matches[chosen, side], self.cell) == 0).sum()) for side in (0, 1))

    def thinned(self, most: int, chosen: Bool[np.ndarray, " n"] | None = None) -> Matches:
        """The first `most` in each cell, of all the matches or of the chosen ones."""
        matches = self.matches if chosen is None else self.matches[chosen]
        return matches[np.maximum(*(turn_in_cell(side, self.cell) for side in matches.swapaxes(0, 1))) < most]
