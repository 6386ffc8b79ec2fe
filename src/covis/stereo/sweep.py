"""The dense sweep of x′ ∼ H·x + ρ·e′ over ρ, against one view or several."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from covis.geometry.arrays import Plane
from covis.geometry.epipolar import PlaneParallax
from covis.matching.texture import WINDOW, Texture
from covis.runtime.lanes import WIDTH
from covis.stereo.aggregation import aggregate
from covis.stereo.costs import add_costs, store_costs

_SECOND_VIEW_SHARE = 0.12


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
