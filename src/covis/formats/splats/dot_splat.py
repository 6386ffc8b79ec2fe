"""antimatter15's .splat: 32 bytes a Gaussian, with no header and no view-dependent colour."""

from pathlib import Path

import numpy as np

from covis.formats.splats.packing import nearest_bytes, pack_opacities, unpack_opacities
from covis.geometry.gaussians import SH_DC, Gaussians
from covis.runtime.limits import MAX_GAUSSIANS, require_at_most

_ROW = np.dtype([("mean", "<f4", 3), ("scale", "<f4", 3), ("colour", "u1", 3), ("opacity", "u1"), ("turn", "u1", 4)])


def read_dot_splat(path: Path) -> Gaussians:
    count, extra = divmod(path.stat().st_size, _ROW.itemsize)
    require_at_most(count, MAX_GAUSSIANS, f"the Gaussians in {path}")
    if extra:
        raise ValueError(f"it is cut short: its size is not a multiple of {_ROW.itemsize} bytes")
    rows = np.fromfile(path, _ROW)
    return Gaussians.from_arrays(
        rows["mean"],
        np.log(rows["scale"]),
        rows["turn"] / 128 - 1,
        unpack_opacities(rows["opacity"]),
        (rows["colour"] / 255 - 0.5) / SH_DC,
        np.zeros((count, 0, 3)),
    )


def write_dot_splat(path: Path, gaussians: Gaussians) -> None:
    means, log_scales, quaternions, logits, sh_dc, _ = gaussians.arrays()
    rows = np.empty(len(means), _ROW)
    rows["mean"], rows["scale"], rows["opacity"] = means, np.exp(log_scales), pack_opacities(logits)
    rows["colour"], rows["turn"] = nearest_bytes(255 * (0.5 + SH_DC * sh_dc)), nearest_bytes(128 * (quaternions + 1))
    rows.tofile(path)
