"""Loops in a video. The cameras say where it comes back to a view, so no look-alike is taken for one."""

import numpy as np

from covis.geometry.capture import unit
from covis.matching.graph import MatchGraph
from covis.matching.keypoints import Pair
from covis.matching.links import Link
from covis.matching.matchers import SiftMatcher
from covis.sfm.mapping import DRIFT, LEAST_COVER, Reconstruction, converged
from covis.sfm.tracks import Correspondences

_PARTNERS = 2
_ALIKE = np.radians(25)  # Between two frames' rays to a point, for SIFT to match it.
_LEAST_SHARE = 0.3  # Of a frame's points, that a partner must see alike.


def with_loops_closed(model: Reconstruction, graph: MatchGraph) -> Reconstruction:
    """Each frame is matched with the postponed ones that see most of its points from nearly the same direction."""
    cameras, tracks = model.cameras, model.adjusted.tracks
    postponed = [pair for pair in graph.postponed if cameras.placed[list(pair)].all()]
    if not postponed:
        return model
    shares, points, sights = (
        np.zeros((len(cameras.placed),) * 2),
        tracks.xyz[tracks.point],
        unit(tracks.sights(cameras)),
    )
    for photo in model.photos:
        rays = unit(points - cameras.positions[photo])
        local = rays @ cameras.rotations[photo].T
        in_view = (np.abs(local[:, :2]) * cameras.focals[photo] < local[:, 2:] * cameras.sizes[photo] / 2).all(1)
        alike = in_view & ((rays * sights).sum(1) > np.cos(_ALIKE))
        shares[photo] = np.bincount(tracks.photo, alike, len(shares)) / np.bincount(
            tracks.photo, None, len(shares)
        ).clip(1)
    shares = np.minimum(shares, shares.T)
    likely = sorted((pair for pair in postponed if shares[pair] > _LEAST_SHARE), key=lambda pair: -shares[pair])
    pairs = sorted({pair for photo in model.photos for pair in [p for p in likely if photo in p][:_PARTNERS]})

    def plausible(pair: Pair, link: Link) -> bool:
        if link.strength < LEAST_COVER or not link.is_credible:
            return False
        table = Correspondences.of({pair: link})
        return bool(np.median(table.misfits(cameras)[table.fitting]) < DRIFT)

    graph.close_loops(SiftMatcher(), pairs, plausible)
    wider = Reconstruction(Correspondences.of(graph.links), model.adjusted)
    return converged(wider)
