"""Two-view geometry."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from covis.geometry.camera import Camera, dehomogenise, homogenise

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
        relative = second.world_to_camera @ np.linalg.inv(first.world_to_camera)
        homography = second.intrinsics @ relative[:3, :3] @ np.linalg.inv(first.intrinsics)
        return PlaneParallax(homography, second.intrinsics @ relative[:3, 3])

    @staticmethod
    def fit(fundamental: Float[np.ndarray, "3 3"], first: Pixels, second: Pixels) -> "PlaneParallax":
        """Factor a fundamental matrix, with the reference plane through the middle of the matches."""
        epipole = np.linalg.svd(fundamental)[0][:, 2]
        base = _cross_matrix(epipole) @ fundamental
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
        return _cross_matrix(self.epipole) @ self.homography

    def warp(self, pixels: Pixels, parallax: Float[np.ndarray, "*batch"]) -> Pixels:
        """Where pixels of the first view lie in the second, in the precision of `pixels`."""
        homography, epipole = self.homography.astype(pixels.dtype), self.epipole.astype(pixels.dtype)
        return dehomogenise(homogenise(pixels) @ homography.T + parallax[..., None] * epipole)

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


def _cross_matrix(vector: Float[np.ndarray, "3"]) -> Float[np.ndarray, "3 3"]:
    return np.cross(np.eye(3), vector)


def epipolar_distance(fundamental: Float[np.ndarray, "3 3"], first: Pixels, second: Pixels) -> np.ndarray:
    """The mean of each match's two distances to its epipolar lines, in pixels."""
    a, b = homogenise(first), homogenise(second)
    line_in_second, line_in_first = a @ fundamental.T, b @ fundamental
    lengths = (np.maximum(np.hypot(line[..., 0], line[..., 1]), 1e-30) for line in (line_in_first, line_in_second))
    return np.abs((line_in_second * b).sum(-1)) * sum(0.5 / length for length in lengths)
