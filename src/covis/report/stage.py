"""A splat set up for a browser."""

from dataclasses import dataclass, replace

import torch

from covis.geometry.capture import Capture
from covis.geometry.gaussians import Gaussians

SUBJECT_DISTANCE = 10.0


@dataclass(frozen=True)
class Stage:
    """Centred on the cameras and brought to one size, so that controls and clipping planes suit every scene."""

    gaussians: Gaussians
    capture: Capture

    @staticmethod
    def of(gaussians: Gaussians, capture: Capture) -> "Stage":
        middle, zoom = capture.positions.mean(0), SUBJECT_DISTANCE / capture.distance
        moved = replace(gaussians, means=(gaussians.means - torch.from_numpy(middle)).float()).scaled(zoom)
        cameras = [camera.placed(camera.rotation, zoom * (camera.position - middle)) for camera in capture.cameras]
        return Stage(moved, Capture(cameras, zoom * capture.distances, capture.down))
