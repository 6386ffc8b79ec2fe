"""The places where a reconstruction could come apart, and the other ways in which its parts could be joined."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from covis.matching.keypoints import Pair
from covis.matching.links import CHANCE, TOLERANCE, Link
from covis.sfm.mapping import Reconstruction, converged, grow, settle
from covis.sfm.tracks import Correspondences

_DISPUTED = 0.4  # Of the support across a cut. With this much against it, another way is tried.
_OBJECTORS = 3  # Only the strongest links count against a cut: among many pairs, patterns give many weak false ones.
_REJOININGS = 3


@dataclass(frozen=True, eq=False)
class Cut:
    """Two groups of photos, which one link of the strongest spanning tree joins."""

    pair: Pair
    side: list[int]
    """The smaller group."""
    across: Bool[np.ndarray, " links"]
    support: float
    """The cover of the matches across it that the reconstruction explains."""
    against: float
    """The cover of those that fit their own pair's geometry, and are far from this one."""
    objector: int
    """The link with most of those."""

    @property
    def is_disputed(self) -> bool:
        return self.against > _DISPUTED * self.support


def cuts(model: Reconstruction) -> Iterator[Cut]:
    table, placed = model.table, model.cameras.placed
    inside = placed[table.pairs].all(1)
    support = (model.covers - CHANCE / 2).clip(0)
    # The best of many geometries fits more by luck than a given one does.
    against = (table.covers(table.fitting & (model.errors > 3 * TOLERANCE)) - 1.5 * CHANCE).clip(0)
    weights = np.zeros((len(placed),) * 2)
    weights[tuple(table.pairs[inside].T)] = -support[inside] - 1e-3
    tree = minimum_spanning_tree(weights).toarray()
    for i, j in np.argwhere(tree).tolist():
        rest = tree.copy()
        rest[i, j] = 0
        labels = connected_components(rest, directed=False)[1]
        across = inside & (labels[table.pairs[:, 0]] != labels[table.pairs[:, 1]])
        side = min((np.flatnonzero(labels == labels[end]).tolist() for end in (j, i)), key=len)
        objections = np.sort(against[across])
        yield Cut(
            (i, j),
            side,
            across,
            support[across].sum(),
            objections[-_OBJECTORS:].sum(),
            int(np.argmax(against * across)),
        )


def rejoined(model: Reconstruction) -> list[Reconstruction]:
    """The model and its rivals, the best first. Where the matches disagree, those that the model believes across a cut
    are set aside as false, and the smaller group is placed again by the rest."""
    found, tried = [model], list[int]()
    for _ in range(_REJOININGS):
        disputed = [cut for cut in cuts(found[0]) if cut.is_disputed and cut.objector not in tried]
        if not disputed:
            break
        cut = max(disputed, key=lambda cut: cut.against / (cut.support + 1))
        tried.append(cut.objector)
        if rival := _rival(found[0], cut):
            found = sorted([*found, rival], key=lambda other: -other.merit)
    return found


def _rival(model: Reconstruction, cut: Cut) -> Reconstruction | None:
    table = model.table
    believed = cut.across[table.link] & (model.errors < 2 * TOLERANCE)
    links = dict(table.links)
    for number in np.unique(table.link[believed]):
        pair, rest = tuple(table.pairs[number].tolist()), (table.link == number) & ~believed
        links[pair] = Link(table.pixels[table.ends[rest]], links[pair].cell)
    kept = {key: found for key, found in table.motions.items() if (key[0] in cut.side) == (key[1] in cut.side)}
    if not any(link.is_credible for link in links.values()):
        return None
    start = settle(replace(Correspondences.of(links), motions=kept), model.cameras.without(cut.side), 2)
    rival = start and settle(table, grow(start).cameras, 10)
    return rival and converged(rival)
