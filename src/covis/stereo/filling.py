"""Continuing known values into the pixels around them, up to the image's edges."""

import cv2
import numpy as np
from jaxtyping import Float, Shaped

from covis.geometry.arrays import Mask, Plane
from covis.runtime.kernels import kernel

_ROUNDS = 3


def smooth(
    values: Plane,
    weights: Shaped[np.ndarray, "height width"],
    guide: Float[np.ndarray, "height width 3"] | None,
    reach: float,
    edge: float = 0.03,
) -> Plane:
    """A weighted mean over about `reach` pixels, which a step of `edge` in the guide's colour hinders.

    It is the fast global smoother of Min et al. (2014): least squares along columns and rows in turn.
    """
    if guide is None:
        links = [np.ones(shape, np.float32) for shape in (values.shape, values.shape[::-1])]
    else:
        to_exponent = np.full((1, 3), -1 / (3 * edge), np.float32)
        changes = cv2.absdiff(guide[1:], guide[:-1]), cv2.absdiff(guide[:, 1:], guide[:, :-1])
        down, across = (np.exp(cv2.transform(change, to_exponent)) + np.float32(1e-4) for change in changes)
        links = [down, cv2.transpose(across)]
    # The mean, at a vanishing weight, settles the pixels that nothing reaches.
    tiny = np.float32(1e-20)
    sums = [np.where(weights > 0, values * weights, 0).astype(np.float32), weights.astype(np.float32)]
    sums = [sums[0] + tiny * (sums[0].sum() / max(sums[1].sum(), tiny)), sums[1] + tiny]
    for turn in range(2 * _ROUNDS):
        _solve_columns(sums[0], sums[1], links[turn % 2] * np.float32(reach**2 / 2 / 4 ** (turn // 2)))
        sums = [cv2.transpose(plane) for plane in sums]
    return sums[0] / sums[1]


@kernel
def _solve_columns(first: Plane, second: Plane, links: Plane) -> None:
    """(I + the Laplacian of `links`)⁻¹ on both planes, in place, by the Thomas algorithm."""
    height, width = first.shape
    one = np.float32(1)
    carried, slack = np.empty((height, width), np.float32), np.ones(width, np.float32)
    for y in range(height - 1):
        for x in range(width):
            inverse = one / (slack[x] + links[y, x])
            carried[y, x] = links[y, x] * inverse
            slack[x] = one + slack[x] * carried[y, x]
            first[y + 1, x] += carried[y, x] * first[y, x]
            second[y + 1, x] += carried[y, x] * second[y, x]
            first[y, x] *= inverse
            second[y, x] *= inverse
    for x in range(width):
        first[-1, x] /= slack[x]
        second[-1, x] /= slack[x]
    for y in range(height - 2, -1, -1):
        for x in range(width):
            first[y, x] += carried[y, x] * first[y + 1, x]
            second[y, x] += carried[y, x] * second[y + 1, x]


def drop_specks(mask: Mask, area: int, weights: Plane | None = None) -> Mask:
    """Without the connected regions smaller than `area`, in which each pixel counts as its weight, or as 1."""
    labels = cv2.connectedComponents(mask.view(np.uint8), connectivity=4)[1]
    return mask & (np.bincount(labels.ravel(), None if weights is None else weights.ravel()) >= area).take(labels)
