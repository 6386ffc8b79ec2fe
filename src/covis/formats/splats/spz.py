"""Niantic's SPZ. Versions 2 to 4 are read, and version 3, which the most viewers open, is written."""

import gzip
import logging
import math
import re
import struct
from io import BufferedIOBase
from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt8

from covis.formats.splats import packing
from covis.geometry.gaussians import SH_BANDS, Gaussians
from covis.geometry.turning import turned
from covis.options import SpzAxes
from covis.runtime.errors import CovisError
from covis.runtime.limits import MAX_GAUSSIANS, require_at_most

_HEADER = struct.Struct("<4sIIBBBB")
_MAGIC = b"NGSP"
_BANDS = *SH_BANDS, 24
_ROTATION = 2, 1, 9, 1, 9, 1, 9
_COLOUR_GAIN = 0.15 * 255
_LONGEST_EXTENSIONS = 1 << 20
_LEAST_TYPICAL, _LARGEST = -8.0, 5.9  # Log sizes are stored from −10, and thin axes need room below the typical size.
_OUTLIER = 256
# The gzip header's name field, which other readers skip, records a change of units and the choice of axes.
_NOTE = re.compile(rb"(?s).{10}covis-1(?P<rdf>-rdf)?(?:-scaled-by-2\^(?P<doublings>-?\d\d?))?\0")
_TURNS = {"rub": np.diag([1.0, -1, -1]), "rdf": np.eye(3)}
"""Between a PLY's right-down-forward axes and the file's, either way."""
_log = logging.getLogger("covis")


def read_spz(path: Path, axes: SpzAxes = "rub") -> Gaussians:
    """`axes` are assumed unless the file records that covis wrote it in a PLY's."""
    with path.open("rb") as file:
        start = file.read(64)
    with path.open("rb") if start.startswith(_MAGIC) else gzip.open(path) as stream:
        magic, version, count, degree, fraction_bits, _, _ = _HEADER.unpack(_take(stream, _HEADER.size))
        if magic != _MAGIC or degree >= len(_BANDS) or fraction_bits > 30:
            raise ValueError("its header is not that of an SPZ file")
        if version not in (2, 3, 4):
            raise ValueError(f"it is SPZ version {version}, and covis reads 2 to 4")
        require_at_most(count, MAX_GAUSSIANS, f"the Gaussians that {path} claims")
        widths = 9, 1, 3, 3, 3 if version == 2 else 4, 3 * _BANDS[degree]
        source = _zstd_streams(stream, sum(map(bool, widths))) if version == 4 else stream
        sections = [np.frombuffer(_take(source, count * width), np.uint8).reshape(count, width) for width in widths]
        source.read(_LONGEST_EXTENSIONS)  # Checksums are verified only at the end.
    if _BANDS[degree] not in SH_BANDS:
        _log.warning(f"{path} has SH of degree {degree}, of which covis keeps the first three.")
    note = _NOTE.match(start)
    gaussians = turned(_decode(sections, fraction_bits), _TURNS["rdf" if note and note["rdf"] else axes])
    return gaussians.scaled(2.0 ** -int(note["doublings"])) if note and note["doublings"] else gaussians


def _take(stream: BufferedIOBase, size: int) -> bytes:
    data = stream.read(size)
    if len(data) < size:
        raise ValueError("it is cut short: it holds less than its header claims")
    return data


def _zstd_streams(file: BufferedIOBase, streams: int) -> BufferedIOBase:
    """Version 4 has a table of contents, then one Zstandard frame for each section."""
    from compression import zstd

    file.seek(int.from_bytes(_take(file, 4), "little") + 16 * streams)
    return zstd.ZstdFile(file)


