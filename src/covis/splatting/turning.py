"""A splat in other axes, view-dependent colour included."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from scipy.spatial.transform import Rotation
from torch import Tensor

from covis.geometry.gaussians import Gaussians
from covis.splatting.raster.harmonics import basis


def turned(gaussians: Gaussians, rotation: Float[np.ndarray, "3 3"], origin: Float[np.ndarray, "3"]) -> Gaussians:
    """In axes that are the rows of `rotation`, about `origin`."""
    matrix = torch.from_numpy(rotation)
    # Each degree turns linearly, so a fit on enough directions is exact.
    directions = F.normalize(torch.randn(64, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0)))
    bands = gaussians.sh_rest.shape[1]
    mixing = torch.linalg.pinv(_harmonics(directions @ matrix.T)) @ _harmonics(directions)
    turns = Rotation.from_matrix(rotation) * Rotation.from_quat(gaussians.quaternions.numpy(), scalar_first=True)
    return replace(
        gaussians,
        means=((gaussians.means - torch.from_numpy(origin)) @ matrix.T).float(),
        quaternions=torch.from_numpy(turns.as_quat(scalar_first=True)).float(),
        sh_rest=mixing[:bands, :bands].float() @ gaussians.sh_rest,
    )


def _harmonics(directions: Float[Tensor, "n 3"]) -> Float[Tensor, "n 15"]:
    return torch.stack(cast(Any, basis).py_func(directions.T.contiguous())).T
