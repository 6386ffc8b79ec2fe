"""What a splat run does beside training: resuming, its report, weighing views and evening their exposure."""

import json

import cv2
import numpy as np
import pytest
import skimage.data
import torch
from browser import LAPTOP, PHONE, browser, chromium  # noqa: F401
from PIL import Image
from synthetic import photograph, save_scene

import covis
from covis.data.loading import load_scene
from covis.geometry.camera import pixel_centres
from covis.geometry.sampling import sample
from covis.quality.psnr import psnr
from covis.splatting.exposure import matched_exposures
from covis.splatting.training_data import TrainingData
from covis.stereo.builtin import BuiltinStereo
from covis.stereo.interface import posed_depths
from covis.workflows.weighing import Weighed, weigh


def interrupted_at(step):
    def listen(task, done, total):
        if task == "Training" and done == step:
            raise KeyboardInterrupt

    return covis.report_progress(listen)


def test_an_interrupted_run_ends_as_if_it_had_not_been(tmp_path):
    scene, out = save_scene(tmp_path / "scene", count=3, size=(96, 72)), tmp_path / "out"
    covis.splat(scene, tmp_path / "whole", steps=300)
    with pytest.raises(KeyboardInterrupt), interrupted_at(130):
        covis.splat(scene, out, steps=300)
    assert torch.load(out / "checkpoint.pt")["format"] == 1
    with pytest.raises(covis.CovisError, match="unfinished run"):
        covis.splat(scene, out, steps=301)
    with interrupted_at(201):
        covis.splat(scene, out, steps=300)
    assert (out / "scene.ply").read_bytes() == (tmp_path / "whole/scene.ply").read_bytes()
    assert not (out / "checkpoint.pt").exists()


def test_a_damaged_checkpoint_is_named(tmp_path):
    scene = save_scene(tmp_path / "scene", count=3, size=(96, 72))
    with pytest.raises(KeyboardInterrupt), interrupted_at(101):
        covis.splat(scene, tmp_path, steps=102)
    (tmp_path / "checkpoint.pt").write_bytes(b"PK\3\4")
    with pytest.raises(covis.CovisError, match=r"checkpoint\.pt"):
        covis.splat(scene, tmp_path, steps=1)
    assert covis.splat(scene, tmp_path, steps=1, overwrite=True).metrics.steps == 1


def test_a_darkened_and_tinted_photo_does_not_stain_the_splat(tmp_path):
    views, gains = load_scene(save_scene(tmp_path, count=3)).views(), torch.tensor([0.85, 0.9, 0.95])
    depths = posed_depths(BuiltinStereo(), views)
    dark = covis.View(covis.as_frame("dark", views[1].frame.image * gains[:, None, None]), views[1].camera)
    found = matched_exposures(TrainingData(photos := [views[0], dark, views[2]], depths))
    assert list(found) == [1] and found[1].exp().tolist() == pytest.approx(gains.tolist(), abs=0.01)
    assert not matched_exposures(TrainingData(views, depths))

    def stain(**options):
        gaussians = covis.splat(photos, tmp_path / "out", steps=150, overwrite=True, **options).gaussians
        return (covis.render(gaussians, dark.camera).colour - views[1].frame.image).mean().abs()

    assert stain() < 0.25 * stain(without=["exposure"])


@pytest.fixture(scope="module")
def spoiled(tmp_path_factory):
    """Nine frames: a deformed one, a patched one, and one of another scene."""
    scene = save_scene(tmp_path_factory.mktemp("spoiled") / "scene", count=9, size=(256, 192))
    paths = sorted((scene / "images").iterdir())
    images = [np.array(Image.open(path)) for path in paths]
    field = cv2.resize(np.random.default_rng(0).normal(0, 3, (5, 5, 2)), (256, 192), interpolation=cv2.INTER_CUBIC)
    images[2] = sample(images[2], pixel_centres(192, 256) + field)
    images[4][40:110, 150:220] = skimage.data.grass()[:70, :70, None] * np.uint8([0, 1, 0])
    images[6] = skimage.data.coffee()[:192, :256]
    for path, image in zip(paths, images, strict=True):
        Image.fromarray(image).save(path)
    return scene, covis.splat(scene, scene.parent / "out", views=7, steps=100, weigh_consistency=True)


def test_weighing_drops_an_outlier_straightens_a_deformed_view_and_ignores_a_patch(spoiled):
    scene, result = spoiled
    assert result.metrics.dropped == ["view06.png"]
    given, true = load_scene(scene).views([2])[0].frame.image, photograph(result.views[1].camera)[0]
    before, after = (psnr(image, covis.as_frame("", true).image) for image in (given, result.views[1].frame.image))
    assert after > before + 4
    weights = weigh(result.views, torch.device("cpu")).weights
    assert weights[3][40:110, 150:220].mean() < 0.1 and min(map(np.mean, weights[:1] + weights[4:])) > 0.98
    plain = covis.splat(scene, scene.parent / "plain", views=7, steps=100)
    assert result.metrics.psnr > plain.metrics.psnr + 0.5


def test_a_straightened_view_has_no_say_in_the_others_depths(spoiled):
    views, stereo = [view.within(128) for view in spoiled[1].views[:4]], BuiltinStereo()
    depths, alone = Weighed(views, straightened=[1]).depths(stereo), posed_depths(stereo, views[:1] + views[2:])
    np.testing.assert_array_equal(depths[2].depth, alone[1].depth)
    assert set(depths[2].seen_by) == {0, 3} and np.isfinite(depths[1].depth).mean() > 0.3


@pytest.mark.parametrize("size", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_the_report_shows_every_part(spoiled, browser, size):  # noqa: F811
    out = spoiled[0].parent / "out"
    tab, metrics = browser((out / "report.html").as_uri(), size), json.loads((out / "metrics.json").read_text())
    page, headings = tab.page, ["What to photograph next", "Photos left out", "What the photos cover", "Test views"]
    assert page.title() == "scene" and page.locator("h2").all_inner_texts() == [*headings, "Training"]
    assert page.locator("#verdict").inner_text() == f"{metrics['verdict'].title()}: {metrics['verdict_reason']}"
    assert len(tab.image_widths()) == 1 + 1 + 3 * 6 + 3 * 2 + 2 and min(tab.image_widths()) > 100 and tab.fits()
    assert page.locator(".hero").bounding_box()["y"] < size[1] / 3
    assert set(page.locator(".plan text").all_text_contents()) >= set(metrics["training_views"])
    assert page.get_by_text(f"{metrics['psnr']:.2f}", exact=True).is_visible() and not page.get_by_text("LPIPS").count()
    assert "disagrees" in page.locator("figcaption", has_text="view06.png").inner_text()
    assert "doubted" in page.locator("figcaption", has_text="view04.png:").inner_text()
