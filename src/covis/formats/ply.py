"""The PLY layout of 3D Gaussian Splatting."""

from pathlib import Path

import gsply
import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange

from covis.geometry.gaussians import Gaussians
from covis.runtime.errors import reading
from covis.runtime.files import atomic_path

_BANDS = 15
_PROPERTIES = [
    *("x", "y", "z", "nx", "ny", "nz"),
    *(f"f_dc_{index}" for index in range(3)),
    *(f"f_rest_{index}" for index in range(3 * _BANDS)),
    "opacity",
    *(f"scale_{index}" for index in range(3)),
    *(f"rot_{index}" for index in range(4)),
]


def write_ply(path: Path, gaussians: Gaussians) -> None:
    """All 62 properties of the original layout. gsply's writer leaves out the normals, which some viewers count on."""
    g = gaussians.map(lambda tensor: tensor.detach().to("cpu", torch.float32))
    rest = F.pad(rearrange(g.sh_rest, "n band colour -> n colour band"), (0, _BANDS - g.sh_rest.shape[1])).flatten(1)
    columns = g.means, torch.zeros_like(g.means), g.sh_dc, rest, g.opacity_logits[:, None], g.log_scales
    table = torch.cat([*columns, F.normalize(g.quaternions, dim=1)], dim=1)
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(g)}"]
    header += [*(f"property float {name}" for name in _PROPERTIES), "end_header\n"]
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        file.write("\n".join(header).encode())
        table.numpy().astype("<f4", copy=False).tofile(file)


def read_ply(path: Path) -> Gaussians:
    with reading(path, "a Gaussian splat"):
        data = gsply.plyread(path)
        rest = np.zeros((len(data.means), 0, 3)) if data.shN is None else data.shN
        arrays = data.means, data.scales, data.quats, data.opacities, data.sh0, rest
        return Gaussians(*(torch.from_numpy(np.array(array, np.float32, order="C")) for array in arrays))
