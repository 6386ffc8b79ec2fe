"""PlayCanvas's compressed PLY: 16 bytes a Gaussian, relative to the bounds of each chunk of 256, and a byte per SH."""

from pathlib import Path

import numpy as np
from einops import rearrange

from covis.formats.splats import packing
from covis.formats.splats.ply_tables import Tables, column_names, columns, numbered, sh_columns, table, write_tables
from covis.formats.splats.quantising import compact_order
from covis.geometry.gaussians import SH_DC, Gaussians

_CHUNK = 256
_GROUPS = ("x", "y", "z"), ("scale_x", "scale_y", "scale_z"), ("r", "g", "b")
_BOUNDS = [f"{end}_{name}" for group in _GROUPS for end in ("min", "max") for name in group]
_WORDS = "packed_position", "packed_rotation", "packed_scale", "packed_color"
_VECTOR, _ROTATION, _COLOUR = (11, 10, 11), (2, 10, 10, 10), (8, 8, 8, 8)
_LEVELS = (2 ** np.array([*_VECTOR, *_VECTOR, *_COLOUR[:3]]) - 1).astype(np.float32)


def decompress(tables: Tables) -> Gaussians:
    chunks = tables["chunk"]
    position, rotation, scale, colour = columns(tables["vertex"], _WORDS).T
    count = len(position)
    if len(chunks) * _CHUNK < count or len(tables.get("sh", position)) != count:
        raise ValueError(f"its tables do not fit its {count:,} Gaussians")
    if "min_r" in column_names(chunks):
        bounds = columns(chunks, _BOUNDS)
    else:  # The format's first version has colours in [0, 1].
        bounds = np.hstack([columns(chunks, _BOUNDS[:12]), np.tile([0, 0, 0, 1, 1, 1], (len(chunks), 1))])
    low, high = rearrange(bounds, "n (group end part) -> end n (group part)", end=2, part=3)
    rgba, turns = packing.unpack_bits(colour, _COLOUR), packing.unpack_bits(rotation, _ROTATION)
    levels = [packing.unpack_bits(position, _VECTOR), packing.unpack_bits(scale, _VECTOR), rgba[:, :3]]
    chunk = np.arange(count) // _CHUNK
    values = low[chunk] + np.hstack(levels, dtype=np.float32) * ((high - low) / _LEVELS)[chunk]
    return Gaussians.from_arrays(
        values[:, :3],
        values[:, 3:6],
        packing.restore_largest(turns[:, 0], turns[:, 1:] / 511.5 - 1),
        packing.unpack_opacities(rgba[:, 3]),
        (values[:, 6:] - 0.5) / SH_DC,
        (sh_columns(tables["sh"]) - np.float32(127.5)) / 32 if "sh" in tables else np.zeros((count, 0, 3)),
    )


def write_compressed_ply(path: Path, gaussians: Gaussians) -> None:
    arrays = gaussians.arrays()
    order = compact_order(arrays[0], _CHUNK)  # A position is only as precise as its chunk's box is small.
    means, log_scales, quaternions, logits, sh_dc, sh_rest = (array[order] for array in arrays)
    values = np.hstack([means, log_scales.clip(-20, 20), 0.5 + SH_DC * sh_dc])
    starts, chunk = np.arange(0, len(values), _CHUNK), np.arange(len(values)) // _CHUNK
    low, high = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
    levels = ((values - low[chunk]) / np.maximum(high - low, 1e-30)[chunk] * _LEVELS).round()
    largest, others = packing.drop_largest(quaternions)
    words = [
        packing.pack_bits(levels[:, :3], _VECTOR),
        packing.pack_bits(np.column_stack([largest, ((others + 1) * 511.5).round()]), _ROTATION),
        packing.pack_bits(levels[:, 3:6], _VECTOR),
        packing.pack_bits(np.column_stack([levels[:, 6:], packing.pack_opacities(logits)]), _COLOUR),
    ]
    bounds = rearrange([low, high], "end n (group part) -> n (group end part)", part=3)
    tables = {"chunk": table(bounds, _BOUNDS), "vertex": table(np.column_stack(words), _WORDS)}
    if sh_rest.size:
        rest = packing.nearest_bytes(rearrange(sh_rest, "n band colour -> n (colour band)") * 32 + 127.5)
        tables["sh"] = table(rest, numbered("f_rest", rest.shape[1]))
    write_tables(path, tables)
