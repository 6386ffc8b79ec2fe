"""The dense sweep of x′ ∼ H·x + ρ·e′ over ρ, against one view or several."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float

from covis.geometry.epipolar import PlaneParallax
from covis.runtime.lanes import WIDTH
from covis.stereo.aggregation import aggregate
from covis.stereo.costs import WINDOW, Plane, Quads, add_costs, store_costs

_SECOND_VIEW_SHARE = 0.12
_CONTRAST = 0.2
_FAINT = 0.01**2


@dataclass(frozen=True, eq=False)
class Texture:
    """An image in the forms that the sweep reads."""

    grey: Plane
    """With zero mean and a fixed contrast, so that exposure does not matter."""
    mean: Plane
    variance: Plane
    bilinear: Quads
    colours: Quads

    @property
    def strength(self) -> Plane:
        """From 0 where the image is flat to 1 where it has texture to match."""
        return self.variance / (self.variance + np.float32(_FAINT))

    @staticmethod
    def of(image: Float[np.ndarray, "height width 3"]) -> "Texture":
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        grey = (grey - grey.mean()) * np.float32(_CONTRAST / max(grey.std(), 0.02))
        mean, square = (cv2.blur(x, (WINDOW, WINDOW), borderType=cv2.BORDER_REPLICATE) for x in (grey, grey * grey))
        padded = np.pad(grey, (0, 1), mode="edge")
        by_x, by_y = np.diff(padded, axis=1), np.diff(padded, axis=0)
        bilinear = cv2.merge([grey, by_x[:-1], by_y[:, :-1], np.diff(by_x, axis=0)])
        return Texture(
            grey, mean, np.maximum(square - mean * mean, 0), bilinear, cv2.cvtColor(image, cv2.COLOR_RGB2RGBA)
        )


@dataclass(frozen=True)
class SweepSettings:
    paths: int
    step_penalty: float
    jump_penalty: float
    colour_weight: float = 0.0


def sweep(
    reference: Texture,
    others: Sequence[tuple[Texture, PlaneParallax]],
    start: Plane | float,
    step: float,
    planes: int,
    settings: SweepSettings,
) -> tuple[Plane, Plane]:
    """The best ρ among start + k·step, for at least `planes` values of k, and its cost from 0 to 1.

    A pixel's cost mixes its two best views, so that it may be hidden in the rest.
    """
    shape = reference.grey.shape
    base = np.array(np.broadcast_to(start, shape), np.float32, order="C")
    volume = np.empty((*shape, -(-planes // WIDTH) * WIDTH), np.float32)
    best = np.empty((*shape, 2, WIDTH), np.float32)
    own = (
        np.pad(reference.grey, ((0, 0), (WINDOW // 2,) * 2), mode="edge"),
        reference.mean,
        reference.variance,
        reference.colours,
    )
    for plane in range(0, volume.shape[2], WIDTH):
        for index, (other, geometry) in enumerate(others):
            mapping = np.column_stack([geometry.homography, geometry.epipole]).astype(np.float32, order="C")
            add_costs(
                *own,
                other.bilinear,
                other.colours,
                mapping,
                base,
                plane,
                float(step),
                settings.colour_weight,
                index == 0,
                best,
            )
        store_costs(best, _SECOND_VIEW_SHARE if len(others) > 1 else 0.0, plane, volume)
    penalties = settings.step_penalty, settings.jump_penalty
    chosen, cost = aggregate(volume, reference.grey, settings.paths, *penalties, np.empty_like(volume))
    return base + cv2.medianBlur(chosen, 3) * np.float32(step), cost
