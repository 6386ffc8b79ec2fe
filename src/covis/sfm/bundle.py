"""Bundle adjustment, with a prior on each lens, and how well it settles the rotations.

A few photos seldom fix a focal length. Holding it is then wrong by however much the guess is, and freeing it lets it
run away; a prior does neither, and its doubt reaches the rotations' covariance.
"""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float
from scipy.sparse import bsr_array, csr_array
from scipy.spatial.transform import Rotation

from covis.sfm.cameras import Cameras, unit
from covis.sfm.tracks import Tracks

_POSE, _LENS = 6, 4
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
        turns = (_POSE * np.arange(count)[:, None] + np.arange(3)).ravel()
        # A faint prior fixes where the world is, which no rotation between two photos depends on.
        covariance = np.linalg.inv(self.information + np.eye(len(self.information)))[np.ix_(turns, turns)]
        traces = np.einsum("iaja->ij", covariance.reshape(count, 3, count, 3))
        return np.degrees(np.sqrt((traces.diagonal()[:, None] + traces.diagonal() - 2 * traces).clip(0)))


def residuals(cameras: Cameras, tracks: Tracks) -> Float[np.ndarray, "observations 2"]:
    """From each keypoint to where its point projects, in pixels."""
    return _project(cameras, tracks)[-1]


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
    count, points = len(cameras.placed), len(tracks.nearness)
    size = _POSE * count + cameras.lenses.size
    columns = np.hstack(
        [np.arange(_POSE * count).reshape(count, -1), _POSE * count + _LENS * cameras.lens_of[:, None] + range(_LENS)]
    ).ravel()
    tie = csr_array((np.ones(len(columns)), (columns, np.arange(len(columns)))), (size, len(columns)))
    each = np.arange(len(tracks.point))
    by_point = csr_array((np.ones(len(each)), (tracks.point, each)), (points, len(each)))
    of_photo = [np.flatnonzero(tracks.photo == photo) for photo in range(count)]
    prior = np.concatenate([np.zeros(_POSE * count), cameras.leeway.ravel() ** -2])
    starts = np.concatenate([[0], np.cumsum(tracks.lengths)])
    width = _POSE + _LENS

    def whitened(values: np.ndarray) -> np.ndarray:
        return values if whitening is None else (whitening @ np.atleast_3d(values)).reshape(values.shape)

    def cost(cameras: Cameras, errors: np.ndarray) -> float:
        data = np.log1p((errors**2).sum(1) / scale**2).sum() * (scale / (_CORRELATION * noise)) ** 2
        return data + (((cameras.lenses - cameras.expected) / cameras.leeway) ** 2).sum()

    damping, information, noise = 1e-4, np.diag(prior), least_noise
    for step in range(steps):
        errors, by_camera, by_place, axes = _linearise(cameras, tracks)
        errors, by_camera, by_place = map(whitened, (errors, by_camera, by_place))
        if whitening is not None:
            noise, scale = 1, _ROBUST_SCALE
        elif step < 2:
            # Each point absorbs three of its residuals.
            freedom = max(1 - 1.5 * points / len(each), 0.25)
            noise = max(float(np.median(np.linalg.norm(errors, axis=1))) / np.sqrt(freedom), least_noise)
            scale = _ROBUST_SCALE * noise
        weights = 1 / (_CORRELATION * noise * np.sqrt(1 + (errors**2).sum(1) / scale**2))
        before = cost(cameras, errors)
        errors, by_camera, by_place = (
            errors * weights[:, None],
            *(j * weights[:, None, None] for j in (by_camera, by_place)),
        )

        # The normal equations, in blocks.
        own, slope = np.zeros((count * width,) * 2), np.zeros((count, width))
        for photo, rows in enumerate(of_photo):
            block, jacobian = slice(photo * width, (photo + 1) * width), by_camera[rows].reshape(-1, width)
            own[block, block], slope[photo] = jacobian.T @ jacobian, errors[rows].ravel() @ jacobian
        transposed = by_place.swapaxes(1, 2)
        place = (by_point @ (transposed @ by_place).reshape(-1, 9)).reshape(-1, 3, 3)
        place_slope = by_point @ np.einsum("nij,ni->nj", by_place, errors)
        whiten = _inverse_root(place + 1e-3 * np.eye(3))
        mixed = bsr_array(
            (whiten[tracks.point] @ transposed @ by_camera, tracks.photo, starts), (3 * points, count * width)
        )
        place_slope = np.einsum("nij,nj->ni", whiten, place_slope).ravel()
        information = tie @ (tie @ (own - (mixed.T @ mixed).toarray())).T + np.diag(prior)
        gradient = tie @ (slope.ravel() - place_slope @ mixed)
        gradient[_POSE * count :] += ((cameras.lenses - cameras.expected) / cameras.leeway**2).ravel()

        for _ in range(6):
            damped = information + np.diag(damping * information.diagonal().clip(0) + 1)
            change = -np.linalg.solve(damped, gradient)
            moves = -np.einsum("nji,nj->ni", whiten, (place_slope + mixed @ (change @ tie)).reshape(-1, 3))
            moved = (
                _moved(cameras, change),
                replace(
                    tracks,
                    directions=tracks.directions + np.einsum("ni,nij->nj", moves[:, :2], axes),
                    nearness=tracks.nearness + moves[:, 2],
                ),
            )
            if (after := cost(moved[0], whitened(residuals(*moved)))) < before:
                (cameras, tracks), damping = moved, damping / 10
                break
            damping = max(damping * 30, 1e-6)
        if before - after < max(_CONVERGED, _OF_COST * before) and step:
            break
    return Adjusted(cameras, tracks, noise, information)


