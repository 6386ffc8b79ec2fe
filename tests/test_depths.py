"""Depth that the user brings."""

import numpy as np
import pytest
from PIL import Image
from synthetic import camera_at, photograph

import covis
from covis.geometry.camera import pixel_centres
from covis.splatting.init.completion import complete_depths

CAMERAS = [camera_at(x=x, yaw=8 * x, size=(160, 120)) for x in (-0.5, 0, 0.5)]
NAMES = "1", "2", "10"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder, (images, depths) = tmp_path_factory.mktemp("photos"), zip(*map(photograph, CAMERAS), strict=True)
    for name, image in zip(NAMES, images, strict=True):
        Image.fromarray(image).save(folder / f"{name}.png")
    return folder, np.array(depths)


def completed(folder, out, **options):
    found = []
    covis.splat(folder, out, steps=0, recipe=lambda data: found.append(data) or covis.Recipe(), **options)
    return np.array(complete_depths(found[0])), np.array([np.isnan(each.depth) for each in found[0].depths])


@pytest.mark.parametrize("kind", ["inverse.npy", "millimetres.png", "results.npz"])
def test_given_depth_fills_what_one_view_sees(photos, tmp_path, kind):
    folder, depths = photos
    warped = depths * (1 + 0.04 * np.sin(pixel_centres(120, 160)[..., 1] / 50))
    (given := tmp_path / "depths").mkdir()
    cameras = CAMERAS
    for name, depth in zip(NAMES, warped, strict=True):
        if kind == "inverse.npy":
            np.save(given / name, 40 / depth + 3)
            Image.new("RGB", (8, 6)).save(given / f"{name}.png")
        elif kind == "millimetres.png":
            Image.fromarray((1000 * depth * (np.arange(160) % 40 > 0)).astype(np.uint16)).save(given / f"{name}.png")
    if kind == "results.npz":
        order, cameras = [0, 2, 1], (given := given / kind)
        poses, lenses = zip(*((CAMERAS[i].world_to_camera[:3], CAMERAS[i].intrinsics) for i in order), strict=True)
        np.savez(given, depth=0.3 * warped[order], conf=np.ones_like(warped), extrinsics=poses, intrinsics=lenses)
    filled, unconfirmed = completed(folder, tmp_path / "out", cameras=cameras, depths=given)
    assert unconfirmed.mean() > 0.05
    assert np.quantile(np.abs(filled / depths - 1)[unconfirmed], 0.9) < 0.025


def test_unusable_depths_are_named(photos, tmp_path, caplog):
    folder, depths = photos
    with pytest.raises(covis.CovisError, match="16-bit"):
        covis.splat(folder, tmp_path / "a", cameras=CAMERAS, depths=folder)
    np.savez(tmp_path / "other.npz", points=depths)
    with pytest.raises(covis.CovisError, match="no 'depth'"):
        covis.splat(folder, tmp_path / "b", cameras=CAMERAS, depths=tmp_path / "other.npz")
    assert np.isfinite(completed(folder, tmp_path / "c", cameras=CAMERAS, depths=np.ones_like(depths))[0]).all()
    assert "given depth disagrees" in caplog.text
