"""Binary glTF with KHR_gaussian_splatting. Its axes are left, up and forward: half a turn about z from a PLY's."""

import json
import logging
import struct
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch.nn.functional as F
from jaxtyping import Float, Shaped, UInt8
from scipy.spatial.transform import Rotation
from scipy.special import expit, logit

from covis.formats.splats.packing import nearest_bytes
from covis.geometry.gaussians import SH_BANDS, SH_DC, Gaussians
from covis.geometry.turning import transformed, turned
from covis.runtime.limits import MAX_GAUSSIANS, require_at_most

Json = dict[str, Any]
_EXTENSION = "KHR_gaussian_splatting"
_HARMLESS = "KHR_mesh_quantization", "KHR_materials_", "KHR_texture_", "KHR_lights_", "EXT_texture_"
_SRGB = "srgb_rec709_display"
_HEADER, _CHUNK = struct.Struct("<4sII"), struct.Struct("<I4s")
_POINTS, _VERTEX_BUFFER = 0, 34962
_COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC3": 3, "VEC4": 4}
_HALF_TURN = np.diag([-1.0, -1, 1, 1])
_ROTATION, _SCALE, _OPACITY = (f"{_EXTENSION}:{name}" for name in ("ROTATION", "SCALE", "OPACITY"))
_SH = [f"{_EXTENSION}:SH_DEGREE_{degree}_COEF_{n}" for degree in range(4) for n in range(2 * degree + 1)]
_log = logging.getLogger("covis")


def read_glb(path: Path) -> Gaussians:
    """All the splats of the file's scene, where its nodes put them."""
    document, binary = _chunks(path)
    if unknown := [
        e for e in document.get("extensionsRequired", []) if e != _EXTENSION and not e.startswith(_HARMLESS)
    ]:
        raise ValueError(f"it needs the extension {unknown[0]}, which covis does not read")
    placed = list(_primitives(document))
    if not placed:
        raise ValueError(f"it holds no {_EXTENSION} primitive")
    claimed = sum(document["accessors"][primitive["attributes"]["POSITION"]]["count"] for primitive, _ in placed)
    require_at_most(claimed, MAX_GAUSSIANS, f"the Gaussians that {path} claims")
    if any(primitive["extensions"][_EXTENSION].get("colorSpace", _SRGB) != _SRGB for primitive, _ in placed):
        _log.warning(f"{path} has linear colours, which covis takes as sRGB: it will look too dark.")
    parts = [transformed(_decode(document, binary, primitive), matrix) for primitive, matrix in placed]
    bands = max(part.sh_rest.shape[1] for part in parts)
    return Gaussians.join(*(replace(p, sh_rest=F.pad(p.sh_rest, (0, 0, 0, bands - p.sh_rest.shape[1]))) for p in parts))


def _chunks(path: Path) -> tuple[Json, UInt8[np.ndarray, " bytes"]]:
    with path.open("rb") as file:
        magic, version, length = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))
        if (magic, version) != (b"glTF", 2):
            raise ValueError("its header is not that of binary glTF 2")
        text_length, _ = _CHUNK.unpack(file.read(_CHUNK.size).ljust(_CHUNK.size))
        if max(length, text_length) > path.stat().st_size:
            raise ValueError("it is cut short: it holds less than its header claims")
        return json.loads(file.read(text_length)), np.fromfile(file, np.uint8)[_CHUNK.size :]


def _primitives(document: Json) -> Iterator[tuple[Json, Float[np.ndarray, "4 4"]]]:
    """Each splat, and the matrix from its axes to ours."""
    scene = document.get("scenes", [{}])[document.get("scene", 0)]
    waiting, seen = [(index, _HALF_TURN) for index in reversed(scene.get("nodes", []))], set()
    while waiting:
        index, outer = waiting.pop()
        if index in seen:
            raise ValueError("its nodes do not form a tree")
        seen.add(index)
        node = document["nodes"][index]
        matrix = outer @ _local_matrix(node)
        waiting += [(child, matrix) for child in reversed(node.get("children", []))]
        for primitive in document["meshes"][node["mesh"]]["primitives"] if "mesh" in node else []:
            if _EXTENSION in primitive.get("extensions", {}):
                if not np.linalg.det(matrix) > 0:
                    raise ValueError("a node mirrors or flattens its splat")
                yield primitive, matrix


def _local_matrix(node: Json) -> Float[np.ndarray, "4 4"]:
    if "matrix" in node:
        return np.array(node["matrix"], float).reshape(4, 4).T
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_quat(node.get("rotation", [0, 0, 0, 1])).as_matrix() * node.get("scale", 1)
    matrix[:3, 3] = node.get("translation", 0)
    return matrix


