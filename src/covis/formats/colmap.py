"""COLMAP models, binary or text."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from jaxtyping import Float

from covis.formats.posed import CameraEntry
from covis.geometry.camera import Camera, homogenise
from covis.runtime.errors import reading


def _pycolmap() -> Any:
    """Imported only when needed: it installs signal handlers of its own."""
    import zlib  # noqa: F401, I001  If pycolmap loads first, its zlib takes this one's place and PNG writes crash.
    import pycolmap

    pycolmap.logging.minloglevel = 3  # Its exceptions already carry the message.
    return pycolmap


def is_colmap_model(folder: Path) -> bool:
    return (folder / "cameras.bin").is_file() or (folder / "cameras.txt").is_file()


def read_colmap(folder: Path) -> list[CameraEntry]:
    """The cameras, sorted by image name. The 3D points are not used: they were built with the test images."""
    pycolmap = _pycolmap()
    with reading(folder, "a COLMAP model"):
        model = pycolmap.Reconstruction(folder)
        entries = []
        for image in sorted(model.images.values(), key=lambda image: image.name):
            if image.has_pose:
                lens = pycolmap.Camera(image.camera.todict())
                pose = np.vstack([image.cam_from_world().matrix(), [0, 0, 0, 1]])
                centre = lens.principal_point_x, lens.principal_point_y
                camera = Camera(lens.width, lens.height, lens.focal_length_x, lens.focal_length_y, *centre, pose)
                plain = "FISHEYE" not in lens.model.name and lens.is_undistorted()
                entries.append(CameraEntry(image.name, camera, None if plain else partial(_distort, lens, camera)))
        return entries


def _distort(lens: Any, camera: Camera, pixels: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, "n 2"]:
    return lens.img_from_cam(homogenise(pixels) @ np.linalg.inv(camera.intrinsics).T)


def write_colmap(folder: Path, cameras: Mapping[str, Camera]) -> None:
    """A binary model with no points, from cameras by image name."""
    pycolmap = _pycolmap()
    model = pycolmap.Reconstruction()
    for number, (name, camera) in enumerate(cameras.items(), 1):
        parameters = [camera.fx, camera.fy, camera.cx, camera.cy]
        model.add_camera_with_trivial_rig(
            pycolmap.Camera(
                model="PINHOLE", width=camera.width, height=camera.height, params=parameters, camera_id=number
            )
        )
        image = pycolmap.Image(name=name, camera_id=number, image_id=number)
        model.add_image_with_trivial_frame(image, pycolmap.Rigid3d(camera.world_to_camera[:3]))
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder, prefix=".") as temporary:
        model.write_binary(temporary)
        for path in Path(temporary).iterdir():
            path.replace(folder / path.name)