def _inverse_root(matrices: Float[np.ndarray, "n 3 3"]) -> Float[np.ndarray, "n 3 3"]:
    """The inverses of the Cholesky factors. NumPy's own routines take ten times as long on matrices this small."""
    (aa, _, _), (ab, bb, _), (ac, bc, cc) = matrices.transpose(1, 2, 0)
    a = 1 / np.sqrt(aa)
    ba, ca = ab * a, ac * a
    b = 1 / np.sqrt((bb - ba**2).clip(1e-9))
    cb = (bc - ba * ca) * b
    c = 1 / np.sqrt((cc - ca**2 - cb**2).clip(1e-9))
    zero = np.zeros_like(a)
    rows = [a, zero, zero, -ba * a * b, b, zero, (ba * cb * b - ca) * a * c, -cb * b * c, c]
    return np.stack(rows, axis=1).reshape(-1, 3, 3)


def _moved(cameras: Cameras, change: Float[np.ndarray, " parameters"]) -> Cameras:
    poses, lenses = np.split(change, [_POSE * len(cameras.placed)])
    poses = poses.reshape(-1, _POSE)
    return replace(
        cameras,
        rotations=cameras.rotations @ Rotation.from_rotvec(poses[:, :3]).as_matrix(),
        positions=cameras.positions + poses[:, 3:],
        lenses=cameras.lenses + lenses.reshape(-1, _LENS).clip(-0.5, 0.5),
    )


def _project(cameras: Cameras, tracks: Tracks) -> tuple[np.ndarray, ...]:
    photo, sights = tracks.photo, tracks.sights(cameras)
    local = np.einsum("nij,nj->ni", cameras.rotations[photo], sights)
    depth = local[:, 2:].clip(1e-6)
    plane = local[:, :2] / depth
    squared = (plane**2).sum(1, keepdims=True)
    offsets = cameras.focals[photo, None] * (1 + cameras.bends[photo, None] * squared) * plane
    return sights, depth, plane, squared, offsets, offsets + cameras.centres[photo] - tracks.pixels


def _linearise(cameras: Cameras, tracks: Tracks) -> tuple[np.ndarray, ...]:
    """The residuals; their slopes by the camera's ten parameters and the point's three; and each point's axes."""
    photo, point = tracks.photo, tracks.point
    sights, depth, plane, squared, offsets, errors = _project(cameras, tracks)
    focal, bend, rotations = cameras.focals[photo, None], cameras.bends[photo, None], cameras.rotations[photo]
    by_sight = (rotations[:, :2] - plane[..., None] * rotations[:, 2:]) * (focal / depth)[..., None]
    outward = np.einsum("ni,nij->nj", plane, by_sight)[:, None]
    by_sight = (1 + bend * squared)[..., None] * by_sight + (2 * bend * plane)[..., None] * outward

    by_camera = np.zeros((len(photo), 2, _POSE + _LENS))
    by_camera[..., :3] = np.cross(sights[:, None], by_sight)
    by_camera[..., 3:6] = -tracks.nearness[point, None, None] * by_sight
    by_camera[..., 6], by_camera[..., 7] = offsets, focal * squared * plane
    by_camera[:, 0, 8] = by_camera[:, 1, 9] = cameras.sizes.max(1)[photo]

    first = unit(np.cross(tracks.directions, np.eye(3)[np.abs(tracks.directions).argmin(1)]))
    axes = np.stack([first, unit(np.cross(tracks.directions, first))], axis=1)
    ways = np.concatenate([axes[point], (tracks.origins[point] - cameras.positions[photo])[:, None]], axis=1)
    return errors, by_camera, by_sight @ ways.swapaxes(1, 2), axes
