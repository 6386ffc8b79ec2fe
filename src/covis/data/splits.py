"""Which views train."""

from collections.abc import Sequence

import numpy as np

from covis.geometry.camera import Camera
from covis.runtime.errors import CovisError


def benchmark_split(count: int, views: int) -> tuple[list[int], list[int]]:
    """Training and test indices by the LLFF and Mip-NeRF 360 protocol: every eighth image is a test view."""
    others = [index for index in range(count) if index % 8]
    if not 2 <= views <= len(others):
        raise CovisError(f"cannot train on {views} views: at least 2 are needed, and {len(others)} are not test views")
    return [others[round(j * (len(others) - 1) / (views - 1))] for j in range(views)], list(range(0, count, 8))


def key_views(cameras: Sequence[Camera], count: int) -> list[int]:
    """Views spread evenly in position and direction, by farthest-point sampling."""
    positions = np.array([camera.position for camera in cameras])
    spread = np.linalg.norm(positions - positions.mean(0), axis=1).mean() or 1
    places = np.hstack([positions / spread, [camera.rotation[2] for camera in cameras]])
    chosen, gaps = [], np.full(len(cameras), np.inf)
    for _ in range(count):
        chosen.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, np.linalg.norm(places - places[chosen[-1]], axis=1))
        gaps[chosen[-1]] = -1
    return sorted(chosen)
