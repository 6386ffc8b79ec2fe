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
    """MAGSAC's answer, then others that fit nearly as many matches.

    When most matches lie on one plane they say little about the epipole, so the others start from that plane and a
    few common motions. For a true plane or a pure rotation, all of them are exact.
    """
    first, second = matches[:, 0], matches[:, 1]
    fundamental, _ = magsac(cv2.findFundamentalMat, matches, 1.0, 0.999, 2000)
    support = 0
    if fundamental is not None:
        fundamental = min(fundamental, _refine(fundamental, matches), key=lambda candidate: _misfit(candidate, matches))
        support = (epipolar_distance(fundamental, first, second) < 1).sum()
        yield fundamental
    homography, _ = magsac(cv2.findHomography, matches, 1.5)
    if homography is None:
        return
    if hulls:
        yield fit_to_outlines(homography, hulls)
    for epipole in ([1, 0, 0], [0, 1, 0], [1, 1, 0], [1, -1, 0], [*second.mean(0), 1]):
        fundamental = _refine(cross_matrix(np.array(epipole)) @ homography, matches)
        if (epipolar_distance(fundamental, first, second) < 1).sum() >= 0.85 * support:
            yield fundamental


def _misfit(fundamental: Matrix, matches: Matches) -> float:
    return float(np.log1p((epipolar_distance(fundamental, matches[:, 0], matches[:, 1]).clip(max=3) / 0.3) ** 2).sum())


def _refine(fundamental: Matrix, matches: Matches) -> Matrix:
    centre, spread = matches.mean((0, 1)), matches.std((0, 1)).mean() + 1e-9
    normalise = np.array([[1, 0, -centre[0]], [0, 1, -centre[1]], [0, 0, spread]])
    a, b = homogenise(matches[:, 0]), homogenise(matches[:, 1])
    rows = np.einsum("ni,nj->nij", b @ normalise.T, a @ normalise.T).reshape(-1, 9)
    for _ in range(6):
        slope = ((a @ fundamental.T)[:, :2] ** 2 + (b @ fundamental)[:, :2] ** 2).sum(1)
        error = epipolar_distance(fundamental, matches[:, 0], matches[:, 1])
        weights = (error < 3) / (1 + (error / 0.3) ** 2) / (slope + 0.01 * slope.mean() + 1e-300)
        u, s, vt = np.linalg.svd(np.linalg.eigh(rows.T @ (rows * weights[:, None]))[1][:, 0].reshape(3, 3))
        fundamental = normalise.T @ (u * [s[0], s[1], 0]) @ vt @ normalise
        fundamental /= np.linalg.norm(fundamental)
    return fundamental
