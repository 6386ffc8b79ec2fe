"""What the outlines of an object on a plain background say about the geometry between two views."""

import numpy as np
from jaxtyping import Float

from covis.geometry.camera import homogenise
from covis.geometry.epipolar import cross_matrix

Hulls = tuple[Float[np.ndarray, "n 2"], Float[np.ndarray, "m 2"]]
Matrix = Float[np.ndarray, "3 3"]


def outline_misfit(fundamental: Matrix, hulls: Hulls) -> float:
    """How far, in pixels, the epipolar lines of each outline miss the other. For a rigid object none does."""
    first, second = map(homogenise, hulls)
    misfit = 0.0
    for lines, points in ((first @ fundamental.T, second), (second @ fundamental, first)):
        gaps = lines @ points.T / (np.linalg.norm(lines[:, :2], axis=1, keepdims=True) + 1e-300)
        misfit += max(gaps.min(1).max(), -gaps.max(1).min(), 0)
    return misfit


def fit_to_outlines(homography: Matrix, hulls: Hulls) -> Matrix:
    """One plane leaves the epipole open, and the outlines' two tangent lines settle it."""
    centre, radius = hulls[1].mean(0), np.ptp(hulls[1], axis=0).max()
    epipoles = (
        np.append(np.array([np.cos(angle), np.sin(angle)]) + nearness * centre, nearness)
        for angle in np.radians(np.arange(0, 180, 4))
        for nearness in np.array([0, -0.1, 0.1, -0.2, 0.2]) / radius
    )
    return min((cross_matrix(epipole) @ homography for epipole in epipoles), key=lambda f: outline_misfit(f, hulls))
