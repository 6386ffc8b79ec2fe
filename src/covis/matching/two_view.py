"""Matches between two views with unknown cameras, and the rigid geometry that explains them."""

from collections.abc import Callable, Iterator
from typing import Any

import cv2
import numpy as np

from covis.geometry.camera import homogenise
from covis.geometry.epipolar import cross_matrix, epipolar_distance
from covis.geometry.sampling import distance
from covis.matching.keypoints import Matches, mutual_matches
from covis.matching.outlines import Hulls, Matrix, fit_to_outlines
from covis.matching.prepared import PreparedFrame
from covis.matching.tracking import follow_flow, track_corners

MIN_MATCHES = 12
_EASY_SHARE = 0.5
_NOISE, _OUTLIER = 0.3, 3.0  # Pixels from the epipolar line, at which a match has half its weight, and none.
_STEPS = 10
_DAMPING = 1e-7  # A plane leaves the epipole free.
_SAME_LINES = np.cos(np.radians(10))  # Two geometries whose epipolar lines mostly run this much alike are one.


def find_matches(first: PreparedFrame, second: PreparedFrame) -> Matches:
    """Tracked corners. Where few can be tracked, SIFT adds its own matches and a second guess at the motion."""
    guess = np.diag([second.shape[1] / first.shape[1], second.shape[0] / first.shape[0], 1])
    if first.tokens and second.tokens:
        guess = _rough_motion(mutual_matches(first.tokens, second.tokens, ratio=1), 16, guess)
    tracks = track_corners(first, second, follow_flow(first, second, guess))
    if len(tracks) > max(_EASY_SHARE * len(first.corners), 100):
        return tracks
    sift = mutual_matches(first.sift, second.sift, ratio=0.8)
    guess = _rough_motion(np.concatenate([sift, tracks[::4]]), 8, guess)
    again = track_corners(first, second, follow_flow(first, second, guess, fine=True))
    back = track_corners(second, first, follow_flow(second, first, np.linalg.inv(guess), fine=True))[:, ::-1]
    return np.concatenate([max(tracks, again, key=len), back, sift])


def motion_of(matches: Matches) -> float | None:
    """The median displacement, if there are enough matches to tell."""
    return float(np.median(distance(matches[:, 0], matches[:, 1]))) if len(matches) >= MIN_MATCHES else None


def _rough_motion(matches: Matches, tolerance: float, otherwise: Matrix) -> Matrix:
    if len(matches) < 6:
        return otherwise
    affine, inliers = cv2.estimateAffine2D(matches[:, 0].copy(), matches[:, 1].copy(), ransacReprojThreshold=tolerance)
    if affine is None or inliers.sum() < 6:
        return otherwise
    stretch = np.linalg.svd(affine[:, :2], compute_uv=False)
    plausible = np.linalg.det(affine[:, :2]) > 0 and stretch[0] < 2.5 * stretch[1] and 0.2 < stretch[0] < 5
    return np.vstack([affine, [0, 0, 1]]) if plausible else otherwise


def magsac(fit: Callable[..., Any], matches: Matches, *settings: float) -> tuple[Matrix | None, np.ndarray]:
    """OpenCV's robust fit and its inliers. Where no model fits, it sometimes returns none and sometimes raises."""
    try:
        return fit(matches[:, 0].copy(), matches[:, 1].copy(), cv2.USAC_MAGSAC, *settings)
    except cv2.error:
        return None, np.zeros((len(matches), 1), np.uint8)


def fundamental_candidates(matches: Matches, hulls: Hulls | None) -> Iterator[Matrix]:
    """MAGSAC's answer and others that fit nearly as many matches, the best fit first.

    When most matches lie on one plane they say little about the epipole, so the others start from that plane and a
    few common motions. For a true plane or a pure rotation, all of them are exact.
    """
    first, second = matches[:, 0], matches[:, 1]
    fundamental, _ = magsac(cv2.findFundamentalMat, matches, 1.0, 0.999, 2000)
    homography, _ = magsac(cv2.findHomography, matches, 1.5)
    starts = [] if fundamental is None else [fundamental]
    if homography is not None:
        epipoles = [1, 0, 0], [0, 1, 0], [1, 1, 0], [1, -1, 0], [*second.mean(0), 1]
        starts += [cross_matrix(np.array(epipole)) @ homography for epipole in epipoles]
    found = [_refine(start, matches) for start in starts] + starts[: fundamental is not None]
    found.sort(key=lambda candidate: misfit(candidate, matches))
    if hulls and homography is not None:
        yield from found[:1]
        yield fit_to_outlines(homography, hulls)
    supports = [(epipolar_distance(candidate, first, second) < 1).sum() for candidate in found]
    tried: list[np.ndarray] = []
    for candidate, support in zip(found, supports, strict=True):
        normals = homogenise(first) @ candidate[:2].T
        normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-30
        repeats = any(np.quantile(np.abs((normals * earlier).sum(1)), 0.25) > _SAME_LINES for earlier in tried)
        if not repeats and support >= 0.85 * supports[0]:
            tried.append(normals)
            yield candidate


def misfit(fundamental: Matrix, matches: Matches) -> float:
    """The mean robust cost of the matches' distances from their epipolar lines."""
    errors = epipolar_distance(fundamental, matches[:, 0], matches[:, 1])
    return float(np.log1p((errors.clip(max=_OUTLIER) / _NOISE) ** 2).mean())


def _refine(fundamental: Matrix, matches: Matches) -> Matrix:
    """Gauss-Newton on Sampson's distance, among the matrices of rank 2. To fit freely and cut the rank afterwards would
    undo much of the fit."""
    centre, spread = matches.mean((0, 1)), matches.std((0, 1)).mean() + 1e-9
    restore = np.array([[spread, 0, centre[0]], [0, spread, centre[1]], [0, 0, 1]])
    a, b = homogenise((matches.swapaxes(0, 1) - centre) / spread)
    fitted = restore.T @ fundamental @ restore
    for turn in range(_STEPS + 1):
        left, values, right = np.linalg.svd(fitted)
        fitted = (left * [1, values[1] / values[0], 0]) @ right
        if turn == _STEPS:
            break
        in_first, in_second = b @ fitted * [1, 1, 0], a @ fitted.T * [1, 1, 0]
        slopes = (in_first**2 + in_second**2).sum(1, keepdims=True) + 1e-12
        shifts = (b * (a @ fitted.T)).sum(1, keepdims=True) / slopes
        errors = (shifts * np.sqrt(slopes))[:, 0]
        rows = b[:, :, None] * (a - shifts * in_first)[:, None] - (shifts * in_second)[:, :, None] * a[:, None]
        # In the axes of the SVD, the first entry is the scale and the last would raise the rank.
        rows = rows.reshape(-1, 9) @ np.kron(left, right.T)[:, 1:-1] / np.sqrt(slopes)
        pixels = np.sqrt(2) * spread * np.abs(errors)
        weighted = rows.T * (pixels < _OUTLIER) / (1 + (pixels / _NOISE) ** 2)
        normal = weighted @ rows
        step = np.linalg.solve(normal + (_DAMPING * np.trace(normal) + 1e-12) * np.eye(7), weighted @ errors)
        fitted -= left @ np.pad(step, 1).reshape(3, 3) @ right
    fitted = np.linalg.inv(restore).T @ fitted @ np.linalg.inv(restore)
    return fitted / np.linalg.norm(fitted)
