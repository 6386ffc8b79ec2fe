"""Incremental structure from motion, from several starts.

A wrong reconstruction fits the matches that it chose as closely as a right one does, so its own error says nothing.
Reconstructions are compared by how much they explain of all the candidate matches.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
from jaxtyping import Bool, Float

from covis.geometry.arrays import Plane
from covis.matching.links import CHANCE, TOLERANCE
from covis.sfm.bundle import Adjusted, adjust
from covis.sfm.cameras import Cameras
from covis.sfm.hinges import with_hinges_scaled
from covis.sfm.registration import Candidate, register, relative_poses
from covis.sfm.tracks import Correspondences, triangulate

LEAST_COVER = 14
"""Cells that the matches must cover to place a photo."""
DRIFT = 25.0
"""Pixels by which the two ends of a loop may miss each other."""
_LEAST_ANCHORS = 3
_GOOD_PARALLAX, _LEAST_PARALLAX = np.radians(8), np.radians(0.3)  # For the first pair.
_FIRST_PAIRS = 8  # Links whose poses are worked out before any is chosen.
_SPARE = 2
_THOROUGH = 5  # With fewer steps of adjustment than this, the matches are chosen only once.
_HOPE = 0.7  # Of its strength, the worth that an untried first pair is expected to have.
_ZOOMS = 0, 1.8, -1  # Standard deviations from the expected focal length.
_ROUGH, _FINE = 150, 800  # Points of each photo in bundle adjustment.
_GROWTH = 0.25  # The share by which a reconstruction may grow between adjustments.
_AMPLE = 120  # With this much cover for each photo, only one reconstruction can explain it all.
_SETTLED = 0.9  # With this share of the links explained, no other start can be much better.


@dataclass(frozen=True, eq=False)
class Reconstruction:
    table: Correspondences
    adjusted: Adjusted

    @property
    def cameras(self) -> Cameras:
        return self.adjusted.cameras

    @property
    def photos(self) -> list[int]:
        return np.flatnonzero(self.cameras.placed).tolist()

    @cached_property
    def errors(self) -> Float[np.ndarray, " matches"]:
        return self.table.misfits(self.cameras)

    @cached_property
    def explained(self) -> Bool[np.ndarray, " matches"]:
        """The matches that lie on their epipolar lines, and agree in depth with the rest of their tracks."""
        fits = self.errors < TOLERANCE
        tracks = triangulate(self.table, self.cameras, fits, 4 * TOLERANCE)
        return fits & np.isin(self.table.ends, tracks.keypoint).all(1)

    @cached_property
    def covers(self) -> Float[np.ndarray, " links"]:
        return self.table.covers(self.explained)

    @cached_property
    def merit(self) -> float:
        """The cover beyond chance, in which a closer fit counts for more, less the surprise at its lenses."""
        closeness = self.explained / (1 + (2 * self.errors / TOLERANCE) ** 2)
        surprise = np.square((self.cameras.lenses - self.cameras.expected) / self.cameras.leeway)
        return float((self.table.covers(closeness) - CHANCE / 2).clip(0).sum() - np.log1p(surprise / 4).sum() * 2)

    @property
    def is_settled(self) -> bool:
        """Whether every photo is placed, and nearly all that the links show is explained."""
        possible = (self.table.strengths - CHANCE).clip(0).sum()
        return bool(self.cameras.placed.all() and (self.covers - CHANCE).clip(0).sum() > _SETTLED * possible)


def reconstruct(table: Correspondences, cameras: Cameras, attempts: int) -> list[Reconstruction]:
    """From `attempts` first pairs, or a few more if those leave photos out; the best first."""
    found: list[Reconstruction] = []
    for count, start in enumerate(islice(_starts(table, cameras, found), attempts + _SPARE), 1):
        if first := settle(table, start, 15):
            found.append(converged(grow(first)))
            if found[-1].is_settled and table.strengths.sum() > _AMPLE * len(cameras.placed):
                break
        if count >= attempts and any(model.cameras.placed.all() for model in found):
            break
    return sorted(found, key=lambda other: -other.merit)


def settle(table: Correspondences, cameras: Cameras, steps: int, *, fine: bool = False) -> Reconstruction | None:
    """Choose the matches that the cameras nearly explain and adjust to them, twice, the second time more strictly."""
    for slack in (3, 1.5) if steps >= _THOROUGH else (2.5,):
        chosen = table.beyond_chance(table.misfits(cameras) < slack * TOLERANCE)
        tracks = triangulate(table, cameras, chosen, 3 * slack * TOLERANCE)
        tracks = tracks.spread(cameras, _FINE if fine else _ROUGH)
        if len(tracks.nearness) < CHANCE:
            return None
        adjusted = adjust(cameras, tracks, steps)
        cameras, tracks = adjusted.cameras, adjusted.tracks
    return Reconstruction(table, adjusted)


def converged(model: Reconstruction) -> Reconstruction:
    """Settled until that stops helping. If some link is nearly explained, drift may have left a loop open, and a first
    try casts a wide net to close it."""
    table, cameras = model.table, model.cameras
    nearly = table.beyond_chance(table.fitting & (model.errors < DRIFT))
    if len(model.photos) > 3 and (table.covers(nearly) > 1.5 * model.covers + CHANCE).any():
        tracks = triangulate(table, cameras, nearly, 2 * DRIFT).spread(cameras, _ROUGH)
        closed = settle(table, adjust(cameras, tracks, 8, DRIFT / 8).cameras, 8)
        model = closed if closed and closed.merit > model.merit else model
    for _ in range(4):
        before, model = model, settle(table, with_hinges_scaled(model.cameras, model.adjusted.tracks), 30) or model
        if model.merit < 1.01 * before.merit and np.allclose(model.cameras.focals, before.cameras.focals, rtol=0.02):
            break
    return model


def grow(model: Reconstruction, depths: Mapping[int, Plane] = {}) -> Reconstruction:
    """Add photos for as long as any can be registered, those with the most support first."""
    table = model.table
    refused: dict[int, float] = {}  # How well each was linked when it failed.
    while True:
        cameras = model.cameras
        reaching = cameras.placed[table.pairs].sum(1) == 1
        weights = np.repeat((table.strengths - CHANCE).clip(0)[reaching], 2)
        linked = np.bincount(table.pairs[reaching].ravel(), weights, len(cameras.placed)) * ~cameras.placed
        waiting = [int(p) for p in np.argsort(-linked) if linked[p] > 1.2 * refused.get(int(p), 0)]
        if not waiting:
            return model
        tracks = triangulate(table, cameras, model.errors < 2 * TOLERANCE, 4 * TOLERANCE)
        room = max(int(_GROWTH * len(model.photos)), 1)
        found: dict[int, Candidate] = {}
        for photo in waiting[: room + 1]:
            if found and linked[photo] < linked[waiting[0]] / 2:
                break
            candidate = register(table, cameras, tracks, photo, depths)
            if candidate and candidate.score >= LEAST_COVER and candidate.anchors >= _LEAST_ANCHORS:
                found[photo] = candidate
            else:
                refused[photo] = linked[photo]
        best = sorted(found, key=lambda photo: -found[photo].score)[:room]
        for photo in best:
            cameras = cameras.with_pose(photo, *found[photo].pose)
        if best and (grown := settle(table, cameras, 10 if len(model.photos) < 6 else 4)):
            model, depths = grown, {}
        else:
            refused |= {photo: linked[photo] for photo in best}


def _starts(table: Correspondences, cameras: Cameras, found: Sequence[Reconstruction]) -> Iterator[Cameras]:
    """Two placed photos. Strong links with parallax come first, above all if `found` does not explain them."""
    worth = np.where(table.strengths >= LEAST_COVER, _HOPE * table.strengths, 0)  # Until a link's poses are worked out.
    poses: dict[int, list[tuple[float, Cameras]]] = {}
    uses = np.zeros(len(worth))
    while worth.any():
        explained = np.any([model.covers > 0.7 * table.strengths for model in found], axis=0)
        # Photos that no reconstruction holds may be a larger group of their own.
        explained = explained + 2 * np.any([model.cameras.placed[table.pairs].any(1) for model in found], axis=0) * (
            uses.sum() == 1
        )
        tired = len(poses) >= _FIRST_PAIRS + 2 * len(found)
        untried = ~np.isin(np.arange(len(worth)), list(poses))
        number = int(np.argmax(worth * 0.5 ** (uses + 2 * explained + 10 * (tired & untried))))
        if untried[number]:
            poses[number] = _first_poses(table, cameras, *table.pairs[number].tolist())
        else:
            uses[number] += 1
            yield poses[number].pop(0)[1]
        worth[number] = poses[number][0][0] if poses[number] else 0


def _first_poses(table: Correspondences, cameras: Cameras, first: int, second: int) -> list[tuple[float, Cameras]]:
    """With their worth as a start, the best first."""
    starts = []
    for zoom in _ZOOMS:
        one = cameras.zoomed(zoom).with_pose(first, np.eye(3), np.zeros(3))
        for candidate in relative_poses(table, one, first, second):
            if candidate.parallax > _LEAST_PARALLAX:
                width = min(candidate.parallax / _GOOD_PARALLAX * np.exp(zoom * cameras.leeway[0, 0]), 1)
                starts.append((candidate.score * width * (0.95 if zoom else 1), one.with_pose(second, *candidate.pose)))
    return sorted(starts, key=lambda start: -start[0])
