"""Bundle adjustment, with a prior on each lens, and how well it settles the rotations.

A few photos seldom fix a focal length. Holding it is then wrong by however much the guess is, and freeing it lets it
run away; a prior does neither, and its doubt reaches the rotations' covariance.
"""

from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array
from scipy.spatial.transform import Rotation

from covis.runtime.device import WORKERS, threaded_map
from covis.sfm.cameras import Cameras
from covis.sfm.normal_equations import CAMERA, ERROR, LENS, POSE, Slopes, eliminate, move_points, project
from covis.sfm.tracks import Tracks

_SHARE = 4000  # Observations that are worth a thread. The shares do not depend on how many threads there are.
_CORRELATION = 2.0  # Neighbouring keypoints err alike, so each says less than its own residual suggests.
_LEAST_NOISE = 0.25  # Pixels. No real lens follows the model more closely.
_ROBUST_SCALE = 2.0  # Of the Cauchy loss, in standard deviations.
_CONVERGED, _OF_COST = 0.05, 3e-4  # A fall in the cost that is far below the noise of a χ², and as a share of it.


@dataclass(frozen=True, eq=False)
class Adjusted:
    cameras: Cameras
    tracks: Tracks
    noise: float
    """The standard deviation of a keypoint, in pixels."""
    information: Float[np.ndarray, "parameters parameters"]

    def rotation_doubts(self) -> Float[np.ndarray, "photos photos"]:
        """The standard deviation of the rotation between each two photos, in degrees."""
        count = len(self.cameras.placed)
        turns = (POSE * np.arange(count)[:, None] + np.arange(3)).ravel()
        # A faint prior fixes where the world is, which no rotation between two photos depends on.
        covariance = np.linalg.inv(self.information + np.eye(len(self.information)))[np.ix_(turns, turns)]
        traces = np.einsum("iaja->ij", covariance.reshape(count, 3, count, 3))
        return np.degrees(np.sqrt((traces.diagonal()[:, None] + traces.diagonal() - 2 * traces).clip(0)))


def residuals(cameras: Cameras, tracks: Tracks, slopes: Slopes | None = None) -> Float[np.ndarray, "observations 2"]:
    """From each keypoint to where its point projects, in pixels. `slopes` is filled with theirs."""
    errors = np.empty(tracks.pixels.shape)
    points = tracks.origins, tracks.directions, tracks.nearness, tracks.point, tracks.photo, tracks.pixels
    slopes = np.empty((0, 0, 0)) if slopes is None else slopes
    arrays = cameras.rotations, cameras.positions, cameras.optics, *points, errors, slopes
    project(*map(np.ascontiguousarray, arrays))
    return errors


def adjust(
    cameras: Cameras,
    tracks: Tracks,
    steps: int,
    least_noise: float = _LEAST_NOISE,
    whitening: Float[np.ndarray, "observations 2 2"] | None = None,
) -> Adjusted:
    """At most `steps` of Levenberg-Marquardt, with the points eliminated by the Schur complement.

    Keypoints are taken to be no more precise than `least_noise` pixels, which lets far-off ones pull. `whitening`
    turns each observation's error into standard deviations, where they are known, and the noise is then 1.
    """
    count = len(cameras.placed)
    size = POSE * count + cameras.lenses.size
    columns = np.hstack(
        [np.arange(POSE * count).reshape(count, -1), POSE * count + LENS * cameras.lens_of[:, None] + range(LENS)]
    ).ravel()
    tie = csr_array((np.ones(len(columns)), (columns, np.arange(len(columns)))), (size, len(columns)))
    prior = np.concatenate([np.zeros(POSE * count), cameras.leeway.ravel() ** -2])
    shares, scale = _shares(tracks, whitening), _ROBUST_SCALE
    workers = WORKERS if len(shares) > 1 else 0

    def cost(cameras: Cameras, shares: list[_Share]) -> float:
        data = sum(np.log1p(share.squares / scale**2).sum() for share in shares) * (scale / (_CORRELATION * noise)) ** 2
        return data + (((cameras.lenses - cameras.expected) / cameras.leeway) ** 2).sum()

    damping, information, noise = 1e-4, np.diag(prior), least_noise if whitening is None else 1
    shares = [share.measured(cameras, share.tracks) for share in shares]
    for step in range(steps):
        if whitening is None and step < 2:
            # Each point absorbs three of its residuals.
            freedom = max(1 - 1.5 * len(tracks.nearness) / len(tracks.point), 0.25)
            typical = np.median(np.concatenate([share.squares for share in shares]))
            noise = max(float(np.sqrt(typical / freedom)), least_noise)
            scale = _ROBUST_SCALE * noise
        before = cost(cameras, shares)

        parts = threaded_map(partial(_Share.reduced, cameras=cameras, noise=noise, scale=scale), shares, workers)
        system, slope = reduce(lambda a, b: (a[0] + b[0], a[1] + b[1]), parts)
        system = np.tril(system) + np.tril(system, -1).T
        information, gradient = tie @ (tie @ system).T + np.diag(prior), tie @ slope
        gradient[POSE * count :] += ((cameras.lenses - cameras.expected) / cameras.leeway**2).ravel()

        for _ in range(6):
            change = -np.linalg.solve(information + np.diag(damping * information.diagonal().clip(0) + 1), gradient)
            moved = _moved(cameras, change)
            follow = partial(_Share.following, cameras=moved, change=change[columns].reshape(count, CAMERA))
            trial = list(threaded_map(follow, shares, workers))
            if (after := cost(moved, trial)) < before:
                cameras, shares, damping = moved, trial, damping / 10
                break
            damping = max(damping * 30, 1e-6)
        if before - after < max(_CONVERGED, _OF_COST * before) and step:
            break
    directions, nearness = zip(*((share.tracks.directions, share.tracks.nearness) for share in shares), strict=True)
    tracks = replace(tracks, directions=np.concatenate(directions), nearness=np.concatenate(nearness))
    return Adjusted(cameras, tracks, noise, information)


