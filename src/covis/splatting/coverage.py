"""How far the photos vouch for each part of a splat. It needs only what a run folder stores."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from covis.geometry.arrays import Mask, Plane, Points
from covis.geometry.camera import Camera, inside, pixel_centres
from covis.geometry.gaussians import Gaussians
from covis.splatting.raster.render import render

SupportMap = UInt8[np.ndarray, "height width"]
_HIDDEN = 1.2  # A point this many times as far as the surface before it is hidden. Depth is unsure in plain regions.
_NEIGHBOURS = 8  # The photos in which a surface is looked for.
_EDGE = np.ones((3, 3), np.uint8)


class Support(IntEnum):
    GUESSED = 0
    ONE_PHOTO = 1
    OVERLAP = 2
    """In two photos or more, but the stereo found no depth that they agree on."""
    CONFIRMED = 3


LEGEND = {
    Support.CONFIRMED: ("Depth confirmed", (253, 231, 37)),
    Support.OVERLAP: ("In several photos, depth unconfirmed", (33, 160, 145)),
    Support.ONE_PHOTO: ("In one photo", (110, 50, 160)),
    Support.GUESSED: ("In no photo: guessed", (128, 128, 128)),
}
"""The words and the colours of every page."""


@dataclass(frozen=True)
class Sight:
    """What one camera sees of a splat."""

    camera: Camera
    depth: Plane
    """Infinite where there is nothing."""

    @staticmethod
    def of(gaussians: Gaussians, camera: Camera, side: int) -> "Sight":
        factor = side / max(camera.width, camera.height)
        small = camera.resized(max(round(factor * camera.width), 1), max(round(factor * camera.height), 1))
        drawn = render(gaussians, small, sh_degree=0)
        return Sight(small, (drawn.depth / drawn.alpha).where(drawn.alpha >= 0.5, np.inf).numpy())

    def find(self, points: Points) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray], Float[np.ndarray, " seen"]]:
        """The indices of the points in sight, their rows and columns, and how far they are from the surface."""
        pixels, depths = self.camera.project(points)
        (framed,) = inside(pixels, *self.depth.shape).nonzero()
        x, y = pixels[framed].astype(int).T
        shown = depths[framed] < _HIDDEN * cv2.dilate(self.depth, _EDGE)[y, x]
        seen, place = framed[shown], (y[shown], x[shown])
        return seen, place, np.abs(depths[seen] / self.depth[place] - 1)


@dataclass(frozen=True)
class Coverage:
    sights: list[Sight]
    maps: list[SupportMap]
    """For each training view, at the size of its sight."""

    @staticmethod
    def of(gaussians: Gaussians, cameras: Sequence[Camera], confirmed: Sequence[Mask], side: int) -> "Coverage":
        """`confirmed` is where the stereo matched each view to another. The maps have a long side of `side`."""
        sights, maps = [Sight.of(gaussians, camera, side) for camera in cameras], []
        forwards = np.array([camera.rotation[2] for camera in cameras])
        for index, (sight, mask) in enumerate(zip(sights, confirmed, strict=True)):
            share = cv2.resize(mask.astype(np.float32), sight.depth.shape[::-1], interpolation=cv2.INTER_AREA)
            support = np.where(share >= 0.5, Support.CONFIRMED, Support.ONE_PHOTO).astype(np.uint8)
            others = [other for other in np.argsort(-forwards @ forwards[index]) if other != index]
            for other in others[:_NEIGHBOURS]:
                rows, columns = ((support == Support.ONE_PHOTO) & np.isfinite(sight.depth)).nonzero()
                points = sight.camera.unproject(
                    pixel_centres(*support.shape)[rows, columns], sight.depth[rows, columns]
                )
                seen = sights[other].find(points)[0]
                support[rows[seen], columns[seen]] = Support.OVERLAP
            maps.append(support)
        return Coverage(sights, maps)

    def at(self, points: Points) -> UInt8[np.ndarray, " n"]:
        """Each point takes its support from the view in which it lies closest to the surface."""
        support, best = np.full(len(points), Support.GUESSED, np.uint8), np.full(len(points), np.inf)
        for sight, levels in zip(self.sights, self.maps, strict=True):
            seen, place, misfit = sight.find(points)
            closer = misfit < best[seen]
            best[seen[closer]], support[seen[closer]] = misfit[closer], levels[place][closer]
        return support
