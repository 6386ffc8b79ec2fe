"""Do tracks over three frames fit one rigid scene? Two views take any change along their epipolar lines for depth, but
a third needs the same depth again."""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree

from covis.geometry.camera import homogenise
from covis.geometry.frame import Frame
from covis.geometry.sampling import sample
from covis.matching.prepared import PreparedFrame
from covis.matching.tracking import follow_flow, track_corners
from covis.stereo.builtin import BuiltinStereo

Tracks = Float[np.ndarray, "views n 2"]
_LEAST_TRACKS = 30  # Each view takes 11 parameters.
_ROUNDNESS = 0.2  # The least ratio of a corner's two curvatures. A point on an edge slides along it.
_ROUNDS = 30
_NOISE = 0.3  # Pixels. The fit gives less weight to tracks that miss by more.
_NEIGHBOURS = 11  # A deformation moves a track's neighbours too. A corner on an occluding outline does not.
_HALF_MISS = 0.5  # The miss, in pixels, that counts as half a miss.


def track_error(frames: Sequence[Frame]) -> float | None:
    """About the share of the tracks that miss, in three frames in order. None if there are too few tracks."""
    before, middle, after = map(BuiltinStereo().encode, frames)
    tracks = _tracks(middle, (before, after))
    if tracks.shape[1] < _LEAST_TRACKS:
        return None
    nearest = KDTree(tracks[0]).query(tracks[0], _NEIGHBOURS)[1]
    squared = (np.median(misses(tracks)[:, nearest], axis=2) ** 2).sum(-1).max(0)
    return float(np.mean(squared**2 / (squared**2 + _HALF_MISS**4)))


def misses(tracks: Tracks) -> Float[np.ndarray, "others n 2"]:
    """By how many pixels, along its epipolar lines, each other view misses the best projective scene. What lies across
    the lines is in the pair's score already.

    The scene is x′ ∼ H·x + ρ·e′, with one ρ for a track. Each view's H and e′, and each track's ρ, are fitted in turn,
    from the strongest pattern in what homographies leave over. No focal length is needed, and a pan is no special case.
    """
    spread = tracks[0].std(0).max() + 1e-9
    points = (tracks - tracks[0].mean(0)) / spread
    own, seen = homogenise(points[0]), points[1:]
    weights, rho = np.ones(len(own)), np.zeros(len(own))
    for turn in range(_ROUNDS):
        cameras = _cameras(np.column_stack([own, rho]), seen, weights)
        flat = own @ cameras[..., :3].swapaxes(1, 2)
        offsets = seen * flat[..., 2:] - flat[..., :2]
        if turn == 0:
            rho = np.linalg.svd(offsets.swapaxes(0, 1).reshape(len(own), -1), full_matrices=False)[0][:, 0]
            continue
        epipoles = cameras[:, None, :, 3]
        lines = epipoles[..., :2] - seen * epipoles[..., 2:]
        rho = (offsets * lines).sum((0, 2)) / ((lines**2).sum((0, 2)) + 1e-30)
        errors = spread * (offsets - rho[:, None] * lines)
        weights = 1 / (1 + (errors**2).sum(-1).mean(0) / _NOISE**2)
    along = lines / (np.linalg.norm(lines, axis=-1, keepdims=True) + 1e-30)
    return along * (errors * along).sum(-1, keepdims=True)


def _tracks(own: PreparedFrame, others: Sequence[PreparedFrame]) -> Tracks:
    """Each view is matched straight to the first: the video's tracks drift by more than is measured here."""
    if len(own.corners) < _LEAST_TRACKS:
        return np.empty((1 + len(others), 0, 2))
    tracks, corners = np.full((1 + len(others), len(own.corners), 2), np.nan), KDTree(own.corners)
    tracks[0] = own.corners
    for found, other in zip(tracks[1:], others, strict=True):
        matches = track_corners(own, other, follow_flow(own, other, np.eye(3)))
        matches = matches[sample(other.mask, matches[None, :, 1])[0]] if len(matches) else matches
        found[corners.query(matches[:, 0])[1]] = matches[:, 1]
    curvatures = cv2.cornerEigenValsAndVecs(own.detail, 11, 3)[tuple(own.corners[:, ::-1].astype(int).T)][:, :2]
    return tracks[:, np.isfinite(tracks).all((0, 2)) & (curvatures.min(1) > _ROUNDNESS * curvatures.max(1))]


def _cameras(
    points: Float[np.ndarray, "n 4"], seen: Float[np.ndarray, "others n 2"], weights: Float[np.ndarray, " n"]
) -> Float[np.ndarray, "others 3 4"]:
    """By weighted linear least squares, with the third coordinate of the tracks' centre held at 1."""
    rows = np.zeros((*seen.shape, 11))
    rows[:, :, 0, :4] = rows[:, :, 1, 4:8] = points
    rows[..., 8:] = -seen[..., None] * points[:, None, [0, 1, 3]]
    rows = rows.reshape(len(seen), -1, 11)
    weighted = rows.swapaxes(1, 2) * weights.repeat(2)
    solved = np.linalg.solve(weighted @ rows + 1e-9 * np.eye(11), weighted @ seen.reshape(len(seen), -1, 1))
    return np.insert(solved[..., 0], 10, 1, axis=1).reshape(-1, 3, 4)
