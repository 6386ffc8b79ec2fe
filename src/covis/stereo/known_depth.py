"""The warp between two views whose cameras and depths are both known."""

import numpy as np

from covis.geometry.arrays import Mask, Plane
from covis.geometry.camera import Camera, inside, pixel_centres
from covis.geometry.sampling import distance, sample
from covis.stereo.interface import STATIC_MOTION, Match, Warp

Surface = tuple[Camera, Plane, Mask]
"""A camera, its z for each pixel (zero or NaN where unknown), and which pixels are content."""
_HIDDEN = 0.97


def match_known(first: Surface, second: Surface) -> Match:
    warps = _warp(first, second), _warp(second, first)
    if not all(warp.covisible.any() for warp in warps):
        return Match("unmatched")
    moves = [distance(warp.positions, pixel_centres(*warp.valid.shape))[warp.covisible] for warp in warps]
    motion = float(np.median(np.concatenate(moves)))
    return Match("static" if motion < STATIC_MOTION else "ok", warps, motion)


def _warp(own: Surface, other: Surface) -> Warp:
    (camera, depth, content), (other_camera, other_depth, _) = own, other
    known = np.isfinite(depth) & (depth > 0)
    positions, z = other_camera.project(camera.unproject(pixel_centres(*depth.shape), np.where(known, depth, 1)))
    in_front = sample(other_depth, positions, nearest=True)
    valid = known & content & inside(positions, *other_depth.shape)
    occluded = (in_front > 0) & (in_front < _HIDDEN * z)
    return Warp(positions.astype(np.float32), valid, occluded, (valid & ~occluded).astype(np.float32))
