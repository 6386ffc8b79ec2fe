"""Keeping guesses out of the way: from no view near the capture may one stand in front of what was seen."""

from dataclasses import replace
from itertools import product

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from covis.data.splits import key_views
from covis.geometry.arrays import Points
from covis.geometry.camera import Camera
from covis.geometry.capture import describe_capture
from covis.geometry.gaussians import Gaussians

_TURNS, _RISES = (-45, -22, 0, 22, 45), (-15, 0, 28)  # Degrees round the subject, from each of a few cameras.
_CAMERAS = 4
_CELLS, _SAMPLES = 20, 8000  # Along a lookout's long side; and points of the scene, which give a cell about 25.
_IN_FRONT = 0.9  # Of the depth of the nearest thing seen. A floor that runs on past the frames is not in the way.
_PUSH, _PUSHES = 1.35, 8


class SightLines:
    """The depth of the seen scene from lookouts round the cameras, in coarse cells."""

    def __init__(self, cameras: list[Camera], seen: Points) -> None:
        seen = seen[:: len(seen) // _SAMPLES + 1]
        capture = describe_capture(cameras, seen)
        chosen = product(key_views(cameras, min(len(cameras), _CAMERAS)), _TURNS, _RISES)
        lookouts = [capture.orbiting(*choice).resized(_CELLS, _CELLS) for choice in chosen]
        self._projections = torch.tensor(np.array([c.intrinsics @ c.world_to_camera[:3] for c in lookouts])).float()
        self._focal = max(max(c.fx, c.fy) for c in lookouts)
        cells, depths, within = self._look(torch.tensor(seen, dtype=torch.float32), torch.zeros(1))
        nearest = torch.full((len(lookouts), _CELLS**2), torch.inf)
        self._nearest = nearest.scatter_reduce_(1, cells, depths.where(within, torch.inf), "amin").nan_to_num(posinf=0)

    def _look(
        self, points: Float[Tensor, "n 3"], radii: Float[Tensor, " n"]
    ) -> tuple[Tensor, Float[Tensor, "lookouts n"], Bool[Tensor, "lookouts n"]]:
        """The cell that each ball is in or nearest to, its depth, and whether it reaches into the frame."""
        x, y, z = (self._projections[..., :3] @ points.T + self._projections[..., 3:]).unbind(1)
        half = _CELLS / 2 * z
        within = (z > 0) & (torch.maximum((x - half).abs(), (y - half).abs()) < half + self._focal * radii)
        column, row = ((part / z).nan_to_num().clamp(0, _CELLS - 1).long() for part in (x, y))
        return row * _CELLS + column, z, within

    def cleared(self, guesses: Gaussians, camera: Camera) -> Gaussians:
        """Those in the way move back along the camera's rays and grow, so that they look the same from it. Any that
        are still in the way are dropped."""
        origin, factors = torch.tensor(camera.position, dtype=torch.float32), torch.ones(len(guesses), 1)
        centred, blocking = replace(guesses, means=guesses.means - origin), torch.arange(len(guesses))
        radii = 2 * guesses.log_scales.amax(1).exp()
        for _ in range(_PUSHES):
            points = origin + centred.means[blocking] * factors[blocking]
            cells, depths, within = self._look(points, radii[blocking] * factors[blocking, 0])
            blocking = blocking[(within & (depths < _IN_FRONT * self._nearest.gather(1, cells))).any(0)]
            factors[blocking] *= _PUSH
        moved, kept = (
            centred.scaled(factors),
            torch.ones(len(guesses), dtype=torch.bool).index_fill_(0, blocking, False),
        )
        return replace(moved, means=moved.means + origin).map(lambda tensor: tensor[kept])
