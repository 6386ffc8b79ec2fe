"""Tracks and their points. They are derived afresh from the cameras, so a match once refused can come back."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int

from covis.geometry.capture import unit
from covis.matching.keypoints import Pair, turn_in_cell, turn_in_group
from covis.matching.links import CHANCE, Link
from covis.runtime.kernels import inlined, kernel
from covis.runtime.vectors import cross, inner
from covis.sfm.cameras import Cameras, dot, ray_misfit
from covis.sfm.vectors import normalised, plus, row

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

    def beyond_chance(self, chosen: Bool[np.ndarray, " matches"]) -> Bool[np.ndarray, " matches"]:
        """Without those of links that have too few. Between photos far apart, a wrong match or two lie on their
        epipolar lines by luck, and with so long a lever they would pin a chain of photos wherever it had drifted."""
        return chosen & (self.covers(chosen) >= CHANCE)[self.link]

    def misfits(self, cameras: Cameras) -> Float[np.ndarray, " matches"]:
        """Each match's error in pixels, which is infinite unless both photos are placed."""
        errors, rays = np.full(len(self.ends), np.inf), cameras.rays(self.photo, self.pixels)
        _fill_errors(self.ends, self.photo, rays, cameras.positions, cameras.focals, cameras.placed, errors)
        return errors


@kernel
def _fill_errors(
    ends: np.ndarray,
    photo: np.ndarray,
    rays: np.ndarray,
    positions: np.ndarray,
    focals: np.ndarray,
    placed: np.ndarray,
    errors: np.ndarray,
) -> None:
    for n in range(len(ends)):
        i, j = photo[ends[n, 0]], photo[ends[n, 1]]
        if placed[i] and placed[j]:
            baseline = plus(row(positions, j), -1.0, row(positions, i))
            angle = ray_misfit(row(rays, ends[n, 0]), row(rays, ends[n, 1]), baseline)[0]
            errors[n] = abs(angle) * (focals[i] + focals[j]) / 2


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
        places = (part.compress(points, axis=0) for part in (self.origins, self.directions, self.nearness))
        point, *seen = (part.compress(kept, axis=0) for part in (self.point, self.keypoint, self.photo, self.pixels))
        return Tracks(*[*places, (np.cumsum(points) - 1)[point], *seen])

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
    ends, labels = table.ends[chosen], np.arange(len(table.photo))
    _chain(ends, labels)
    keypoint = np.flatnonzero(np.bincount(ends.ravel()))
    keypoint = keypoint[np.argsort(labels[keypoint] * len(labels) + keypoint)]
    firsts = labels[keypoint] == keypoint
    rays, photo = cameras.rays(table.photo, table.pixels), table.photo[keypoint]

    # A few of each chain's matches propose a point, the widest first.
    chains = labels[ends[:, 0]]
    ends = ends[np.argsort(4 * chains + dot(*rays.take(ends.T, axis=0)))]
    sizes = np.bincount(chains, minlength=len(labels))[keypoint[firsts]]
    bounds = np.append(np.flatnonzero(firsts), len(keypoint)), np.append(0, np.cumsum(sizes))
    source, nearness, kept = np.empty(firsts.sum(), int), np.empty(firsts.sum()), np.empty(len(keypoint), bool)
    views = table.photo, rays, cameras.positions, cameras.focals
    _propose(keypoint, ends, *bounds, *views, float(tolerance), source, nearness, kept)
    seen = np.cumsum(firsts) - 1, keypoint, photo, table.pixels.take(keypoint, axis=0)
    return Tracks(cameras.positions[table.photo[source]], rays[source], nearness, *seen).only(kept)


@kernel
def _chain(ends: np.ndarray, labels: np.ndarray) -> None:
    """Union-find: each keypoint's label, at first itself, becomes the lowest keypoint of its chain."""
    for n in range(len(ends)):
        first, second = _root(labels, ends[n, 0]), _root(labels, ends[n, 1])
        labels[max(first, second)] = min(first, second)
    for n in range(len(labels)):
        labels[n] = labels[labels[n]]


@inlined
def _root(labels: np.ndarray, n: int) -> int:
    while labels[n] != n:
        labels[n] = labels[labels[n]]
        n = labels[n]
    return n


@kernel
def _propose(
    keypoint: np.ndarray,
    ends: np.ndarray,
    keypoint_starts: np.ndarray,
    match_starts: np.ndarray,
    photo: np.ndarray,
    rays: np.ndarray,
    positions: np.ndarray,
    focals: np.ndarray,
    tolerance: float,
    source: np.ndarray,
    nearness: np.ndarray,
    kept: np.ndarray,
) -> None:
    """For each chain, the keypoint on whose ray the best point lies, its nearness, and the keypoints that see it."""
    for p in range(len(source)):
        least, count = np.inf, match_starts[p + 1] - match_starts[p]
        tries = min(_TRIES, count)
        for turn in range(tries + 1):
            if turn < tries:
                match = match_starts[p] + turn * count // tries
                here, there = ends[match, 0], ends[match, 1]
                across = cross(row(rays, there), plus(row(positions, photo[here]), -1.0, row(positions, photo[there])))
                near = max(
                    inner(cross(row(rays, here), row(rays, there)), across) / (inner(across, across) + 1e-12), 0.0
                )
            else:  # The best once more, for `kept`.
                here, near = source[p], nearness[p]
            cost = 0.0
            for n in range(keypoint_starts[p], keypoint_starts[p + 1]):
                own = photo[keypoint[n]]
                sight = plus(row(rays, here), near, plus(row(positions, photo[here]), -1.0, row(positions, own)))
                miss = plus(normalised(sight), -1.0, row(rays, keypoint[n]))
                squared = inner(miss, miss) * focals[own] ** 2
                kept[n] = squared < tolerance**2
                cost += squared if kept[n] else tolerance**2
            if cost < least:
                least, source[p], nearness[p] = cost, here, near
