"""Two-view geometry."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from covis.geometry.camera import Camera, dehomogenise, divide, homogenise

Pixels = Float[np.ndarray, "*batch 2"]


@dataclass(frozen=True, eq=False)
class PlaneParallax:
    """Every rigid map between two views: x′ ∼ H·x + ρ·e′, with one free number ρ for each pixel.

    With known cameras, H is the plane at infinity and ρ is inverse depth. Forward motion, rotation and zoom need no
    special case.
    """

    homography: Float[np.ndarray, "3 3"]
    epipole: Float[np.ndarray, "3"]

    @staticmethod
    def between(first: Camera, second: Camera) -> "PlaneParallax":
        homography = second.intrinsics @ second.rotation @ np.linalg.inv(first.intrinsics @ first.rotation)
        baseline = first.position - second.position
        if np.linalg.norm(baseline) < 1e-9 * np.linalg.norm(first.position):
            baseline = np.zeros(3)
        return PlaneParallax(homography, second.intrinsics @ second.rotation @ baseline)

    @staticmethod
    def fit(fundamental: Float[np.ndarray, "3 3"], first: Pixels, second: Pixels) -> "PlaneParallax":
        """Factor a fundamental matrix, with the reference plane through the middle of the matches."""
        epipole = np.linalg.svd(fundamental)[0][:, 2]
        base = cross_matrix(epipole) @ fundamental
        base /= np.linalg.norm(base)
        points = homogenise(first)
        parallax = PlaneParallax(base, epipole).parallax(first, second)
        # Parallax is ill-defined at the epipole, so weigh by the distance from it.
        reach = np.linalg.norm(epipole[:2] - second * epipole[2], axis=-1)
        weight = reach
        for _ in range(4):
            plane = np.linalg.lstsq(points * weight[:, None], parallax * weight, rcond=None)[0]
            residual = np.abs(points @ plane - parallax) * reach
            weight = reach / np.sqrt(residual + np.median(residual) + 1e-30)
        homography = base + np.outer(epipole, plane)
        return PlaneParallax(homography / np.median(points @ homography[2]), epipole)

    @property
    def fundamental(self) -> Float[np.ndarray, "3 3"]:
        return cross_matrix(self.epipole) @ self.homography

    def scaled(self, first: Float[np.ndarray, "2"], second: Float[np.ndarray, "2"]) -> "PlaneParallax":
        """For the two images resized by these (x, y) factors. ρ keeps its meaning."""
        before, after = np.append(first, 1), np.append(second, 1)
        return PlaneParallax(after[:, None] * self.homography / before, after * self.epipole)

    def warp(self, pixels: Pixels, parallax: Float[np.ndarray, "*batch"]) -> Pixels:
        """Where pixels of the first view lie in the second, in the precision of `pixels`."""
        mapping = np.column_stack([self.homography, self.epipole]).astype(pixels.dtype)
        x, y = pixels[..., 0], pixels[..., 1]
        return divide(*(a * x + b * y + c + d * parallax for a, b, c, d in mapping))

    def parallax(self, first: Pixels, second: Pixels) -> Float[np.ndarray, "*batch"]:
        """The ρ that takes each pixel of `first` closest to its match."""
        on_plane = homogenise(first) @ self.homography.T
        direction = self.epipole[:2] - second * self.epipole[2]
        offset = second * on_plane[..., 2:] - on_plane[..., :2]
        return (offset * direction).sum(-1) / ((direction**2).sum(-1) + 1e-30)

    def speed(self, pixels: Pixels, parallax: Float[np.ndarray, "*batch"]) -> Float[np.ndarray, "*batch"]:
        """Pixels moved in the second view for each unit of ρ."""
        point = homogenise(pixels) @ self.homography.T + parallax[..., None] * self.epipole
        direction = self.epipole[:2] - dehomogenise(point) * self.epipole[2]
        return np.linalg.norm(direction, axis=-1) / np.maximum(point[..., 2], 1e-12)


def cross_matrix(vector: Float[np.ndarray, "3"]) -> Float[np.ndarray, "3 3"]:
    return np.cross(np.eye(3), vector)


def epipolar_distance(fundamental: Float[np.ndarray, "3 3"], first: Pixels, second: Pixels) -> np.ndarray:
    """The mean of each match's two distances to its epipolar lines, in pixels."""
    a, b = homogenise(first), homogenise(second)
    line_in_second, line_in_first = a @ fundamental.T, b @ fundamental
    lengths = (np.maximum(np.hypot(line[..., 0], line[..., 1]), 1e-30) for line in (line_in_first, line_in_second))
    return np.abs((line_in_second * b).sum(-1)) * sum(0.5 / length for length in lengths)
