"""The PLY layout of 3D Gaussian Splatting."""

from os import PathLike
from pathlib import Path

import numpy as np

from covis.formats.splats.compressed_ply import decompress
from covis.formats.splats.ply_tables import columns, numbered, read_tables, sh_columns, table, write_tables
from covis.geometry.gaussians import SH_BANDS, Gaussians
from covis.runtime.errors import reading
from covis.runtime.files import atomic_path

_MEAN, _SCALE, _ROTATION, _DC = ["x", "y", "z"], numbered("scale", 3), numbered("rot", 4), numbered("f_dc", 3)
_PROPERTIES = [*_MEAN, "nx", "ny", "nz", *_DC, *numbered("f_rest", 3 * SH_BANDS[-1]), "opacity", *_SCALE, *_ROTATION]


def write_ply(path: str | PathLike[str], gaussians: Gaussians) -> None:
    """All 62 properties of the original layout, unused normals and SH included: some viewers count on them."""
    means, log_scales, quaternions, logits, sh_dc, sh_rest = gaussians.arrays()
    values = np.zeros((len(means), len(_PROPERTIES)), np.float32)
    values[:, :3], values[:, 6:9], values[:, 54:] = means, sh_dc, np.column_stack([logits, log_scales, quaternions])
    values[:, 9:54].reshape(-1, 3, SH_BANDS[-1])[..., : sh_rest.shape[1]] = sh_rest.swapaxes(1, 2)
    with atomic_path(Path(path)) as temporary:
        write_tables(temporary, {"vertex": table(values, _PROPERTIES)})


def read_ply(path: str | PathLike[str]) -> Gaussians:
    """A plain or compressed PLY, as it is stored."""
    with reading(Path(path), "a Gaussian splat"):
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
