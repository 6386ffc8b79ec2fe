"""A box to crop a splat with."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from scipy.spatial.transform import Rotation

from covis.geometry.arrays import Points, Vector
from covis.runtime.errors import CovisError


@dataclass(frozen=True)
class Box:
    low: Vector
    high: Vector
    rotation: Float[np.ndarray, "3 3"]
    """From the scene's axes to those that the corners are given in."""

    @staticmethod
    def of(numbers: Sequence[float]) -> "Box":
        """From two opposite corners, and perhaps `rotation` as a rotation vector in degrees."""
        if len(numbers) not in (6, 9) or not np.isfinite(numbers).all():
            raise CovisError("--crop takes the six numbers of two corners, or the nine that the viewer's Crop shows")
        corners, turn = np.reshape(numbers[:6], (2, 3)), list(numbers[6:]) or [0, 0, 0]
        return Box(corners.min(0), corners.max(0), Rotation.from_rotvec(turn, degrees=True).as_matrix())

    def holds(self, points: Points) -> Bool[np.ndarray, " n"]:
        local = points @ self.rotation.T
        return ((local >= self.low) & (local <= self.high)).all(1)
