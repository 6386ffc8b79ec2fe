"""The PLY layout of 3D Gaussian Splatting."""

from pathlib import Path

import numpy as np
from einops import rearrange

from covis.formats.splats.compressed_ply import decompress
from covis.formats.splats.ply_tables import columns, numbered, read_tables, sh_columns, table, write_tables
from covis.geometry.gaussians import SH_BANDS, Gaussians
from covis.runtime.errors import reading
from covis.runtime.files import atomic_path

_MEAN, _SCALE, _ROTATION, _DC = ["x", "y", "z"], numbered("scale", 3), numbered("rot", 4), numbered("f_dc", 3)
_PROPERTIES = [*_MEAN, "nx", "ny", "nz", *_DC, *numbered("f_rest", 3 * SH_BANDS[-1]), "opacity", *_SCALE, *_ROTATION]


def write_ply(path: Path, gaussians: Gaussians) -> None:
    """All 62 properties of the original layout, unused normals and SH included: some viewers count on them."""
    means, log_scales, quaternions, logits, sh_dc, sh_rest = gaussians.arrays()
    padded = np.pad(sh_rest, [(0, 0), (0, SH_BANDS[-1] - sh_rest.shape[1]), (0, 0)])
    rest = rearrange(padded, "n band colour -> n (colour band)")
    values = np.column_stack([means, np.zeros_like(means), sh_dc, rest, logits, log_scales, quaternions])
    with atomic_path(path) as temporary:
        write_tables(temporary, {"vertex": table(values, _PROPERTIES)})


def read_ply(path: Path) -> Gaussians:
    """A plain or compressed PLY, as it is stored."""
    with reading(path, "a Gaussian splat"):
        tables = read_tables(Path(path))
        if "vertex" not in tables:
            raise ValueError("it has no vertices")
        if "chunk" in tables:
            return decompress(tables)
        rows = tables["vertex"]
        means, log_scales, quaternions, logits, sh_dc = (
            columns(rows, names) for names in (_MEAN, _SCALE, _ROTATION, ["opacity"], _DC)
        )
        return Gaussians.from_arrays(means, log_scales, quaternions, logits[:, 0], sh_dc, sh_columns(rows))
