"""COLMAP models, binary or text. Only the two files that hold the cameras are read."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int, UInt8
from scipy.spatial.transform import Rotation

from covis.formats.cameras.entry import CameraEntry, describing, tracked
from covis.geometry.camera import Camera
from covis.geometry.distortion import Distortion
from covis.runtime.errors import reading

Lenses = Iterator[tuple[int, CameraEntry]]
Images = Iterator[tuple[str, int, Sequence[float]]]
"""The name, the lens's number, and the pose as a quaternion and a translation."""

FILES = "cameras.bin", "images.bin", "points3D.bin"
"""What `write_colmap` writes."""
_MODELS = {
    "SIMPLE_PINHOLE": "f cx cy",
    "PINHOLE": "f f cx cy",
    "SIMPLE_RADIAL": "f cx cy k",
    "RADIAL": "f cx cy k k",
    "OPENCV": "f f cx cy k k p p",
    "OPENCV_FISHEYE": "f f cx cy k k k k",
    "FULL_OPENCV": "f f cx cy k k p p k d d d",
    "FOV": "f f cx cy omega",
    "SIMPLE_RADIAL_FISHEYE": "f cx cy k",
    "RADIAL_FISHEYE": "f cx cy k k",
    "THIN_PRISM_FISHEYE": "f f cx cy k k p p k k sx sy",
    "RAD_TAN_THIN_PRISM_FISHEYE": "f f cx cy k k k k k k p p sx sx sy sy",
    "SIMPLE_DIVISION": "f cx cy division",
    "DIVISION": "f f cx cy division",
    "SIMPLE_FISHEYE": "f cx cy",
    "FISHEYE": "f f cx cy",
    "EUCM": "f f cx cy unified unified",
}
"""The kind of each parameter. A model's number in a binary file is its place here."""


@dataclass(frozen=True, eq=False)
class SparsePoints:
    """Triangulated keypoints, and the images that see them. Observations are in the order of their points."""

    positions: Float[np.ndarray, "points 3"]
    colours: UInt8[np.ndarray, "points 3"]
    errors: Float[np.ndarray, " points"]
    """The mean reprojection error, in pixels."""
    point: Int[np.ndarray, " observations"]
    image: Int[np.ndarray, " observations"]
    """From 0, in the order of the cameras."""
    pixels: Float[np.ndarray, "observations 2"]


def is_colmap_model(folder: Path) -> bool:
    return (folder / "cameras.bin").is_file() or (folder / "cameras.txt").is_file()


def colmap_files(folder: Path) -> list[Path]:
    """The lenses' file, and the poses'."""
    return [folder / f"{name}.{'bin' if (folder / FILES[0]).is_file() else 'txt'}" for name in ("cameras", "images")]


def read_colmap(folder: Path) -> list[CameraEntry]:
    """In the natural order of their names. The 3D points are not used: they were built with the test images."""
    cameras, images = colmap_files(folder)
    binary = cameras.suffix == ".bin"
    with reading(cameras, "a COLMAP model"):
        lenses = dict(_binary_lenses(cameras) if binary else _text_lenses(cameras))
        if not lenses:
            raise ValueError("it lists no cameras")
    with reading(images, "a COLMAP model"):
        rows = {name: (number, pose) for name, number, pose in (_binary_images if binary else _text_images)(images)}
        entries = []
        for name in tracked({name: np.array(pose) for name, (_, pose) in rows.items()}, images):
            (number, pose), matrix = rows[name], np.eye(4)
            if number not in lenses:
                raise ValueError(f"{name} has camera {number}, which {cameras.name} does not list")
            with describing(name):
                matrix[:3] = np.column_stack([Rotation.from_quat(pose[:4], scalar_first=True).as_matrix(), pose[4:]])
            lens = lenses[number]
            entries.append(CameraEntry(name.replace("\\", "/"), lens.camera.posed(matrix), lens.distortion))
        return entries


