"""Do tracks over three frames fit one rigid scene? Two views take any change along their epipolar lines for depth, but
a third needs the same depth again."""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree

from covis.geometry.camera import homogenise
from covis.geometry.sampling import sample
from covis.matching.outlines import Matrix
from covis.matching.prepared import PreparedFrame
from covis.matching.tracking import follow_flow, track_corners

Tracks = Float[np.ndarray, "views n 2"]
Others = Float[np.ndarray, "others n 2"]
Fit = tuple[float, Others, Others]
"""The robust cost, the misses and the epipolar lines."""
_LEAST_TRACKS = 30  # Each view takes 11 parameters.
_ROUNDNESS = 0.1  # The least ratio of a corner's two curvatures. A point on an edge slides along it.
_ROUNDS = 15
_NOISE = 0.3  # Pixels. The fit gives less weight to tracks that miss by more.
_NEIGHBOURS = 11  # A deformation moves a track's neighbours too. A corner on an occluding outline does not.
_HALF_MISS = 0.35  # The miss, in pixels, that costs half of the most that one can cost.
_MAX_ERROR = 0.25  # The content is misplaced, but it is the same, and stabilised real footage has such misses too.


def find_tracks(own: PreparedFrame, others: Sequence[PreparedFrame], guesses: Sequence[Matrix]) -> Tracks | None:
    """Corners in all the views, with the middle one first, or None if there are too few.

    Each view is matched straight to the middle one: the video's tracks drift by more than is measured here.

    Args:
        own: The middle view.
        others: Those before and after it.
        guesses: Rough maps from the middle view to the others. Without them the fastest corners are lost.
    """
    if len(own.corners) < _LEAST_TRACKS:
        return None
    tracks, corners = np.full((1 + len(others), len(own.corners), 2), np.nan), KDTree(own.corners)
    tracks[0] = own.corners
    for found, other, guess in zip(tracks[1:], others, guesses, strict=True):
        matches = track_corners(own, other, follow_flow(own, other, guess))
        matches = matches[sample(other.mask, matches[None, :, 1])[0]] if len(matches) else matches
        found[corners.query(matches[:, 0])[1]] = matches[:, 1]
    curvatures = cv2.cornerEigenValsAndVecs(own.detail, 11, 3)[tuple(own.corners[:, ::-1].astype(int).T)][:, :2]
    kept = np.isfinite(tracks).all((0, 2)) & (curvatures.min(1) > _ROUNDNESS * curvatures.max(1))
    return tracks[:, kept] if kept.sum() >= _LEAST_TRACKS else None


def track_error(tracks: Tracks) -> float:
    """From 0 to 0.25, by how many tracks miss along their epipolar lines, and how far. What lies across the lines is in
    the pair's score already."""
    errors, lines = misses(tracks)
    along = shared_by_neighbours(tracks, lines * (errors * lines).sum(-1, keepdims=True))
    squared = (along**2).sum(-1).max(0)
    return _MAX_ERROR * float(np.mean(squared / (squared + _HALF_MISS**2)))


def shared_by_neighbours(tracks: Tracks, errors: Others) -> Others:
    return np.median(errors[:, KDTree(tracks[0]).query(tracks[0], _NEIGHBOURS)[1]], axis=2)


def misses(tracks: Tracks) -> tuple[Others, Others]:
    """By how many pixels each other view misses the best projective scene, and the directions of its epipolar lines.

    The scene is x′ ∼ H·x + ρ·e′, with one ρ for a track. No focal length is needed, and a pan is no special case.
    """
    own, seen, spread = _normalised(tracks)
    _, errors, lines = _best_fit(own, seen, _NOISE / spread)
    return spread * errors, lines / (np.linalg.norm(lines, axis=-1, keepdims=True) + 1e-30)


def _normalised(tracks: Tracks) -> tuple[Float[np.ndarray, "n 3"], Others, float]:
    spread = tracks[0].std(0).max() + 1e-9
    points = (tracks - tracks[0].mean(0)) / spread
    return homogenise(points[0]), points[1:], spread


def _best_fit(own: Float[np.ndarray, "n 3"], seen: Others, noise: float) -> Fit:
    """From each of the two strongest patterns in what homographies leave over: with little parallax, the first may be
    the lens's."""
    offsets = _sightings(own, seen, np.zeros(len(own)), np.ones(len(own)))[0]
    patterns = np.linalg.svd(offsets.swapaxes(0, 1).reshape(len(own), -1), full_matrices=False)[0].T
    return min((_fitted(own, seen, rho, noise) for rho in patterns[:2]), key=lambda fit: fit[0])


def _fitted(own: Float[np.ndarray, "n 3"], seen: Others, rho: Float[np.ndarray, " n"], noise: float) -> Fit:
    """Each view's H and e′ and each track's ρ are fitted in turn."""
    weights = np.ones(len(own))
    for _ in range(_ROUNDS):
        offsets, lines = _sightings(own, seen, rho, weights)
        rho = np.einsum("vnc,vnc->n", offsets, lines) / (np.einsum("vnc,vnc->n", lines, lines) + 1e-30)
        weights = _robust(errors := offsets - rho[:, None] * lines, noise)
    return float(-np.log(weights).sum()), errors, lines


def _robust(errors: Others, noise: float) -> Float[np.ndarray, " n"]:
    return 1 / (1 + np.einsum("vnc,vnc->n", errors, errors) / len(errors) / noise**2)


def _sightings(
    own: Float[np.ndarray, "n 3"], seen: Others, rho: Float[np.ndarray, " n"], weights: Float[np.ndarray, " n"]
) -> tuple[Others, Others]:
    """Under the best cameras: the tracks' offsets from where the homographies alone put them, and how ρ moves them."""
    cameras = _cameras(np.column_stack([own, rho]), seen, weights)
    flat, epipoles = own @ cameras[..., :3].swapaxes(1, 2), cameras[:, None, :, 3]
    return seen * flat[..., 2:] - flat[..., :2], epipoles[..., :2] - seen * epipoles[..., 2:]


def _cameras(
    points: Float[np.ndarray, "n 4"], seen: Others, weights: Float[np.ndarray, " n"]
) -> Float[np.ndarray, "others 3 4"]:
    """By weighted linear least squares, with the third coordinate of the tracks' centre held at 1."""
    rows = np.zeros((*seen.shape, 11))
    rows[:, :, 0, :4] = rows[:, :, 1, 4:8] = points
    rows[..., 8:] = -seen[..., None] * points[:, None, [0, 1, 3]]
    rows = rows.reshape(len(seen), -1, 11)
    weighted = rows.swapaxes(1, 2) * weights.repeat(2)
    solved = np.linalg.solve(weighted @ rows + 1e-9 * np.eye(11), weighted @ seen.reshape(len(seen), -1, 1))
    return np.insert(solved[..., 0], 10, 1, axis=1).reshape(-1, 3, 4)
