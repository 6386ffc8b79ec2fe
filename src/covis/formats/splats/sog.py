"""PlayCanvas's SOG: lossless images and a meta.json, in a ZIP or side by side. Its axes are those of a PLY.

Versions 2 and 3 are read. Version 2, which the most viewers open, is written.
"""

import io
import json
import logging
import math
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np
from einops import rearrange
from jaxtyping import Float, Integer, UInt8
from PIL import Image
from scipy.special import logit

from covis.formats.splats import packing
from covis.formats.splats.quantising import compact_order, scalar_codebook, vector_codebook
from covis.geometry.gaussians import SH_BANDS, Gaussians
from covis.runtime.limits import MAX_GAUSSIANS, require_at_most

META = "meta.json"
Pixels = UInt8[np.ndarray, "n channels"]
_BANDS = *SH_BANDS, 24
_LONGEST_META = 1 << 24
_MOST_PIXELS = 4 * MAX_GAUSSIANS
_FIRST_MODE = 252  # In version 2, alpha less this is the place of a quaternion's largest component.
_OPAQUE = 204  # In version 3, the byte whose square stands for an opacity of 1.
_LEVELS = 2**16 - 1
_ENTRIES_A_ROW, _SHARING, _PALETTE_SIZES = 64, 4, (4096, 65_536)
# Positions are stored evenly within 1 of the origin, and in log beyond. A small subject with far surroundings would
# get few of the levels, so it is enlarged.
_SMALL, _FAR = 0.25, 16
_UNITS = "covis_doublings"
_log = logging.getLogger("covis")


def read_sog(path: Path) -> Gaussians:
    if path.name == META:
        return _read(path, lambda name: (path.parent / Path(name).name).open("rb"))
    with zipfile.ZipFile(path) as bundle:
        return _read(path, bundle.open)


def _read(path: Path, open_file: Callable[[str], IO[bytes]]) -> Gaussians:
    with open_file(META) as file:
        meta = json.loads(file.read(_LONGEST_META))
    if (version := meta.get("version", 1)) not in (2, 3):
        raise ValueError(f"it is SOG version {version}, and covis reads 2 and 3")
    count = meta["count"]
    require_at_most(count, MAX_GAUSSIANS, f"the Gaussians that {path} claims")

    def pixels(part: str, index: int = 0, needed: int = count) -> Pixels:
        with open_file(meta[part]["files"][index]) as file, Image.open(file, formats=("WEBP", "PNG")) as image:
            require_at_most(image.width * image.height, _MOST_PIXELS, f"the pixels of an image in {path}")
            if not 0 <= needed <= image.width * image.height:
                raise ValueError(f"it is cut short: its {part} image holds less than it claims")
            return np.asarray(image.convert("RGBA")).reshape(-1, 4)[:needed]

    def decoded(part: str, codes: Pixels) -> Float[np.ndarray, "n 3"]:
        return np.array(meta[part]["codebook"], np.float32)[codes[:, :3]]

    low, high = np.array(meta["means"]["mins"]), np.array(meta["means"]["maxs"])
    logs = low + (high - low) * (pixels("means", 0) + 256.0 * pixels("means", 1))[:, :3] / _LEVELS
    turns, colours, rest = pixels("quats"), pixels("sh0"), np.zeros((count, 0, 3), np.float32)
    if "shN" in meta:
        bands = _BANDS[meta["shN"]["bands"]]
        if bands not in SH_BANDS:
            _log.warning(f"{path} has SH of degree 4, of which covis keeps the first three.")
        palette = decoded("shN", pixels("shN", 0, meta["shN"]["count"] * bands)).reshape(-1, bands, 3)
        labels = pixels("shN", 1)[:, :3] @ np.array([1, 1 << 8, 1 << 16 if version == 3 else 0])
        rest = palette[:, : SH_BANDS[-1]][labels]
    gaussians = Gaussians.from_arrays(
        np.sign(logs) * np.expm1(np.abs(logs)),
        decoded("scales", pixels("scales")),
        _from_exponential_map(turns) if version == 3 else _from_smallest_three(turns),
        logit(((colours[:, 3] / _OPAQUE) ** 2).clip(0, 1)) if version == 3 else packing.unpack_opacities(colours[:, 3]),
        decoded("sh0", colours),
        rest,
    )
    return gaussians.scaled(2.0 ** -meta.get("asset", {}).get(_UNITS, 0))