@dataclass(frozen=True, eq=False)
class _Share:
    """Some of the points, with their observations in the order of the photos, and room for their equations."""

    tracks: Tracks
    starts: Int[np.ndarray, " points_and_one"]
    whitening: Float[np.ndarray, "observations 2 2"] | None
    slopes: Slopes
    weights: Float[np.ndarray, " observations"]
    roots: Float[np.ndarray, "points 4 3"]
    squares: Float[np.ndarray, " observations"]
    """Of the residuals."""

    def measured(self, cameras: Cameras, tracks: Tracks) -> "_Share":
        errors = residuals(cameras, tracks)
        errors = errors if self.whitening is None else np.einsum("nij,nj->ni", self.whitening, errors)
        return replace(self, tracks=tracks, squares=errors[:, 0] ** 2 + errors[:, 1] ** 2)

    def reduced(self, cameras: Cameras, noise: float, scale: float) -> tuple[np.ndarray, np.ndarray]:
        """Its part of the cameras' normal equations, below their diagonal, and of the gradient."""
        residuals(cameras, self.tracks, self.slopes)
        if self.whitening is not None:
            self.slopes[:] = self.whitening @ self.slopes
        self.weights[:] = (_CORRELATION * noise) ** -2 / (1 + self.squares / scale**2)
        size = CAMERA * len(cameras.placed)
        sums = np.zeros((size, size)), np.zeros(size)
        eliminate(self.slopes, self.weights, self.starts, self.tracks.photo, *sums, self.roots, np.zeros((3, size)))
        return sums

    def following(self, cameras: Cameras, change: Float[np.ndarray, "photos 10"]) -> "_Share":
        """Once the cameras that it was last `reduced` for have made this change, to become these."""
        moved = replace(self.tracks, directions=self.tracks.directions.copy(), nearness=self.tracks.nearness.copy())
        points = moved.directions, moved.nearness
        move_points(self.slopes, self.weights, self.starts, moved.photo, self.roots, change, *points)
        return self.measured(cameras, moved)


def _shares(tracks: Tracks, whitening: Float[np.ndarray, "observations 2 2"] | None) -> list[_Share]:
    starts = np.concatenate([[0], np.cumsum(tracks.lengths)])
    order = np.argsort(tracks.point * (tracks.photo.max() + 1) + tracks.photo, kind="stable")
    steps = np.linspace(0, len(order), np.clip(len(order) // _SHARE, 1, WORKERS) + 1)
    shares = []
    for first, last in pairwise(np.searchsorted(starts, steps)):
        own, seen = slice(first, last), order[starts[first] : starts[last]]
        points = tracks.origins[own], tracks.directions[own], tracks.nearness[own]
        part = Tracks(
            *points, tracks.point[seen] - first, tracks.keypoint[seen], tracks.photo[seen], tracks.pixels[seen]
        )
        room = map(np.empty, [(len(seen), 2, ERROR + 1), (len(seen),), (last - first, 4, 3), (0,)])
        known = None if whitening is None else whitening[seen]
        shares.append(_Share(part, starts[first : last + 1] - starts[first], known, *room))
    return shares


def _moved(cameras: Cameras, change: Float[np.ndarray, " parameters"]) -> Cameras:
    poses, lenses = np.split(change, [POSE * len(cameras.placed)])
    poses = poses.reshape(-1, POSE)
    return replace(
        cameras,
        rotations=cameras.rotations @ Rotation.from_rotvec(poses[:, :3]).as_matrix(),
        positions=cameras.positions + poses[:, 3:],
        lenses=cameras.lenses + lenses.reshape(-1, LENS).clip(-0.5, 0.5),
    )
