"""The one camera type."""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from torch import Tensor

from covis.runtime.errors import CovisError


@dataclass(frozen=True, eq=False)
class Camera:
    """A pinhole camera. The top-left pixel covers [0, 1)², so a centred principal point is (width/2, height/2)."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    world_to_camera: Float[np.ndarray, "4 4"] = field(default_factory=lambda: np.eye(4))

    def __post_init__(self) -> None:
        pose = as_float64(self.world_to_camera)
        object.__setattr__(self, "world_to_camera", pose)
        for name, kind in dict(width=int, height=int, fx=float, fy=float, cx=float, cy=float).items():
            object.__setattr__(self, name, kind(as_float64(getattr(self, name))))
        if pose.shape != (4, 4) or not np.isfinite([*pose.flat, self.fx, self.fy, self.cx, self.cy]).all():
            raise CovisError("a camera needs finite intrinsics and a finite 4×4 world_to_camera matrix")
        require_last_row(pose)
        if min(self.width, self.height, self.fx, self.fy) <= 0:
            raise CovisError("a camera needs a positive size and focal length")
        if not np.allclose(self.rotation @ self.rotation.T, np.eye(3), atol=1e-2) or np.linalg.det(self.rotation) < 0:
            raise CovisError("a camera's world_to_camera matrix must be a rotation and a translation")

    @property
    def intrinsics(self) -> Float[np.ndarray, "3 3"]:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]])

    @property
    def rotation(self) -> Float[np.ndarray, "3 3"]:
        """World to camera: the rows are the camera's right, down and forward directions."""
        return self.world_to_camera[:3, :3]

    @property
    def translation(self) -> Float[np.ndarray, "3"]:
        return self.world_to_camera[:3, 3]

    @property
    def position(self) -> Float[np.ndarray, "3"]:
        return -self.rotation.T @ self.translation

    def placed(self, rotation: Float[np.ndarray, "3 3"], position: Float[np.ndarray, "3"]) -> "Camera":
        """The same lens with another world-to-camera rotation and position."""
        pose = np.eye(4)
        pose[:3] = np.column_stack([rotation, -rotation @ position])
        return self.posed(pose)

    def posed(self, world_to_camera: Float[np.ndarray, "4 4"]) -> "Camera":
        return replace(self, world_to_camera=world_to_camera)

    def shifted(self, origin: Float[np.ndarray, "3"]) -> "Camera":
        """In a world whose origin is at this point of the present one."""
        if not origin.any():
            return self
        pose = self.world_to_camera.copy()
        pose[:3, 3] += self.rotation @ origin
        return self.posed(pose)

    def turned(self, quarters: int) -> "Camera":
        """For the picture turned anticlockwise, as by `np.rot90`."""
        if not quarters % 4:
            return self
        pose = self.world_to_camera[[1, 0, 2, 3]] * [[1], [-1], [1], [1]]
        return Camera(self.height, self.width, self.fy, self.fx, self.cy, self.width - self.cx, pose).turned(
            quarters - 1
        )

    def resized(self, width: int, height: int) -> "Camera":
        x, y = width / self.width, height / self.height
        return Camera(width, height, self.fx * x, self.fy * y, self.cx * x, self.cy * y, self.world_to_camera)

    def square(self, left: float | None = None, top: float | None = None) -> "Camera":
        """Cropped to a square of its short side: the central one, or the one with this corner."""
        side = min(self.width, self.height)
        left, top = (self.width - side) / 2 if left is None else left, (self.height - side) / 2 if top is None else top
        return replace(self, width=side, height=side, cx=self.cx - left, cy=self.cy - top)

    def project(
        self, points: Float[np.ndarray, "*batch 3"]
    ) -> tuple[Float[np.ndarray, "*batch 2"], Float[np.ndarray, "*batch"]]:
        """Pixel positions and depths of world points."""
        local = points @ self.rotation.T + self.translation
        return dehomogenise(local @ self.intrinsics.T), local[..., 2]

    def unproject(
        self, pixels: Float[np.ndarray, "*batch 2"], depth: Float[np.ndarray, "*batch"]
    ) -> Float[np.ndarray, "*batch 3"]:
        rays = homogenise(pixels) @ np.linalg.inv(self.intrinsics).T
        return (rays * depth[..., None] - self.translation) @ self.rotation


def as_float64(values: Any) -> np.ndarray:
    """A copy of an array or a number, or of a tensor on any device."""
    return np.array(values.detach().cpu().double().numpy() if isinstance(values, Tensor) else values, np.float64)


def require_last_row(pose: Float[np.ndarray, "rows 4"]) -> None:
    if np.abs(pose[3:, :3]).sum() > 1e-4:
        raise CovisError("the pose matrix is transposed: its translation must be in the last column, not the last row")


def same_shape(first: tuple[float, float], second: tuple[float, float]) -> bool:
    """Whether a picture of one width and height could be the other resized."""
    return abs(first[0] * second[1] / (first[1] * second[0]) - 1) <= 0.02 + 1 / min(*first, *second)


def homogenise(pixels: Float[np.ndarray, "*batch 2"]) -> Float[np.ndarray, "*batch 3"]:
    return np.concatenate([pixels, np.ones_like(pixels[..., :1])], axis=-1)


def dehomogenise(points: Float[np.ndarray, "*batch 3"]) -> Float[np.ndarray, "*batch 2"]:
    return divide(*np.moveaxis(points, -1, 0))


def divide(
    x: Float[np.ndarray, "*batch"], y: Float[np.ndarray, "*batch"], w: Float[np.ndarray, "*batch"]
) -> Float[np.ndarray, "*batch 2"]:
    """Homogeneous coordinates to pixels. Points behind the camera land far outside any frame."""
    ahead, inverse = w > 1e-12, 1 / np.maximum(w, 1e-12)
    return np.stack([np.where(ahead, x * inverse, -1e6), np.where(ahead, y * inverse, -1e6)], axis=-1)


@lru_cache(maxsize=8)
def pixel_centres(height: int, width: int) -> Float[np.ndarray, "height width 2"]:
    """The (x, y) position of each pixel. The array is shared, and read-only."""
    grid = np.stack(np.meshgrid(np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)), -1) + 0.5
    grid.flags.writeable = False
    return grid


def inside[Array: (np.ndarray, Tensor)](
    pixels: Float[Array, "*batch 2"], height: int, width: int
) -> Bool[Array, "*batch"]:
    x, y = pixels[..., 0], pixels[..., 1]
    return (x >= 0) & (x < width) & (y >= 0) & (y < height)