def _decode(document: Json, binary: UInt8[np.ndarray, " bytes"], primitive: Json) -> Gaussians:
    attributes = primitive["attributes"]
    if missing := [name for name in (_ROTATION, _SCALE, _OPACITY, _SH[0]) if name not in attributes]:
        raise ValueError(f"it has no attribute {missing[0]}: it may follow an early draft of the extension")
    count = document["accessors"][attributes["POSITION"]]["count"]

    def values(name: str, kind: str = "VEC3") -> Float[np.ndarray, "n width"]:
        accessor = document["accessors"][attributes[name]]
        if (accessor["count"], accessor["type"]) != (count, kind):
            raise ValueError(f"its {name} does not fit its {count:,} Gaussians")
        return _accessed(document, binary, accessor)

    bands = max(bands for bands in SH_BANDS if _SH[bands] in attributes)
    harmonics = np.stack([values(name) for name in _SH[: bands + 1]], axis=1)
    return Gaussians.from_arrays(
        values("POSITION"),
        np.log(values(_SCALE)),
        np.roll(values(_ROTATION, "VEC4"), 1, axis=1),
        logit(values(_OPACITY, "SCALAR")[:, 0]),
        harmonics[:, 0],
        harmonics[:, 1:],
    )


def _accessed(document: Json, binary: UInt8[np.ndarray, " bytes"], accessor: Json) -> Float[np.ndarray, "n width"]:
    def stored(source: Json, component: int, shape: tuple[int, int]) -> Shaped[np.ndarray, "n width"]:
        view, kind = document["bufferViews"][source["bufferView"]], np.dtype(_COMPONENTS[component])
        if "uri" in document["buffers"][view["buffer"]]:
            raise ValueError("its data are in another file")
        data = binary[view.get("byteOffset", 0) :][: view["byteLength"]][source.get("byteOffset", 0) :]
        stride = view.get("byteStride", shape[1] * kind.itemsize)
        if stride <= 0 or len(data) < (shape[0] - 1) * stride + shape[1] * kind.itemsize:
            raise ValueError("it is cut short: an accessor claims more than its buffer holds")
        return np.ndarray(shape, kind, data, strides=(stride, kind.itemsize))

    component, count, width = accessor["componentType"], accessor["count"], _WIDTHS[accessor["type"]]
    dense = stored(accessor, component, (count, width)) if "bufferView" in accessor else np.zeros((count, width))
    values = dense.astype(np.float32)
    if sparse := accessor.get("sparse"):
        rows = stored(sparse["indices"], sparse["indices"]["componentType"], (sparse["count"], 1))[:, 0]
        values[rows] = stored(sparse["values"], component, (sparse["count"], width))
    return (values / np.iinfo(_COMPONENTS[component]).max).clip(-1) if accessor.get("normalized") else values


def write_glb(path: Path, gaussians: Gaussians) -> None:
    means, log_scales, quaternions, logits, sh_dc, sh_rest = turned(gaussians, _HALF_TURN[:3, :3]).arrays()
    opacities, colours = expit(logits)[:, None], (0.5 + SH_DC * sh_dc).clip(0, 1)
    linear = np.where(colours <= 0.04045, colours / 12.92, ((colours + 0.055) / 1.055) ** 2.4)
    attributes = {
        "POSITION": means,
        "COLOR_0": nearest_bytes(255 * np.hstack([linear, opacities])),  # For viewers that can draw only points.
        _ROTATION: np.roll(quaternions, -1, axis=1),
        _SCALE: np.exp(log_scales),
        _OPACITY: opacities,
        **dict(zip(_SH, [sh_dc, *sh_rest.swapaxes(0, 1)], strict=False)),
    }
    components = {np.dtype(kind): code for code, kind in _COMPONENTS.items()}
    kinds, accessors, views, length = {width: kind for kind, width in _WIDTHS.items()}, list[Json](), list[Json](), 0
    for index, array in enumerate(attributes.values()):
        layout = {"componentType": components[array.dtype], "count": len(array), "type": kinds[array.shape[1]]}
        accessors.append({"bufferView": index, **layout, "normalized": array.dtype == np.uint8})
        views.append({"buffer": 0, "byteOffset": length, "byteLength": array.nbytes, "target": _VERTEX_BUFFER})
        length += array.nbytes
    accessors[0] |= {"min": means.min(0).tolist(), "max": means.max(0).tolist()}
    primitive = {
        "mode": _POINTS,
        "attributes": {name: index for index, name in enumerate(attributes)},
        "extensions": {_EXTENSION: {"kernel": "ellipse", "colorSpace": _SRGB}},
    }
    document = {
        "asset": {"version": "2.0", "generator": "covis"},
        "extensionsUsed": [_EXTENSION],
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [primitive]}],
        "accessors": accessors,
        "bufferViews": views,
        "buffers": [{"byteLength": length}],
    }
    text = json.dumps(document).encode()
    text += b" " * (-len(text) % 4)
    with path.open("wb") as file:
        file.write(_HEADER.pack(b"glTF", 2, _HEADER.size + 2 * _CHUNK.size + len(text) + length))
        file.write(_CHUNK.pack(len(text), b"JSON") + text + _CHUNK.pack(length, b"BIN\0"))
        file.writelines(array.tobytes() for array in attributes.values())
