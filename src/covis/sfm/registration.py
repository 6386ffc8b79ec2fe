"""Poses for one more photo: relative to one other, or among all that are placed."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from covis.geometry.arrays import Plane
from covis.geometry.camera import homogenise
from covis.geometry.capture import unit
from covis.matching.links import CHANCE, TOLERANCE
from covis.matching.two_view import MIN_MATCHES, magsac
from covis.sfm.cameras import Cameras, dot, misfit
from covis.sfm.tracks import Correspondences, Tracks

Pose = tuple[Float[np.ndarray, "3 3"], Float[np.ndarray, "3"]]
"""A world-to-camera rotation, and a position."""

NEARBY = 0.04
"""In long sides: a keypoint this near a point takes its depth."""
_LOOSE = 2 * TOLERANCE  # Before bundle adjustment, the lens and the other cameras are still a little off.
_SAME_FOCAL = 0.15  # In its logarithm. Refining a motion makes up for this much.
_MOST_MATCHES = 400
_PARTNERS = 3  # Placed photos whose own geometry with the new one is tried.
_OBVIOUS = 0.8  # A pose that explains this much of what the links could show needs no rival.
_TRACKED_DEPTH, _BORROWED_DEPTH = 0.03, 0.1  # Relative errors that are allowed.
_LEAST_PARALLAX = np.radians(1)  # For a point's depth to count.


@dataclass(frozen=True, eq=False)
class Candidate:
    pose: Pose
    score: float
    parallax: float
    """The upper quartile over the matches that fit, in radians."""
    anchors: float
    """Cells with matches that agree in depth, or with a second placed photo: they fix the distance."""


@dataclass(frozen=True, eq=False)
class _Sightings:
    """The matches between a new photo and placed ones."""

    table: Correspondences
    rows: Int[np.ndarray, " n"]
    focal: float
    own: Float[np.ndarray, "n 3"]
    """Unit rays, in the new camera's frame."""
    rays: Float[np.ndarray, "n 3"]
    """Unit rays of the placed cameras, in the world."""
    origins: Float[np.ndarray, "n 3"]
    nearness: Float[np.ndarray, " n"]
    """The inverse of the distance along `rays`. NaN where it is not known."""
    leeway: Float[np.ndarray, " n"]
    """Its relative error."""

    def some(self, chosen: np.ndarray | slice) -> "_Sightings":
        parts = self.own, self.rays, self.origins, self.nearness, self.leeway
        return _Sightings(self.table, self.rows[chosen], self.focal, *(part[chosen] for part in parts))

    def errors(self, rotations: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each pose and match: the error across the epipolar line and along it, in tolerances, and the parallax."""
        own, baselines = self.own @ rotations, positions[..., None, :] - self.origins
        across, parallax = misfit(self.rays, own, baselines)
        expected = np.linalg.norm(unit(self.rays - self.nearness[:, None] * baselines) - self.rays, axis=-1)
        along = 2 * np.sin(parallax / 2) - expected
        return across * self.focal / _LOOSE, along / (_LOOSE / self.focal + self.leeway * expected), parallax

    def judged(self, pose: Pose) -> Candidate:
        across, along, parallax = self.errors(*pose)
        fit = (1 - across**2).clip(0)
        agrees, disagrees = np.abs(along) < 1, np.abs(along) >= 1
        covers = self.table.covers(fit * ~disagrees, self.rows)
        deep = self.table.covers(fit * agrees, self.rows).sum()
        beyond_chance = (covers - CHANCE / 2).clip(0)
        typical = float(np.quantile(parallax[fit > 0], 0.75)) if fit.any() else 0.0
        return Candidate(pose, beyond_chance.sum() + deep, typical, deep + beyond_chance.sum() - beyond_chance.max())

    def refined(self, pose: Pose) -> Pose:
        """By reweighted Gauss-Newton, with a loss that narrows."""
        few = self.some(slice(None, None, len(self.rows) // _MOST_MATCHES + 1))
        rotation, position = pose
        nudges = np.vstack([np.zeros(6), 1e-6 * np.eye(6)])
        turns = Rotation.from_rotvec(nudges[:, :3]).as_matrix()
        reach = np.linalg.norm(few.origins - position, axis=1).mean() + 1e-9
        for width in (2, 1, 0.5, 0.5, 0.3, 0.3):
            across, along, _ = few.errors(rotation @ turns, position + reach * nudges[:, 3:])
            errors = np.nan_to_num(np.hstack([across, along]))
            weights = 1 / (1 + (errors[0] / width) ** 2) ** 2
            slopes = (errors[1:] - errors[0]) * 1e6
            normal = slopes * weights @ slopes.T
            change = -np.linalg.solve(normal + np.eye(6), slopes @ (weights * errors[0]))
            rotation, position = rotation @ cv2.Rodrigues(change[:3])[0], position + reach * change[3:]
        return rotation, position


def relative_poses(table: Correspondences, cameras: Cameras, placed: int, new: int) -> list[Candidate]:
    """The distinct poses of `new`, one unit from `placed`, that their own matches support; the best first."""
    alone = cameras.without([photo for photo in range(len(cameras.placed)) if photo != placed])
    sightings = _sightings(table, alone, new)
    origin, found = cameras.positions[placed], list[Candidate]()
    key = placed, new, *np.round(np.log(cameras.focals[[placed, new]]) / _SAME_FOCAL)
    if key not in table.motions:
        table.motions[key] = list(_two_view_motions(table, cameras, placed, new))
    for turn, shift in table.motions[key]:
        rotation = turn @ cameras.rotations[placed]
        # The sign of the translation is whichever puts the points in front.
        poses = [(rotation, origin + sign * unit(shift @ rotation)) for sign in (1, -1)]
        pose = max(poses, key=lambda pose: (np.abs(sightings.errors(*pose)[0]) < 2).sum())
        if not any(_alike(pose, other.pose, origin) for other in found):
            rotation, position = sightings.refined(pose)
            found.append(sightings.judged((rotation, origin + unit(position - origin))))
    found.sort(key=lambda candidate: -candidate.score)
    return [
        candidate
        for rank, candidate in enumerate(found)
        if candidate.score > found[0].score / 3
        and not any(_alike(candidate.pose, o.pose, origin) for o in found[:rank])
    ]


def register(
    table: Correspondences, cameras: Cameras, tracks: Tracks, new: int, depths: Mapping[int, Plane]
) -> Candidate | None:
    """The best pose of `new` among the placed photos.

    Its matches need not belong to any track: they borrow the depth of the points round them, or of `depths`, which
    holds dense maps of camera z for some placed photos.
    """
    sightings = _sightings(table, cameras, new, tracks, depths)
    numbers = np.unique(table.link[sightings.rows])
    possible = (table.strengths[numbers] - CHANCE / 2).clip(0).sum()
    found = [sightings.judged(sightings.refined(pose)) for pose in _absolute_poses(sightings)]
    if not any(candidate.score - candidate.anchors / 2 > _OBVIOUS * possible for candidate in found):
        for number in numbers[np.argsort(-table.strengths[numbers])[:_PARTNERS]]:
            placed = int(table.pairs[number].sum()) - new
            for relative in relative_poses(table, cameras, placed, new):
                poses = _at_likely_distances(sightings, relative.pose, cameras.positions[placed])
                if scaled := [sightings.judged(pose) for pose in poses]:
                    best = max(scaled, key=lambda candidate: candidate.score)
                    found += [best, sightings.judged(sightings.refined(best.pose))]
    return max(found, key=lambda candidate: candidate.score, default=None)


def _sightings(
    table: Correspondences, cameras: Cameras, new: int, tracks: Tracks | None = None, depths: Mapping[int, Plane] = {}
) -> _Sightings:
    rows = np.flatnonzero((table.photos == new).any(1) & cameras.placed[table.photos].any(1))
    side = (table.photos[rows, 1] == new).astype(int)
    own, other = table.ends[rows, side], table.ends[rows, 1 - side]
    photos, pixels = table.photo[other], table.pixels[other]
    rays = cameras.rays(photos, pixels)
    nearness, leeway = np.full(len(rows), np.nan), np.full(len(rows), _BORROWED_DEPTH)
    if tracks is not None:
        deep = tracks.only(tracks.parallax(cameras)[tracks.point] > _LEAST_PARALLAX)
        known = deep.nearness[deep.point] / np.linalg.norm(deep.sights(cameras), axis=1)
        for photo in np.intersect1d(photos, deep.photo):
            here, seen = np.flatnonzero(photos == photo), deep.photo == photo
            reach = NEARBY * cameras.sizes[photo].max()
            gaps, nearest = KDTree(deep.pixels[seen]).query(pixels[here], distance_upper_bound=reach)
            nearness[here] = np.append(known[seen], np.nan)[nearest]
            leeway[here[gaps < TOLERANCE]] = _TRACKED_DEPTH
    for photo, depth in depths.items():
        here = np.flatnonzero((photos == photo) & (leeway > _TRACKED_DEPTH))
        forward = rays[here] @ cameras.rotations[photo, 2]
        x, y = pixels[here].astype(int).clip(0, np.array(depth.shape[::-1]) - 1).T
        nearness[here] = np.where(np.isfinite(depth[y, x]), forward / depth[y, x], nearness[here])
    local = unit(homogenise(cameras.straightened(new, table.pixels[own])))
    return _Sightings(table, rows, cameras.focals[new], local, rays, cameras.positions[photos], nearness, leeway)


def _two_view_motions(table: Correspondences, cameras: Cameras, first: int, second: int) -> Iterator[Pose]:
    """Rotations and translations from one camera's frame to the other's.

    The best essential matrix may follow the wrong repeat of a pattern, so the matches that it leaves get their own.
    A plane allows two motions that fit equally well, and its homography gives both.
    """
    pixels = table.links[min(first, second), max(first, second)].thinned(2)[:, :: 1 if first < second else -1]
    matches = np.stack([cameras.straightened(p, pixels[:, side]) for side, p in enumerate((first, second))], axis=1)
    tolerance = _LOOSE / 1.5 / cameras.focals[second]
    left = matches
    for _ in range(2):
        if len(left) < MIN_MATCHES:
            break
        essential, inliers = magsac(_find_essential, left, 0.999, tolerance)
        if essential is None:
            break
        with suppress(cv2.error):
            kept = left[inliers[:, 0] > 0]
            _, turn, shift, *_ = cv2.recoverPose(
                essential, kept[:, 0].copy(), kept[:, 1].copy(), np.eye(3), distanceThresh=1e4
            )
            yield turn, shift[:, 0]
        left = left[inliers[:, 0] == 0]
        left = left if len(left) > len(matches) / 4 else left[:0]
    if len(matches) < MIN_MATCHES:
        return
    plane, inliers = magsac(cv2.findHomography, matches, 2 * tolerance)
    if plane is not None and inliers.sum() >= MIN_MATCHES and np.isfinite(plane).all():
        middle = homogenise(matches[inliers[:, 0] > 0, 0].mean(0))
        for turn, shift, normal in zip(*cv2.decomposeHomographyMat(plane, np.eye(3))[1:], strict=True):
            if middle @ normal[:, 0] >= 0 and np.isfinite(turn).all():
                yield turn, shift[:, 0] + 1e-9


def _find_essential(first: np.ndarray, second: np.ndarray, *settings: float) -> tuple[np.ndarray, np.ndarray]:
    return cv2.findEssentialMat(first, second, np.eye(3), *settings, 800)


def _absolute_poses(sightings: _Sightings) -> Iterator[Pose]:
    known = sightings.some(sightings.nearness > 0)
    tracked = known.some(known.leeway == _TRACKED_DEPTH)
    known = tracked if len(tracked.rows) >= 3 * MIN_MATCHES else known
    known = known.some(slice(None, None, len(known.rows) // _MOST_MATCHES + 1))
    if len(known.rows) >= MIN_MATCHES:
        points, plane = known.origins + known.rays / known.nearness[:, None], known.own[:, :2] / known.own[:, 2:]
        with suppress(cv2.error):
            solved, turn, shift, _ = cv2.solvePnPRansac(
                points,
                plane,
                np.eye(3),
                None,
                None,
                None,
                False,
                500,
                2 * _LOOSE / known.focal,
                flags=cv2.SOLVEPNP_AP3P,
            )
            if solved and np.isfinite([turn, shift]).all():
                rotation = cv2.Rodrigues(turn)[0]
                yield rotation, -shift[:, 0] @ rotation


def _at_likely_distances(sightings: _Sightings, pose: Pose, origin: Float[np.ndarray, "3"]) -> Iterator[Pose]:
    """Each match of known depth votes for a distance along the baseline, and so does each with another photo."""
    rotation, direction = pose[0], pose[1] - origin
    own, offsets = sightings.own @ rotation, sightings.origins - origin
    sideways, normals = np.cross(own, direction), np.cross(own, sightings.rays)
    with np.errstate(all="ignore"):
        points = offsets + sightings.rays / sightings.nearness[:, None]
        ballots = (
            dot(np.cross(own, points), sideways) / dot(sideways, sideways),
            dot(offsets, normals) / (normals @ direction),
        )
    for votes in ballots:
        votes = np.sort(votes[np.isfinite(votes) & (votes > 0)])
        if len(votes):
            ends = np.searchsorted(votes, votes * (1 + _BORROWED_DEPTH))
            start = int(np.argmax(ends - np.arange(len(votes))))
            yield rotation, origin + np.median(votes[start : ends[start]]) * direction


def _alike(first: Pose, second: Pose, origin: Float[np.ndarray, "3"]) -> bool:
    """Within 2° in rotation, and 10° in the direction of the baseline."""
    same_turn = (np.sum(first[0] * second[0]) - 1) / 2 > np.cos(np.radians(2))
    return bool(same_turn and unit(first[1] - origin) @ unit(second[1] - origin) > np.cos(np.radians(10)))
