"""Whether two groups of photos can be of one solid scene.

The two sides of a symmetric object match well, and then one group's points hang where the other sees empty space. That
is evidence which no match contributed.
"""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from covis.geometry.camera import inside
from covis.geometry.frame import Frame
from covis.sfm.cameras import Cameras
from covis.sfm.tracks import Tracks

_LEAST_PARALLAX = np.radians(3)  # For a point's depth to be trusted.
_NEIGHBOURS, _NEARBY = 4, 0.03  # A photo's own points, within this many long sides, say what it sees at a place.
_IN_FRONT = 0.08  # Of the depth.
_FEW = 20  # Added to the count of tested points, so that a handful decides nothing.


def obstruction(
    cameras: Cameras, tracks: Tracks, side: Sequence[int], witnesses: Sequence[int], frames: Sequence[Frame]
) -> float:
    """The share of the other group's points that would hide what a witness sees, or lie on its empty background.

    `side` is one group, and the rest of the placed photos are the other. Points that are hidden themselves, or that lie
    where the witness has none, do not count.
    """
    tracks = tracks.only(tracks.parallax(cameras)[tracks.point] > _LEAST_PARALLAX)
    on_side = np.bincount(tracks.point, np.isin(tracks.photo, side), len(tracks.nearness))
    blocking = tested = 0
    for photo in witnesses:
        local = (tracks.xyz - cameras.positions[photo]) @ cameras.rotations[photo].T
        pixels = local[:, :2] / local[:, 2:].clip(1e-9) * cameras.focals[photo] + cameras.centres[photo]
        own = tracks.point[tracks.photo == photo]
        foreign = (on_side == (0 if photo in side else tracks.lengths)) & inside(pixels, *cameras.sizes[photo, ::-1])
        foreign &= local[:, 2] > 0
        if len(own) < _NEIGHBOURS or not foreign.any():
            continue
        reach, depth = _NEARBY * cameras.sizes[photo].max(), local[foreign, 2]
        nearest = KDTree(pixels[own]).query(pixels[foreign], _NEIGHBOURS, distance_upper_bound=reach)[1]
        seen = np.append(local[own, 2], np.nan)[nearest]
        hides = depth < (1 - _IN_FRONT) * seen.min(1)
        if (mask := frames[photo].mask) is not None:
            hides |= ~mask.numpy()[tuple(pixels[foreign, ::-1].astype(int).T)] & (nearest[:, 0] == len(own))
        blocking += hides.sum()
        tested += (hides | (depth < (1 + _IN_FRONT) * seen.max(1))).sum()
    return blocking / (tested + _FEW)
