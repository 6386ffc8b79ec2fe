"""All that training may know: the training views, and what stereo found in them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Int

from covis.geometry.arrays import Mask, Plane, Points
from covis.geometry.camera import Camera, pixel_centres
from covis.geometry.capture import Capture, describe_capture
from covis.geometry.view import View
from covis.networks.depth import DepthModel
from covis.runtime.errors import CovisError
from covis.stereo.interface import DepthMap

BELIEVED = 0.5
"""Pixels with less weight are kept from the stereo and the starting cloud."""
_CLEANING = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class TrainingData:
    views: Sequence[View]
    depths: Sequence[DepthMap]
    depth_model: DepthModel | None = None
    clean_maps: bool = True
    weights: Sequence[Plane] | None = None
    """How far each pixel of each view is believed, from 0 to 1."""

    def __post_init__(self) -> None:
        if not len(self.depth_sample):
            raise CovisError("no surface was found that two views agree on: check the cameras, and that nothing moved")

    @property
    def unconfirmed(self) -> list[str]:
        """The names of the views in which stereo found no depth."""
        pairs = zip(self.views, self.depths, strict=True)
        return [view.frame.name for view, found in pairs if np.isnan(found.depth).all()]

    def has_depth_prior(self, view: View) -> bool:
        """Whether its depth was given, or a model estimates it."""
        return view.frame.depth is not None or self.depth_model is not None

    @property
    def cameras(self) -> list[Camera]:
        return [view.camera for view in self.views]

    @cached_property
    def covisibility(self) -> list[Int[np.ndarray, "height width"]]:
        """CoMapGS's maps: how many other views hold a match for each pixel."""
        return [
            np.stack([_cleaned(mask) if self.clean_maps else mask for mask in found.seen_by.values()]).sum(0, np.int16)
            for found in self.depths
        ]

    @cached_property
    def covisibility_shares(self) -> list[Plane]:
        """The same, as shares of the views that the stereo asked: all the others, or among many the nearest."""
        return [counts / np.float32(len(d.seen_by)) for counts, d in zip(self.covisibility, self.depths, strict=True)]

    @cached_property
    def scene_score(self) -> float:
        return float(np.mean([shares.mean(dtype=float) for shares in self.covisibility_shares]))

    @cached_property
    def beliefs(self) -> list[Plane | None]:
        """For each view, `weights` with zeros on what the user's mask ignores. None where all of it is believed."""
        beliefs = []
        for index, view in enumerate(self.views):
            weights = np.ones(1) if self.weights is None else self.weights[index]
            belief = np.asarray(weights * (1 if view.frame.keep is None else view.frame.keep), np.float32)
            beliefs.append(belief if belief.min() < 1 else None)
        return beliefs

    @cached_property
    def clouds(self) -> list[tuple[Points, Points]]:
        """For each view, the points and colours of every second measured pixel, across and down."""
        clouds = []
        for view, found in zip(self.views, self.depths, strict=True):
            chosen = np.isfinite(depth := found.depth[::2, ::2])
            points = view.camera.unproject(pixel_centres(*found.depth.shape)[::2, ::2][chosen], depth[chosen])
            clouds.append((points, view.frame.array()[::2, ::2][chosen]))
        return clouds

    @cached_property
    def capture(self) -> Capture:
        return describe_capture(self.cameras, np.concatenate([points[::16] for points, _ in self.clouds]))

    @cached_property
    def depth_sample(self) -> np.ndarray:
        depths = np.concatenate([found.depth[::4, ::4].ravel() for found in self.depths])
        return depths[np.isfinite(depths)]

    @cached_property
    def median_depth(self) -> float:
        return float(np.median(self.depth_sample))

    @cached_property
    def pixel_size(self) -> float:
        """The footprint of one pixel at the median depth, in world units."""
        return self.median_depth / float(np.mean([camera.fx for camera in self.cameras]))

    @cached_property
    def extent(self) -> float:
        """3DGS's scene size: 1.1 times the farthest camera's distance from the cameras' mean."""
        positions = np.array([camera.position for camera in self.cameras])
        return 1.1 * float(np.linalg.norm(positions - positions.mean(0), axis=1).max())

    @cached_property
    def all_round(self) -> bool:
        """Whether the cameras surround the scene, rather than all facing one way."""
        return bool(np.linalg.norm(np.mean([camera.rotation[2] for camera in self.cameras], axis=0)) < 0.8)


def _cleaned(mask: Mask) -> np.ndarray:
    return cv2.morphologyEx(
        cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, _CLEANING), cv2.MORPH_OPEN, _CLEANING
    )
