"""Two groups of photos that share one photo and no track. No match says how large one is beside the other."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from covis.sfm.cameras import Cameras
from covis.sfm.registration import NEARBY
from covis.sfm.tracks import Tracks

_FEW = 3  # Tracks, or neighbouring points, that fix a scale.


def with_hinges_scaled(cameras: Cameras, tracks: Tracks) -> Cameras:
    """Each such group is scaled about the shared photo, until points that are neighbours in it are equally far."""
    count = len(cameras.placed)
    sees = csr_array((np.ones(len(tracks.point)), (tracks.photo, tracks.point)), (count, len(tracks.nearness)))
    joined, positions = (sees @ sees.T).toarray() >= _FEW, cameras.positions.copy()
    nearness = tracks.nearness[tracks.point] / np.linalg.norm(tracks.sights(cameras), axis=1)
    for hinge in np.flatnonzero(cameras.placed):
        others = np.arange(count) != hinge
        labels = connected_components(joined & others & others[:, None])[1]
        groups = [labels == label for label in np.unique(labels[joined[hinge] & others])]
        if len(groups) < 2:
            continue
        own = (tracks.photo == hinge) & (nearness > 0)
        fixed, *moved = (own & (group @ sees > 0)[tracks.point] for group in groups)
        reach = NEARBY * cameras.sizes[hinge].max()
        for group, seen in zip(groups[1:], moved, strict=True):
            gaps, nearest = KDTree(tracks.pixels[fixed]).query(tracks.pixels[seen], distance_upper_bound=reach)
            if (near := np.isfinite(gaps)).sum() >= _FEW:
                factor = np.median(nearness[seen][near] / nearness[fixed][nearest[near]])
                positions[group] = positions[hinge] + factor * (positions[group] - positions[hinge])
                nearness[seen | group[tracks.photo]] /= factor
    return replace(cameras, positions=positions)
