"""Cameras with no photo, near the training cameras, as FSGS and CoR-GS draw them."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from covis.geometry.camera import Camera
from covis.geometry.paths import look_at, nearest_to_axes
from covis.splatting.training_data import TrainingData

Sampler = Callable[[np.random.Generator], Camera]


def pseudo_cameras(data: TrainingData) -> Sampler:
    cameras = data.cameras
    positions = np.array([camera.position for camera in cameras])
    down, forward = np.mean([camera.rotation[1:] for camera in cameras], axis=0)
    if data.all_round:
        return _ellipse(cameras, positions, down)
    centre = positions.mean(0)
    axes = look_at(cameras[0], centre, centre + forward, down).rotation
    reach = np.abs((positions - centre) @ axes.T).max(0)
    near, far = np.quantile(data.depth_sample, [0.001, 0.999])
    target = centre + axes[2] / (0.25 / (0.9 * near) + 0.75 / (5 * far))
    return lambda random: look_at(cameras[0], centre + random.uniform(-reach, reach) @ axes, target, down)


def _ellipse(cameras: list[Camera], positions: Float[np.ndarray, "n 3"], down: Float[np.ndarray, "3"]) -> Sampler:
    centre, target = positions.mean(0), nearest_to_axes(cameras)
    axes = np.linalg.svd(positions - centre)[2]
    axes[2] *= -np.sign(axes[2] @ down) or 1
    middle = np.append(axes[:2] @ (target - centre), 0)
    offsets = (positions - centre) @ axes.T - middle
    radii, (low, high) = np.quantile(np.abs(offsets[:, :2]), 0.9, axis=0), np.quantile(offsets[:, 2], [0.1, 0.9])

    def draw(random: np.random.Generator) -> Camera:
        angle = random.uniform(0, 2 * np.pi)
        height = 0.1 * (low + (high - low) * (1 + np.cos(angle)) / 2)
        place = middle + np.array([radii[0] * np.cos(angle), radii[1] * np.sin(angle), height])
        return look_at(cameras[0], centre + place @ axes, target, -axes[2])

    return draw