def colmap_lens(
    model: str,
    width: int,
    height: int,
    parameters: Sequence[float],
    world_to_camera: Float[np.ndarray, "4 4"] | None = None,
) -> CameraEntry:
    """A camera as COLMAP states one."""
    if model not in _MODELS:
        raise ValueError(f"the camera model {model} is not supported")
    kinds = _MODELS[model].split()
    if len(parameters) != len(kinds) or not np.isfinite(parameters).all():
        raise ValueError(f"a {model} camera needs {len(kinds)} finite parameters")

    def of(kind: str) -> Any:
        return tuple(float(value) for value, its in zip(parameters, kinds, strict=True) if its == kind)

    chained = model.startswith("RAD_TAN")
    distortion = Distortion(
        fisheye="FISHEYE" in model,
        radial=of("k"),
        divisor=of("d"),
        tangential=of("p")[:: -1 if chained else 1] or (0, 0),
        prism=(of("sx"), of("sy")),
        chained=chained,
        omega=sum(of("omega")),
        division=sum(of("division")),
        unified=of("unified") or (0, 1),
    )
    pose = np.eye(4) if world_to_camera is None else world_to_camera
    return CameraEntry(None, Camera(width, height, of("f")[0], of("f")[-1], of("cx")[0], of("cy")[0], pose), distortion)


def _lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        yield from (line for line in map(str.strip, file) if line and not line.startswith("#"))


def _text_lenses(path: Path) -> Lenses:
    for number, model, width, height, *parameters in map(str.split, _lines(path)):
        yield int(number), colmap_lens(model, int(width), int(height), [float(word) for word in parameters])


def _text_images(path: Path) -> Images:
    for line in _lines(path):
        words = line.split()
        # Editors drop the empty lines of points, so a line is told by its content: points come in threes.
        if len(words) % 3 or not words[-1].lstrip("-").isdigit():
            _, *pose, number, name = line.split(maxsplit=9)
            if len(pose) != 7:
                raise ValueError(f"a line has only {len(words)} values")
            yield name, int(number), [float(word) for word in pose]


def _binary_lenses(path: Path) -> Lenses:
    data, at = path.read_bytes(), 8
    for _ in range(*struct.unpack_from("<Q", data)):
        number, model, width, height = struct.unpack_from("<IiQQ", data, at)
        name = dict(enumerate(_MODELS)).get(model, f"number {model}")
        count = len(_MODELS.get(name, "").split())
        yield number, colmap_lens(name, width, height, struct.unpack_from(f"<{count}d", data, at + 24))
        at += 24 + 8 * count


def _binary_images(path: Path) -> Images:
    data, at = path.read_bytes(), 8
    for _ in range(*struct.unpack_from("<Q", data)):
        _, *pose, number = struct.unpack_from("<I7dI", data, at)
        end = data.index(0, at + 64)
        yield data[at + 64 : end].decode(errors="surrogateescape"), number, pose
        at = end + 9 + 24 * struct.unpack_from("<Q", data, end + 1)[0]
    if at != len(data):
        raise ValueError("its length does not fit its header")


def write_colmap(folder: Path, cameras: Mapping[str, Camera], points: SparsePoints | None = None) -> None:
    """A binary model, from cameras by image name."""
    lenses, images, pinhole = [], [], list(_MODELS).index("PINHOLE")
    owners = points.image if points else np.empty(0, int)
    sightings, track = np.empty(len(owners), "<f8, <f8, <u8"), np.empty((len(owners), 2), "<u4")
    if points:
        sightings["f0"], sightings["f1"], sightings["f2"] = *points.pixels.T, points.point + 1
    for number, (name, c) in enumerate(cameras.items(), 1):
        lenses.append(struct.pack("<IiQQ4d", number, pinhole, c.width, c.height, c.fx, c.fy, c.cx, c.cy))
        pose = *Rotation.from_matrix(c.rotation).as_quat(scalar_first=True), *c.translation
        own = np.flatnonzero(owners == number - 1)
        track[own, 0], track[own, 1] = number, np.arange(len(own))
        head = struct.pack("<I7dI", number, *pose, number) + name.encode(errors="surrogateescape") + bytes(1)
        images.append(head + struct.pack("<Q", len(own)) + sightings[own].tobytes())
    folder.mkdir(parents=True, exist_ok=True)
    for name, records in zip(FILES, (lenses, images, _point_records(points, track) if points else []), strict=True):
        (folder / name).write_bytes(struct.pack("<Q", len(records)) + b"".join(records))


def _point_records(points: SparsePoints, track: np.ndarray) -> list[bytes]:
    tracks = np.split(track, np.cumsum(np.bincount(points.point)))[:-1]
    rows = enumerate(zip(points.positions, points.colours, points.errors, tracks, strict=True), 1)
    return [
        struct.pack("<Q3d3BdQ", n, *xyz, *rgb, error, len(own)) + own.tobytes() for n, (xyz, rgb, error, own) in rows
    ]
