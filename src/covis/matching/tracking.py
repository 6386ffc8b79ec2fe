"""Precise sparse matches from a rough guess at the motion."""

import cv2
import numpy as np
from jaxtyping import Float

from covis.geometry.camera import dehomogenise, homogenise, inside, pixel_centres
from covis.geometry.sampling import sample
from covis.matching.keypoints import Matches
from covis.matching.prepared import PreparedFrame

Positions = Float[np.ndarray, "height width 2"]
_PATCH = 13
_MIN_CORRELATION = 0.8


def follow_flow(
    first: PreparedFrame, second: PreparedFrame, guess: Float[np.ndarray, "3 3"], *, fine: bool = False
) -> Positions:
    """Free optical flow on top of a homography. It only proposes matches: the score never warps by it."""
    grid = pixel_centres(*first.shape)
    guess = guess.astype(np.float32)
    flow = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    flow.setVariationalRefinementIterations(0)
    flow.setPatchStride(4)
    flow.setFinestScale(0 if fine else 1)
    flow.setGradientDescentIterations(12)
    offsets = flow.calc(first.grey, sample(second.grey, dehomogenise(homogenise(grid) @ guess.T)), None)
    return dehomogenise(homogenise(grid + offsets) @ guess.T)


def track_corners(first: PreparedFrame, second: PreparedFrame, positions: Positions) -> Matches:
    """The first view's corners, refined by Lucas-Kanade from a dense guess, and kept if their patches correlate."""
    if not len(first.corners):
        return np.empty((0, 2, 2))
    grid = pixel_centres(*first.shape)
    positions = grid + cv2.GaussianBlur(positions - grid, (0, 0), 3, borderType=cv2.BORDER_REPLICATE)
    warped = sample(second.detail, positions)
    moved, found, _ = cv2.calcOpticalFlowPyrLK(
        first.detail, warped, first.corners - 0.5, None, winSize=(11, 11), maxLevel=0
    )
    moved = np.nan_to_num(moved) + 0.5
    window = (pixel_centres(_PATCH, _PATCH) - _PATCH / 2).reshape(-1, 2)
    a, b = (
        sample(image, centres[:, None] + window).astype(np.float32)
        for image, centres in ((first.detail, first.corners), (warped, moved))
    )
    a, b = a - a.mean(1, keepdims=True), b - b.mean(1, keepdims=True)
    correlation = (a * b).sum(1) / np.sqrt((a * a).sum(1) * (b * b).sum(1) + 1)
    targets = sample(positions, moved[None])[0]
    keep = (
        (found[:, 0] > 0)
        & (correlation > _MIN_CORRELATION)
        & inside(targets, *second.shape)
        & inside(moved, *first.shape)
    )
    return np.stack([first.corners, targets], axis=1)[keep].astype(np.float64)
