"""A run folder made without training, in a world that is tilted, shifted and of any scale."""

import json

import numpy as np
from scipy.spatial.transform import Rotation
from synthetic import camera_at, photograph

import covis
from covis.formats.cameras.colmap import write_colmap
from covis.formats.images import write_image
from covis.geometry.camera import Camera, pixel_centres
from covis.geometry.frame import to_bytes
from covis.geometry.gaussians import SH_DC

NAMES = "1 &amp; é.png", "2.png", "10.png"


def save_run(folder, scale=1.0, size=(161, 121)):
    """Returns the Gaussians and the cameras. The covisibility is full on the left and none on the right."""
    turn = Rotation.from_euler("xyz", [70, 20, 130], degrees=True).as_matrix()
    source, rng = camera_at(zoom=0.8, size=(64, 48)), np.random.default_rng(0)
    image, depth = photograph(source)
    points, count = source.unproject(pixel_centres(48, 64), depth).reshape(-1, 3), depth.size
    gaussians = covis.Gaussians.from_arrays(
        scale * (points @ turn.T + 3),
        np.log(0.7 * scale * depth.reshape(-1, 1) / source.fx) + rng.normal(0, 0.3, (count, 3)),
        rng.normal(size=(count, 4)),
        rng.normal(2, 1, count),
        (image.reshape(-1, 3) / 255 - 0.5) / SH_DC,
        rng.normal(0, 0.1, (15, 3)) + rng.normal(0, 0.03, (count, 15, 3)),
    )
    lens, cameras = Camera(*size, size[0], size[0], size[0] / 2, size[1] / 2), {}
    for name, x, roll in zip([*NAMES, "test.png"], (-0.3, 0, 0.3, 0.1), (3, 0, -3, 0), strict=True):
        pose = camera_at(x, yaw=10 * x, roll=roll)
        cameras[name] = lens.placed(pose.rotation @ turn.T, scale * (turn @ pose.position + 3))
    covis.write_ply(folder / "scene.ply", gaussians)
    write_colmap(folder / "sparse/0", cameras)
    (folder / "metrics.json").write_text(json.dumps({"format": 1, "training_views": NAMES}))
    levels = np.tile(np.where(np.arange(size[0]) < size[0] / 2, 255, 0).astype(np.uint8), (size[1], 1))
    for name in NAMES:
        write_image(folder / "covisibility" / name, levels)
    return gaussians, cameras


def picture(gaussians, camera):
    return to_bytes(covis.render(gaussians, camera).colour)


def decibels(first, second):
    return -10 * np.log10(np.mean((first / 255 - second / 255) ** 2) + 1e-10)