def _from_smallest_three(turns: Pixels) -> Float[np.ndarray, "n 4"]:
    if (turns[:, 3] < _FIRST_MODE).any():
        raise ValueError("its rotations are damaged")
    return packing.restore_largest(turns[:, 3] - _FIRST_MODE, turns[:, :3] / 127.5 - 1)


def _from_exponential_map(turns: Pixels) -> Float[np.ndarray, "n 4"]:
    vectors = (turns[:, :3] - 128.0) / 127
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.hstack([np.cos(np.pi / 2 * lengths), vectors * np.pi / 2 * np.sinc(lengths / 2)])


def write_sog(path: Path, gaussians: Gaussians) -> None:
    doublings = _doublings(gaussians)
    arrays = gaussians.scaled(2.0**doublings).arrays()
    order = compact_order(arrays[0])
    means, log_scales, quaternions, logits, sh_dc, sh_rest = (array[order] for array in arrays)
    count, width = len(means), 4 * math.ceil(math.sqrt(len(means)) / 4)

    logs = np.sign(means) * np.log1p(np.abs(means), dtype=np.float64)
    low, high = logs.min(0), logs.max(0)
    upper, lower = np.divmod(((logs - low) / (high - low).clip(1e-30) * _LEVELS).round().astype(int), 256)
    largest, others = packing.drop_largest(quaternions)
    (scale_book, scales), (colour_book, colours) = scalar_codebook(log_scales), scalar_codebook(sh_dc)
    images = {
        "means_l": _webp(lower, width),
        "means_u": _webp(upper, width),
        "scales": _webp(scales, width),
        "quats": _webp(np.column_stack([packing.nearest_bytes(127.5 * (others + 1)), _FIRST_MODE + largest]), width),
        "sh0": _webp(np.column_stack([colours, packing.pack_opacities(logits)]), width),
    }
    meta: dict[str, Any] = {
        "version": 2,
        "asset": {"generator": "covis", _UNITS: doublings},
        "count": count,
        "means": {"mins": low.tolist(), "maxs": high.tolist(), "files": ["means_l.webp", "means_u.webp"]},
        "scales": {"codebook": scale_book.tolist(), "files": ["scales.webp"]},
        "quats": {"files": ["quats.webp"]},
        "sh0": {"codebook": colour_book.tolist(), "files": ["sh0.webp"]},
    }
    if bands := sh_rest.shape[1]:
        palette, labels = vector_codebook(sh_rest.reshape(count, -1), int(np.clip(count // _SHARING, *_PALETTE_SIZES)))
        book, codes = scalar_codebook(rearrange(palette, "n (band colour) -> (n band) colour", colour=3))
        images["shN_centroids"] = _webp(codes, _ENTRIES_A_ROW * bands)
        images["shN_labels"] = _webp(np.column_stack([labels % 256, labels // 256, 0 * labels]), width)
        files = ["shN_centroids.webp", "shN_labels.webp"]
        meta["shN"] = {"count": len(palette), "bands": gaussians.sh_degree, "codebook": book.tolist(), "files": files}
    with zipfile.ZipFile(path, "w") as bundle:
        for name, image in images.items():
            bundle.writestr(zipfile.ZipInfo(f"{name}.webp"), image)
        bundle.writestr(zipfile.ZipInfo(META), json.dumps(meta))


def _doublings(gaussians: Gaussians) -> int:
    typical, farthest = np.quantile(gaussians.means.norm(dim=1).numpy(), [0.5, 1])
    if not 0 < typical < min(_SMALL, farthest / _FAR):
        return 0
    doublings = round(-math.log2(typical))
    _log.warning(f"SOG would blur so small a subject: other tools will see the scene scaled by 2^{doublings}.")
    return doublings


def _webp(levels: Integer[np.ndarray, "n channels"], width: int) -> bytes:
    """The last row is filled with copies, which are valid whatever the image means."""
    filled = np.pad(levels.astype(np.uint8), [(0, -len(levels) % width), (0, 0)], mode="edge")
    buffer = io.BytesIO()
    image = Image.fromarray(filled.reshape(-1, width, levels.shape[1]))
    image.save(buffer, "WEBP", lossless=True, exact=True, quality=25, method=1)
    return buffer.getvalue()
