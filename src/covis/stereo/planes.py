"""A slanted plane for each pixel: its inverse depth ρ, and ρ's slopes in x and y. On any plane, ρ is linear in both."""

import cv2
import numpy as np
from jaxtyping import Float, Float32
from scipy.spatial import KDTree

from covis.geometry.arrays import Plane
from covis.geometry.camera import pixel_centres

Planes = Float32[np.ndarray, "3 height width"]

_FITTED = 10  # The sparse points that give each one its slopes.
_ROUGH, _CLOSE = 0.02, 0.003  # Relative errors of ρ below which points weigh alike: at first, and off a fitted plane.


def through_points(pixels: Float[np.ndarray, "n 2"], rho: Float[np.ndarray, " n"], shape: tuple[int, int]) -> Planes:
    """Each pixel continues the nearest sparse point, along a plane fitted robustly to that point's neighbours."""
    tree = KDTree(pixels)
    near = tree.query(pixels, k=min(_FITTED, len(pixels)))[1]
    terms = np.concatenate([np.ones((*near.shape, 1)), pixels[near] - pixels[:, None]], axis=-1)
    values, usual = rho[near], np.median(rho[near], axis=1, keepdims=True)
    weights = 1 / (np.abs(values / usual - 1) + _ROUGH)
    for _ in range(3):
        weighted = (terms * (weights / weights.mean(1, keepdims=True))[..., None]).swapaxes(1, 2)
        fitted = np.linalg.solve(weighted @ terms + np.diag([0, 1, 1]), weighted @ values[..., None])
        weights = 1 / (np.abs((terms @ fitted)[..., 0] - values) / usual + _CLOSE)
    grid = pixel_centres(*shape)
    nearest = tree.query(grid)[1]
    slopes = fitted[nearest, 1:, 0]
    continued = np.maximum(rho[nearest] + ((grid - pixels[nearest]) * slopes).sum(-1), rho.min() / 2)
    return np.array([continued, slopes[..., 0], slopes[..., 1]], np.float32)


def tangent_to(rho: Plane) -> Planes:
    """The planes of a dense map, with the slopes smoothed."""
    slopes = (cv2.Sobel(cv2.blur(rho, (3, 3)), -1, *order, scale=1 / 8) for order in ((1, 0), (0, 1)))
    return np.array([rho, *(cv2.medianBlur(slope, 5) for slope in slopes)])


def despeckled(planes: Planes) -> Planes:
    return np.array([cv2.medianBlur(layer, 3) for layer in planes])


def resized(planes: Planes, shape: tuple[int, int]) -> Planes:
    """Each new pixel lies on the plane of the old one that holds its centre, so edges stay sharp."""
    down, across = (old / new for old, new in zip(planes.shape[1:], shape, strict=True))
    y, x = (np.arange(shape[0]) + 0.5) * down, (np.arange(shape[1]) + 0.5) * across
    rho, by_x, by_y = planes.take(y.astype(int), axis=1).take(x.astype(int), axis=2)
    rise = by_x * (x % 1 - 0.5).astype(np.float32) + by_y * (y[:, None] % 1 - 0.5).astype(np.float32)
    return np.array([rho + rise.clip(-rho / 2, rho), by_x * across, by_y * down])


def creases(planes: Planes) -> Plane:
    """How far in ρ the furthest of each pixel's eight neighbours lies off its plane."""
    rho, by_x, by_y = planes
    padded, (height, width) = np.pad(rho, 1, "reflect", reflect_type="odd"), rho.shape
    furthest = np.zeros_like(rho)
    for row, column in np.ndindex(3, 3):
        expected = rho + (column - 1) * by_x + (row - 1) * by_y
        furthest = np.maximum(furthest, np.abs(padded[row : row + height, column : column + width] - expected))
    return furthest
