"""The PLY layout of 3D Gaussian Splatting."""

from os import PathLike
from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy.special import logit

from covis.formats.splats.compressed_ply import decompress
from covis.formats.splats.ply_tables import (
    column_names,
    columns,
    numbered,
    read_tables,
    sh_columns,
    table,
    write_tables,
)
from covis.geometry.gaussians import SH_BANDS, Gaussians
from covis.runtime.errors import reading
from covis.runtime.files import atomic_path

_MEAN, _SCALE, _ROTATION, _DC = ["x", "y", "z"], numbered("scale", 3), numbered("rot", 4), numbered("f_dc", 3)
_PROPERTIES = [*_MEAN, "nx", "ny", "nz", *_DC, *numbered("f_rest", 3 * SH_BANDS[-1]), "opacity", *_SCALE, *_ROTATION]
_DISC_THICKNESS = 0.01  # Of its width: too thin to see, and within the compact formats' ranges.


def write_ply(path: str | PathLike[str], gaussians: Gaussians) -> None:
    """All 62 properties of the original layout, unused normals and SH included: some viewers count on them."""
    means, log_scales, quaternions, logits, sh_dc, sh_rest = gaussians.arrays()
    values = np.zeros((len(means), len(_PROPERTIES)), np.float32)
    values[:, :3], values[:, 6:9], values[:, 54:] = means, sh_dc, np.column_stack([logits, log_scales, quaternions])
    values[:, 9:54].reshape(-1, 3, SH_BANDS[-1])[..., : sh_rest.shape[1]] = sh_rest.swapaxes(1, 2)
    with atomic_path(Path(path)) as temporary:
        write_tables(temporary, {"vertex": table(values, _PROPERTIES)})


def read_ply(path: str | PathLike[str]) -> Gaussians:
    """A plain, compressed or 2DGS PLY, as it is stored."""
    with reading(Path(path), "a Gaussian splat"):
        tables = read_tables(Path(path))
        if "vertex" not in tables:
            raise ValueError("it has no vertices")
        if "chunk" in tables:
            return decompress(tables)
        rows = tables["vertex"]
        means, log_scales, quaternions = columns(rows, _MEAN), _log_scales(rows), columns(rows, _ROTATION)
        return Gaussians.from_arrays(
            means, log_scales, quaternions, _logits(rows), columns(rows, _DC), sh_columns(rows)
        )


def _log_scales(rows: np.ndarray) -> Float[np.ndarray, "n 3"]:
    """2DGS's discs have two scales."""
    if _SCALE[2] in column_names(rows):
        return columns(rows, _SCALE)
    discs = columns(rows, _SCALE[:2])
    return np.column_stack([discs, discs.min(1) + np.log(_DISC_THICKNESS)])


def _logits(rows: np.ndarray) -> Float[np.ndarray, " n"]:
    """PlayCanvas's tools store the opacity itself where it may be over 1."""
    if "opacity_linear" in column_names(rows):
        return logit(rows["opacity_linear"].clip(0, 1))
    return columns(rows, ["opacity"])[:, 0]
