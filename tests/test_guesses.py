"""What a splat guesses, and how it looks away from its photos."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from synthetic import camera_at, photograph, save_scene

import covis
from covis.geometry.camera import pixel_centres
from covis.geometry.capture import describe_capture
from covis.quality.psnr import psnr
from covis.splatting.confirmation import confirmed
from covis.splatting.init.completion import _continue_surfaces, complete_depths
from covis.splatting.init.dense import DenseInit
from covis.splatting.margins import with_margins
from covis.splatting.training_data import TrainingData
from covis.stereo.interface import DepthMap

CAMERAS = [camera_at(x=x, yaw=16 * x, size=(160, 120)) for x in (-0.6, 0, 0.6)]


@pytest.fixture(scope="module")
def exact():
    """With the true depth in every pixel."""
    images, depths = zip(*map(photograph, CAMERAS), strict=True)
    views = [covis.View(covis.as_frame("photo", image), camera) for image, camera in zip(images, CAMERAS, strict=True)]
    seen = [{other: np.ones((120, 160), bool) for other in range(3) if other != index} for index in range(3)]
    return TrainingData(views, [DepthMap(depth, by, np.empty((0, 3))) for depth, by in zip(depths, seen, strict=True)])


def test_a_floor_keeps_its_slope_beside_a_nearer_thing():
    x, y = np.moveaxis(pixel_centres(120, 160), -1, 0)
    thing = (abs(x - 80) < 15) & (abs(y - 60) < 20)
    truth = np.where(thing, 1.0, 0.2 + y / 250 + x / 900).astype(np.float32)
    image = np.repeat(0.3 + 0.5 * thing[..., None], 3, axis=-1).astype(np.float32)
    continued = _continue_surfaces(np.where((y < 90) & (x > 30), truth, np.nan), image)
    assert np.quantile(np.abs(continued / truth - 1)[~thing], 0.99) < 0.01


def test_a_view_borrows_the_depth_that_others_measured(exact):
    first = exact.depths[0]
    card = first.depth < 4
    lacking = replace(exact, depths=[replace(first, depth=np.where(card, np.nan, first.depth)), *exact.depths[1:]])
    assert np.mean(np.abs(complete_depths(lacking)[0] / first.depth - 1)[card] < 0.03) > 0.9


def test_guesses_fill_the_edges_and_hide_nothing_from_nearby(exact):
    seen = DenseInit(20_000)(exact)
    filled = with_margins(exact, replace(seen, opacity_logits=torch.full((len(seen),), 2.0)))
    capture = describe_capture(CAMERAS, seen.means.numpy())
    assert covis.render(filled, replace(CAMERAS[0], fx=120, fy=120)).alpha.mean() > 0.9
    is_seen = torch.arange(len(filled)) < len(seen)
    white = replace(filled, sh_dc=(is_seen[:, None].float().expand(-1, 3) - 0.5) / 0.2820948)
    for lookout in (capture.orbiting(0, -35, 20), capture.orbiting(2, 35, 20), capture.orbiting(2, 35, 0)):
        alone = covis.render(white, lookout, opacity_gains=is_seen).colour.sum()
        assert covis.render(white, lookout).colour.sum() > 0.95 * alone


def test_only_points_on_a_measured_surface_are_confirmed(exact):
    pixels, depths = pixel_centres(120, 160)[::9, ::9], exact.depths[1].depth[::9, ::9]
    on, off, behind = (torch.tensor(CAMERAS[1].unproject(pixels, f * depths)).flatten(0, 1) for f in (1, 0.4, -1))
    assert confirmed(on.float(), exact).all() and not confirmed(torch.cat([off, behind]).float(), exact).any()


def test_orbiting_keeps_the_subject_in_the_middle():
    capture = describe_capture(CAMERAS, np.array([[0, 0, 3.0]]))
    moved = capture.orbiting(1, 30, 20)
    assert moved.position[0] > 1 and moved.position[1] < -0.9
    np.testing.assert_allclose(moved.project(capture.targets[1])[0], [moved.cx, moved.cy])


def test_a_splat_looks_the_same_at_any_size_and_under_any_filter(tmp_path):
    result = covis.splat(save_scene(tmp_path / "scene"), tmp_path / "out", views=3, steps=300, device="cpu")
    camera = result.views[1].camera
    usual = covis.render(result.gaussians, camera).colour
    large = covis.render(result.gaussians, camera.resized(3 * camera.width, 3 * camera.height)).colour
    assert psnr(F.avg_pool2d(large, 3), usual) > 33
    assert psnr(covis.render(result.gaussians, camera, antialiased=True).colour, usual) > 31


def test_a_black_backdrop_is_far_and_a_speck_is_not_continued():
    image, measured = np.full((120, 160, 3), 0.5, np.float32), np.full((120, 160), np.nan, np.float32)
    image[:30], measured[70:], measured[45:50, 20:30] = 0, 0.5, 2
    continued = _continue_surfaces(measured, image)
    assert continued[:30].max() < 0.45 and np.abs(continued[30:] - 0.5).max() < 0.01