def _decode(sections: list[UInt8[np.ndarray, "n _"]], fraction_bits: int) -> Gaussians:
    positions, opacities, colours, scales, rotations, rest = sections
    count, bands = len(positions), rest.shape[1] // 3
    fixed = np.pad(positions.reshape(count, 3, 3), [(0, 0), (0, 0), (1, 0)]).view("<i4")[..., 0] >> 8
    return Gaussians.from_arrays(
        fixed / 2**fraction_bits,
        scales / 16 - 10,
        np.roll(_decode_rotations(rotations), 1, axis=1),
        packing.unpack_opacities(opacities[:, 0]),
        (colours - 127.5) / _COLOUR_GAIN,
        rest.reshape(count, bands, 3)[:, : SH_BANDS[-1]] / np.float32(128) - 1,
    )


def _decode_rotations(rotations: UInt8[np.ndarray, "n _"]) -> Float[np.ndarray, "n 4"]:
    """As (x, y, z, w)."""
    if rotations.shape[1] == 3:
        imaginary = rotations / 127.5 - 1
        return np.hstack([imaginary, packing.missing_component(imaginary)])
    fields = packing.unpack_bits(rotations.view("<u4")[:, 0], _ROTATION)
    return packing.restore_largest(fields[:, 0], np.where(fields[:, 1::2], -1, 1) * fields[:, 2::2] / 511)


def write_spz(path: Path, gaussians: Gaussians, axes: SpzAxes = "rub") -> None:
    gaussians, doublings, fraction_bits = _fitted(Gaussians.from_arrays(*gaussians.arrays()))
    means, log_scales, quaternions, logits, sh_dc, sh_rest = turned(gaussians, _TURNS[axes]).arrays()
    fixed = (means * 2**fraction_bits).round().clip(1 - 2**23, 2**23 - 1).astype("<i4")
    largest, others = packing.drop_largest(np.roll(quaternions, -1, axis=1))
    signed = np.stack([others < 0, (511 * np.abs(others)).round()], axis=-1).reshape(-1, 6)
    sections = [
        fixed[..., None].view(np.uint8)[..., :3],
        packing.pack_opacities(logits),
        packing.nearest_bytes(sh_dc * _COLOUR_GAIN + 127.5),
        packing.nearest_bytes((log_scales + 10) * 16),
        packing.pack_bits(np.column_stack([largest, signed]), _ROTATION),
        packing.nearest_bytes((sh_rest + 1) * 128),
    ]
    note = ("-rdf" if axes == "rdf" else "") + (f"-scaled-by-2^{doublings}" if doublings else "")
    name = f"covis-1{note}" if note else ""
    with path.open("wb") as file, gzip.GzipFile(name, "wb", compresslevel=4, fileobj=file, mtime=0) as stream:
        stream.write(_HEADER.pack(_MAGIC, 3, len(means), gaussians.sh_degree, fraction_bits, 0, 0))
        stream.writelines(section.tobytes() for section in sections)


def _fitted(gaussians: Gaussians) -> tuple[Gaussians, int, int]:
    """The scene inside SPZ's ranges, how often it was doubled to get there, and the most fraction bits that fit."""
    typical, large = np.quantile(gaussians.log_scales.amax(1).numpy(), [0.5, 0.999])
    doublings = round(max(_LEAST_TYPICAL - typical, min(_LARGEST - large, 0)) / math.log(2))
    if doublings:
        _log.warning(f"SPZ cannot hold Gaussians of this size: other tools will see the scene scaled by 2^{doublings}.")
        gaussians = gaussians.scaled(2.0**doublings)
    distances = gaussians.means.norm(dim=1).numpy()
    reach = max(min(float(distances.max()), _OUTLIER * float(np.quantile(distances, 0.9))), 1)
    if strays := int((distances > reach).sum()):
        _log.warning(f"{strays:,} very distant Gaussians were moved closer, to keep the others' positions precise.")
    fraction_bits = math.floor(23 - math.log2(reach))
    if fraction_bits < 1:
        raise CovisError("the scene is too far from the origin for SPZ: choose another format, or pass --upright")
    return gaussians.pulled_within(reach), doublings, fraction_bits
