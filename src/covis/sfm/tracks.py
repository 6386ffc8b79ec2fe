"""Tracks and their points. They are derived afresh from the cameras, so a match once refused can come back."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from covis.matching.keypoints import Pair, turn_in_cell, turn_in_group
from covis.matching.links import Link
from covis.sfm.cameras import Cameras, dot, misfit, unit

_PER_CELL, _PER_LINK = 2, 400  # A link keeps this many matches in each cell, and more if it would have fewer in all.
_REGIONS = 16  # Along a photo's long side.
_TRIES = 3  # Matches of a track that are tried as its point.


@dataclass(frozen=True, eq=False)
class Correspondences:
    """The links' matches as one table, in which each keypoint has a number."""

    links: Mapping[Pair, Link]
    photo: Int[np.ndarray, " keypoints"]
    pixels: Float[np.ndarray, "keypoints 2"]
    ends: Int[np.ndarray, "matches 2"]
    link: Int[np.ndarray, " matches"]
    fitting: Bool[np.ndarray, " matches"]
    """Whether the match fits the best geometry of its own pair."""
    cells: Int[np.ndarray, "matches 2"]
    """Numbered so that no two links share one."""
    motions: dict[tuple, list] = field(default_factory=dict)
    """Two-view motions that have been worked out, by the pair and its rough focal lengths."""

    @staticmethod
    def of(links: Mapping[Pair, Link]) -> "Correspondences":
        """Of the credible links, of which there must be one."""
        links = {pair: link for pair, link in links.items() if link.is_credible}
        sizes = [len(link.matches) for link in links.values()]
        number = np.repeat(np.arange(len(links)), sizes)
        photos = np.array(list(links))[number]
        matches = np.concatenate([link.matches for link in links.values()])
        fitting = np.concatenate([link.fitting for link in links.values()])
        places, ends = np.unique(matches[..., 0] + 1j * matches[..., 1] + photos * 2.0**14, return_inverse=True)
        ends = ends.reshape(-1, 2)
        photo, pixels = np.empty(len(places), int), np.empty((len(places), 2))
        photo[ends], pixels[ends] = photos, matches
        squares = (matches // np.array([link.cell for link in links.values()])[number, None, None]).astype(int)
        squares = squares + number[:, None, None] * [1 << 16, 0]
        # Every link prefers the keypoints that most links have, so that thinning leaves the tracks long.
        popularity = np.bincount(ends[fitting].ravel(), minlength=len(places))[ends].sum(1)
        order = np.argsort(-popularity, kind="stable")
        cells = squares @ [1 << 16, 1]
        turns = turn_in_group(2 * cells[order, 0] + fitting[order])
        order, turns = order[np.argsort(turns, kind="stable")], np.sort(turns)
        kept = np.sort(order[(turns < _PER_CELL) | (turn_in_group(number[order]) < _PER_LINK)])
        cells = np.stack([np.unique(side, return_inverse=True)[1] for side in cells[kept].T], axis=1)
        return Correspondences(links, photo, pixels, ends[kept], number[kept], fitting[kept], cells)

    @cached_property
    def pairs(self) -> Int[np.ndarray, "links 2"]:
        return np.array(list(self.links))

    @cached_property
    def photos(self) -> Int[np.ndarray, "matches 2"]:
        return self.photo[self.ends]

    @cached_property
    def strengths(self) -> Float[np.ndarray, " links"]:
        return self.covers(self.fitting)

    def covers(
        self, weights: np.ndarray, among: Int[np.ndarray, " n"] | slice = slice(None)
    ) -> Float[np.ndarray, " links"]:
        """For each link, the sum over its cells of their best match's weight, in the photo where that is less."""
        sums = []
        for cells in self.cells[among].T:
            best, owner = np.zeros(len(self.cells)), np.zeros(len(self.cells), int)
            np.maximum.at(best, cells, weights.astype(float))
            owner[cells] = self.link[among]
            sums.append(np.bincount(owner, best, len(self.links)))
        return np.minimum(*sums)

    def misfits(self, cameras: Cameras) -> tuple[Float[np.ndarray, " matches"], Float[np.ndarray, " matches"]]:
        """Each match's error in pixels, which is infinite unless both photos are placed, and its parallax."""
        errors, parallax = np.full(len(self.ends), np.inf), np.zeros(len(self.ends))
        live = np.flatnonzero(cameras.placed[self.photos].all(1))
        (here, there), (i, j) = self.ends[live].T, self.photos[live].T
        rays, focals = cameras.rays(self.photo, self.pixels), cameras.focals
        angles, parallax[live] = misfit(rays[here], rays[there], cameras.positions[j] - cameras.positions[i])
        errors[live] = np.abs(angles) * (focals[i] + focals[j]) / 2
        return errors, parallax


@dataclass(frozen=True, eq=False)
class Tracks:
    """A point lies at `origin + direction / nearness`, so that it may be infinitely far. Observations are in the order
    of their points."""

    origins: Float[np.ndarray, "points 3"]
    directions: Float[np.ndarray, "points 3"]
    nearness: Float[np.ndarray, " points"]
    point: Int[np.ndarray, " observations"]
    keypoint: Int[np.ndarray, " observations"]
    photo: Int[np.ndarray, " observations"]
    pixels: Float[np.ndarray, "observations 2"]

    @property
    def lengths(self) -> Int[np.ndarray, " points"]:
        return np.bincount(self.point, minlength=len(self.nearness))

    @property
    def xyz(self) -> Float[np.ndarray, "points 3"]:
        return self.origins + self.directions / self.nearness.clip(1e-9)[:, None]

    def sights(self, cameras: Cameras) -> Float[np.ndarray, "observations 3"]:
        """From each observation's camera towards its point: the difference, times the nearness."""
        offsets = self.origins[self.point] - cameras.positions[self.photo]
        return self.directions[self.point] + self.nearness[self.point, None] * offsets

    def parallax(self, cameras: Cameras) -> Float[np.ndarray, " points"]:
        """The largest angle between a point's first ray and another."""
        angles = np.arccos(dot(unit(self.sights(cameras)), unit(self.directions)[self.point]).clip(-1, 1))
        largest = np.zeros(len(self.nearness))
        np.maximum.at(largest, self.point, angles)
        return largest * (self.nearness > 0)

    def only(self, observations: Bool[np.ndarray, " observations"]) -> "Tracks":
        """With these observations, less those of points that keep only one."""
        points = np.bincount(self.point[observations], minlength=len(self.nearness)) > 1
        kept = observations & points[self.point]
        point = (np.cumsum(points) - 1)[self.point[kept]]
        seen = point, self.keypoint[kept], self.photo[kept], self.pixels[kept]
        return Tracks(self.origins[points], self.directions[points], self.nearness[points], *seen)

    def joined(self, other: "Tracks") -> "Tracks":
        """With the other's points and observations after its own."""
        other = replace(other, point=other.point + len(self.nearness))
        return Tracks(*(np.concatenate([getattr(self, f.name), getattr(other, f.name)]) for f in fields(Tracks)))

    def spread(self, cameras: Cameras, count: int) -> "Tracks":
        """The points that each photo would keep if it kept `count`: its regions take turns, longest first."""
        order = np.argsort(-self.lengths[self.point], kind="stable")
        squares = self.pixels * _REGIONS / cameras.sizes.max(1)[self.photo, None] + 2 * _REGIONS * self.photo[:, None]
        order = order[np.argsort(turn_in_cell(squares[order], 1), kind="stable")]
        return self.only(np.isin(self.point, self.point[order[turn_in_group(self.photo[order]) < count]]))


def triangulate(
    table: Correspondences, cameras: Cameras, chosen: Bool[np.ndarray, " matches"], tolerance: float
) -> Tracks:
    """Chain the chosen matches, and keep of each chain the keypoints within `tolerance` pixels of its best point."""
    ends = table.ends[chosen]
    count = len(table.photo)
    labels = connected_components(coo_array((np.ones(len(ends)), tuple(ends.T)), (count, count)), directed=False)[1]
    keypoint = np.unique(ends)
    keypoint = keypoint[np.argsort(labels[keypoint], kind="stable")]
    distinct, point = np.unique(labels[keypoint], return_inverse=True)
    rays, photo = cameras.rays(table.photo, table.pixels), table.photo[keypoint]
    seen = point, keypoint, photo, table.pixels[keypoint]

    # A few of each chain's matches propose a point, the widest first.
    ends = ends[np.lexsort((dot(*rays[ends.T]), labels[ends[:, 0]]))]
    starts, sizes = np.unique(labels[ends[:, 0]], return_index=True, return_counts=True)[1:]
    proposals, costs = [], []
    for turn in range(_TRIES):
        here, there = ends[starts + turn * sizes // _TRIES].T
        origins = cameras.positions[table.photo[here]]
        across = np.cross(rays[there], origins - cameras.positions[table.photo[there]])
        nearness = (-dot(np.cross(rays[there], rays[here]), across) / (dot(across, across) + 1e-12)).clip(0)
        sights = unit(Tracks(origins, rays[here], nearness, *seen).sights(cameras))
        errors = np.linalg.norm(sights - rays[keypoint], axis=1) * cameras.focals[photo]
        proposals.append((origins, rays[here], nearness, errors))
        costs.append(np.bincount(point, np.minimum(errors, tolerance) ** 2, len(distinct)))
    best, points = np.argmin(costs, axis=0), np.arange(len(distinct))
    origins, directions, nearness, errors = (np.stack(part) for part in zip(*proposals, strict=True))
    tracks = Tracks(origins[best, points], directions[best, points], nearness[best, points], *seen)
    return tracks.only(errors[best[point], np.arange(len(point))] < tolerance)
