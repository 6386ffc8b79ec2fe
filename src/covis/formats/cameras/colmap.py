"""COLMAP models, binary or text.

pycolmap supplies the lens models and the writer. Its reader takes a truncated file for a whole one, fails on other
spacing, and loads every 3D point, so the two files that hold the cameras are read here.
"""

import struct
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from covis.formats.cameras.entry import CameraEntry
from covis.geometry.camera import Camera, homogenise
from covis.runtime.errors import reading

Lenses = Iterator[tuple[int, Any]]
Images = Iterator[tuple[str, int, Sequence[float]]]
"""The name, the lens's number, and the pose as a quaternion and a translation."""


def load_pycolmap() -> Any:
    """Imported only when needed: it installs signal handlers of its own."""
    import zlib  # noqa: F401, I001  If pycolmap loads first, its zlib takes this one's place and PNG writes crash.
    import pycolmap

    pycolmap.logging.minloglevel = 3  # Its exceptions already carry the message.
    return pycolmap


def is_colmap_model(folder: Path) -> bool:
    return (folder / "cameras.bin").is_file() or (folder / "cameras.txt").is_file()


def read_colmap(folder: Path) -> list[CameraEntry]:
    """The cameras, sorted by image name. The 3D points are not used: they were built with the test images."""
    binary = (folder / "cameras.bin").is_file()
    cameras, images = (folder / f"{name}.{'bin' if binary else 'txt'}" for name in ("cameras", "images"))
    with reading(cameras, "a COLMAP model"):
        lenses = dict(_binary_lenses(cameras) if binary else _text_lenses(cameras))
        if not lenses:
            raise ValueError("it lists no cameras")
        for lens in lenses.values():
            lens_entry(None, lens, np.eye(4))
    with reading(images, "a COLMAP model"):
        entries = []
        for name, number, pose in sorted(_binary_images(images) if binary else _text_images(images)):
            if number not in lenses:
                raise ValueError(f"{name} has camera {number}, which {cameras.name} does not list")
            matrix = np.eye(4)
            matrix[:3] = np.column_stack([Rotation.from_quat(pose[:4], scalar_first=True).as_matrix(), pose[4:]])
            entries.append(lens_entry(name.replace("\\", "/"), lenses[number], matrix))
        if not entries:
            raise ValueError("it lists no images")
        return entries


def make_lens(model: str, width: int, height: int, parameters: Sequence[float]) -> Any:
    lens = load_pycolmap().Camera(model=model, width=width, height=height, params=parameters)
    if not lens.verify_params():
        raise ValueError(f"a {model} camera cannot have {len(parameters)} parameters")
    return lens


def lens_entry(name: str | None, lens: Any, world_to_camera: Float[np.ndarray, "4 4"]) -> CameraEntry:
    """From a pycolmap camera."""
    centre = lens.principal_point_x, lens.principal_point_y
    camera = Camera(lens.width, lens.height, lens.focal_length_x, lens.focal_length_y, *centre, world_to_camera)
    plain = "FISHEYE" not in lens.model.name and lens.is_undistorted()
    return CameraEntry(name, camera, None if plain else partial(_distort, lens, camera))


def _distort(lens: Any, camera: Camera, pixels: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, "n 2"]:
    return lens.img_from_cam(homogenise(pixels) @ np.linalg.inv(camera.intrinsics).T)


def _lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        yield from (line for line in map(str.strip, file) if line and not line.startswith("#"))


def _text_lenses(path: Path) -> Lenses:
    for number, model, width, height, *parameters in map(str.split, _lines(path)):
        yield int(number), make_lens(model, int(width), int(height), [float(word) for word in parameters])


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
    pycolmap, data, at = load_pycolmap(), path.read_bytes(), 8
    for _ in range(*struct.unpack_from("<Q", data)):
        number, model, width, height = struct.unpack_from("<IiQQ", data, at)
        name = pycolmap.CameraModelId(model).name
        count = len(pycolmap.Camera.create_from_model_name(number, name, 1, 1, 1).params)
        yield number, make_lens(name, width, height, struct.unpack_from(f"<{count}d", data, at + 24))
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


def write_colmap(folder: Path, cameras: Mapping[str, Camera]) -> None:
    """A binary model with no points, from cameras by image name."""
    pycolmap = load_pycolmap()
    model = pycolmap.Reconstruction()
    for number, (name, camera) in enumerate(cameras.items(), 1):
        lens = make_lens("PINHOLE", camera.width, camera.height, [camera.fx, camera.fy, camera.cx, camera.cy])
        lens.camera_id = number
        model.add_camera_with_trivial_rig(lens)
        image = pycolmap.Image(name=name.encode(errors="surrogateescape"), camera_id=number, image_id=number)
        model.add_image_with_trivial_frame(image, pycolmap.Rigid3d(camera.world_to_camera[:3]))
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder, prefix=".") as temporary:
        model.write_binary(temporary)
        for path in Path(temporary).iterdir():
            path.replace(folder / path.name)
