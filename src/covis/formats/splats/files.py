"""Any splat file, by the ending of its name."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import get_args

import numpy as np
import torch

from covis.formats.splats.compressed_ply import write_compressed_ply
from covis.formats.splats.dot_splat import read_dot_splat, write_dot_splat
from covis.formats.splats.gltf import read_glb, write_glb
from covis.formats.splats.ply import read_ply, write_ply
from covis.formats.splats.sog import META, read_sog, write_sog
from covis.formats.splats.spz import read_spz, write_spz
from covis.geometry.gaussians import Gaussians
from covis.options import SpzAxes
from covis.runtime.ambient import own_state
from covis.runtime.errors import CovisError, reading
from covis.runtime.files import atomic_path
from covis.runtime.limits import MAX_GAUSSIANS, require_at_most

Reader = Callable[[Path], Gaussians]
Writer = Callable[[Path, Gaussians], None]


def _codecs(spz_axes: SpzAxes = "rub") -> dict[str, tuple[Reader, Writer]]:
    if spz_axes not in get_args(SpzAxes):
        raise CovisError(f"unknown spz_axes: {spz_axes!r}. Choose from {', '.join(get_args(SpzAxes))}")
    return {
        ".compressed.ply": (read_ply, write_compressed_ply),
        ".ply": (read_ply, write_ply),
        ".splat": (read_dot_splat, write_dot_splat),
        ".spz": (partial(read_spz, axes=spz_axes), partial(write_spz, axes=spz_axes)),
        ".sog": (read_sog, write_sog),
        ".glb": (read_glb, write_glb),
    }


SPLAT_ENDINGS = tuple(_codecs())
_LARGEST, _LOG_RANGE = 1e15, 35
_BROKEN_SHARE = 0.01  # Trainers do leave a few NaNs behind. Many mean that the file is damaged.
_log = logging.getLogger("covis")


@own_state()
def read_splat(path: str | PathLike[str], *, spz_axes: SpzAxes = "rub") -> Gaussians:
    """Read a splat file. The result is finite, without SH that is only padding.

    Args:
        path: A .ply, .compressed.ply, .splat, .spz, .sog or .glb file, or the meta.json of an unbundled SOG.
        spz_axes: Those of an SPZ file: rub as Niantic specifies, or rdf for a PLY's, as SuperSplat has them.
    """
    path = Path(path)
    read, _ = _codecs(spz_axes)[".sog" if path.name == META else ending(path, SPLAT_ENDINGS)]
    with reading(path, "a Gaussian splat"), np.errstate(all="ignore"):
        return _sound(read(path), str(path))


@own_state()
def write_splat(path: str | PathLike[str], gaussians: Gaussians, *, spz_axes: SpzAxes = "rub") -> None:
    """Write the format that the name ends in, replacing any file there. `spz_axes` is as in `read_splat`."""
    path = Path(path)
    _, write = _codecs(spz_axes)[ending(path, SPLAT_ENDINGS)]
    require_at_most(len(gaussians), MAX_GAUSSIANS, f"the Gaussians for {path}")
    gaussians = _sound(gaussians.map(lambda tensor: tensor.detach().to("cpu", torch.float32)), f"the splat for {path}")
    if write is write_dot_splat and gaussians.sh_degree:
        _log.warning(".splat has no view-dependent colour, so it is dropped. SPZ and PLY keep it.")
    with atomic_path(path) as temporary:
        write(temporary, gaussians)


def ending(path: Path, known: tuple[str, ...]) -> str:
    for candidate in known:
        if path.name.lower().endswith(candidate):
            return candidate
    raise CovisError(f"the name of {path} must end in one of {', '.join(known)}")


def _sound(gaussians: Gaussians, source: str) -> Gaussians:
    """Fully opaque and perfectly flat Gaussians are stored with infinities, which are clamped."""
    if not len(gaussians):
        raise CovisError(f"{source} holds no Gaussians")
    logits, log_scales = gaussians.opacity_logits.clamp(-_LOG_RANGE, _LOG_RANGE), gaussians.log_scales
    gaussians = replace(gaussians, opacity_logits=logits, log_scales=log_scales.clamp(min=-_LOG_RANGE))
    good = (log_scales.amax(1).abs() < _LOG_RANGE) & (gaussians.quaternions.abs().amax(1) > 1e-12)
    for tensor in gaussians.tensors().values():
        if tensor.numel() and not all(end.abs() < _LARGEST for end in tensor.aminmax()):
            good &= tensor.reshape(len(tensor), -1).abs().amax(1) < _LARGEST
    broken = int((~good).sum())
    if broken > _BROKEN_SHARE * len(good):
        raise CovisError(f"{source} is damaged: {broken:,} of its {len(good):,} Gaussians have impossible values")
    if broken:
        _log.warning(f"{source}: left out {broken:,} Gaussians with impossible values.")
        gaussians = gaussians.map(lambda tensor: tensor[good])
    return gaussians.without_padding()
