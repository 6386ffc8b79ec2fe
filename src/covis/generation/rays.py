"""Cameras as the denoiser sees them."""

from collections.abc import Sequence

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Float
from torch import Tensor

from covis.geometry.camera import Camera, homogenise, pixel_centres


def ray_maps(
    cameras: Sequence[Camera], rows: int, columns: int, reference: Camera | None = None, scale: float = 1.0
) -> Float[Tensor, "views 6 rows columns"]:
    """Each latent's ray: its origin times `scale`, and its unit direction. In the frame of `reference`, if given."""
    poses = np.linalg.inv([camera.world_to_camera for camera in cameras])
    if reference is not None:
        poses = reference.world_to_camera @ poses
    lenses = np.linalg.inv([np.diag([columns / c.width, rows / c.height, 1]) @ c.intrinsics for c in cameras])
    directions = homogenise(pixel_centres(rows, columns)).reshape(-1, 3) @ (poses[:, :3, :3] @ lenses).mT
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
    origins = np.broadcast_to(scale * poses[:, None, :3, 3], directions.shape)
    rays = torch.from_numpy(np.concatenate([origins, directions], axis=-1)).float()
    return rearrange(rays, "views (rows columns) c -> views c rows columns", rows=rows)
