"""Which Gaussians lie on a surface that two views agree on. Those may be sharp, and the rest are held back."""

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from covis.runtime.device import upload
from covis.splatting.model import GaussianModel
from covis.splatting.recipe import Step
from covis.splatting.training_data import TrainingData

Values = Float[Tensor, " n"] | float
_CONFIRMED = "confirmed in period"
_EVERY = 50  # Steps between two looks at where the Gaussians have moved.
_ON_SURFACE = 0.03  # Of the depth.


def by_confirmation(step: Step, model: GaussianModel, on_surface: Values, elsewhere: Values) -> Values:
    """One of the two values for each Gaussian."""
    if isinstance(on_surface, float) and on_surface == elsewhere:
        return elsewhere
    if (key := f"{_CONFIRMED} {(step.number - 1) // _EVERY}") not in model.statistics:
        model.statistics = {name: rows for name, rows in model.statistics.items() if not name.startswith(_CONFIRMED)}
        model.statistics[key] = confirmed(model.gaussians.means.detach(), step.data).float()
    return model.statistics[key] * (on_surface - elsewhere) + elsewhere


def confirmed(points: Float[Tensor, "n 3"], data: TrainingData) -> Bool[Tensor, " n"]:
    """Which points lie on a surface that the stereo measured in some view."""
    found = torch.zeros(len(points), dtype=torch.bool, device=points.device)
    for camera, measured in zip(data.cameras, data.depths, strict=True):
        projection = upload((camera.intrinsics @ camera.world_to_camera[:3]).astype(np.float32), points.device)
        x, y, z = torch.addmm(projection[:, 3:], projection[:, :3], points.T)
        # Points outside the frame read its border of NaN.
        depth = upload(np.pad(measured.depth, 1, constant_values=np.nan), points.device)
        row, column = (
            (v / z + 1).nan_to_num().clamp(0, n - 1).long() for v, n in zip((y, x), depth.shape, strict=True)
        )
        found |= (depth.take(row * depth.shape[1] + column) - z).abs() < _ON_SURFACE * z
    return found
