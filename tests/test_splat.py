import json

import numpy as np
import pytest
import torch
from PIL import Image
from synthetic import camera_at, photograph, save_scene
from test_raster import random_scene

import covis
from covis.data.splits import benchmark_split, key_views
from covis.formats.cameras.colmap import read_colmap
from covis.geometry.frame import to_bytes
from covis.splatting.model import GaussianModel


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("splat")
    return folder, covis.splat(save_scene(folder / "scene"), folder / "out", views=3, steps=150)


@pytest.mark.parametrize(
    ("count", "expected"),
    [(20, [1, 10, 19]), (62, [1, 30, 61]), (41, [1, 9, 17, 23, 31, 39]), (34, [1, 5, 9, 12, 17, 21, 25, 28, 33])],
)
def test_the_split_follows_the_protocol(count, expected):
    assert benchmark_split(count, len(expected)) == (expected, list(range(0, count, 8)))


def test_key_views_are_spread_out():
    assert key_views([camera_at(x=x) for x in (0, 0.01, 0.02, 1, 1.01, 2)], 3) == [0, 3, 5]


def test_test_views_come_from_the_saved_ply(built):
    folder, result = built
    metrics = json.loads((folder / "out/metrics.json").read_text())
    assert {"format", "recipe", "stereo", "depth_model", "steps", "gaussians", "seconds", "psnr", "ssim"} <= set(
        metrics
    )
    gaussians = covis.read_ply(folder / "out/scene.ply")
    cameras = {entry.name: entry.camera for entry in read_colmap(folder / "out/sparse/0")}
    scores = []
    for name in ("view00.png", "view08.png"):
        saved, truth = (np.array(Image.open(folder / place / name)) for place in ("out/test", "scene/images"))
        assert np.abs(to_bytes(covis.render(gaussians, cameras[name]).colour) / 255 - saved / 255).mean() < 1e-4
        scores.append(-10 * np.log10(((saved / 255 - truth / 255) ** 2).mean()))
    assert metrics["psnr"] == result.metrics.psnr == pytest.approx(np.mean(scores), abs=1e-3)
    assert metrics["psnr"] > 22


def test_images_that_do_not_train_cannot_change_the_splat(built, tmp_path):
    folder, result = built
    scene = save_scene(tmp_path / "scene")
    for path in (scene / "images").iterdir():
        if path.name not in result.metrics.training_views:
            Image.new("RGB", (160, 120), "red").save(path)
    covis.splat(scene, tmp_path / "out", views=3, steps=150)
    assert (tmp_path / "out/scene.ply").read_bytes() == (folder / "out/scene.ply").read_bytes()


@pytest.mark.parametrize("scale", [0.01, 100])
def test_the_units_of_the_scene_do_not_matter(built, tmp_path, scale):
    scaled = covis.splat(save_scene(tmp_path / "scene", scale=scale), tmp_path / "out", views=3, steps=150)
    assert scaled.metrics.psnr == pytest.approx(built[1].metrics.psnr, abs=0.4)


def test_the_edge_fill_can_be_switched_off(built, tmp_path):
    folder, filled = built
    bare = covis.splat(folder / "scene", tmp_path, views=3, steps=30, without=["edge-fill"])
    turned = camera_at(yaw=12, size=(160, 120))
    assert covis.render(bare.gaussians, turned).alpha.min() < 0.05
    assert covis.render(filled.gaussians, turned).alpha.min() > 0.5


def test_transparent_pixels_stay_empty(tmp_path):
    views = []
    for x in (-0.5, 0, 0.5):
        camera = camera_at(x=x, yaw=18 * x, zoom=1.5, size=(160, 120))
        image, depth = photograph(camera, wall=False)
        views.append(covis.View(covis.as_frame(f"{x}.png", np.dstack([image, np.uint8(255) * (depth > 0)])), camera))
    result = covis.splat(views, tmp_path, steps=100)
    assert result.metrics.psnr is None
    assert ((covis.render(result.gaussians, camera).alpha > 0.5).numpy() == (depth > 0)).mean() > 0.97


def test_earlier_results_are_kept(built):
    folder, _ = built
    with pytest.raises(covis.CovisError, match="--overwrite"):
        covis.splat(folder / "scene", folder / "out")
    with pytest.raises(covis.CovisError, match="own folder"):
        covis.splat(folder / "scene", folder / "scene", overwrite=True)


def test_editing_a_field_keeps_the_momentum_of_what_stays():
    gaussians, _ = random_scene(0)
    rates = dict.fromkeys(gaussians.tensors(), 0.01)
    plain, edited = GaussianModel(gaussians), GaussianModel(gaussians)
    keep = torch.arange(len(gaussians)) % 2 == 0
    for step in range(3):
        for field in (plain, edited):
            (field.gaussians.means**2).sum().mul(step + 1).backward()
            field.step(rates)
        if step == 0:
            edited.edit(keep, gaussians)
    torch.testing.assert_close(edited.gaussians.means[: keep.sum()], plain.gaussians.means[keep])
