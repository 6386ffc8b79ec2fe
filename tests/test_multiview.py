"""Depth for views with known cameras."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from synthetic import camera_at, circling, photograph, sparse_matches, truth_between

from covis.geometry.camera import pixel_centres
from covis.geometry.frame import as_frame
from covis.geometry.sampling import sample
from covis.runtime.errors import CovisError
from covis.stereo.alignment import align_patches
from covis.stereo.builtin import BuiltinStereo
from covis.stereo.planes import creases, resized, through_points
from covis.stereo.posed_matches import candidate_matches

stereo = BuiltinStereo()


def encode(image):
    return stereo.encode(as_frame("view", image))


def test_depth_maps_and_covisibility_from_known_cameras():
    cameras = [camera_at(x=x) for x in (-0.4, 0, 0.4)]
    images, depths = zip(*map(photograph, cameras), strict=True)
    found = stereo.depths([encode(image) for image in images], cameras)
    for result, truth in zip(found, depths, strict=True):
        assert (np.abs(result.depth / truth - 1) < 0.03).mean() > 0.7
    assert not any(mask[:, :12].any() for mask in found[0].seen_by.values())
    assert all(found[1].seen_by[other][70:120, 100:150].mean() > 0.8 for other in (0, 2))


def test_given_matches_are_used_and_nothing_is_matched_again(monkeypatch):
    cameras = [camera_at(x=x) for x in (0, 0.4)]
    images, depths = zip(*map(photograph, cameras), strict=True)
    views = [encode(image) for image in images]
    matches = candidate_matches(views, cameras)
    monkeypatch.delattr("covis.stereo.posed_matches.mutual_matches")
    assert (np.abs(stereo.depths(views, cameras, matches)[0].depth / depths[0] - 1) < 0.03).mean() > 0.7
    with pytest.raises(CovisError, match="cameras"):
        stereo.depths(views, cameras, {})


@pytest.mark.parametrize("claimed", [{"y": 0.4}, {"yaw": 5}])
def test_cameras_that_do_not_fit_the_images_are_refused(claimed):
    views = [encode(photograph(camera_at(x=x))[0]) for x in (0, 0.4)]
    with pytest.raises(CovisError, match="cameras"):
        stereo.depths(views, [camera_at(), camera_at(**claimed)])


@pytest.mark.parametrize(
    ("second", "exposure"),
    [(circling(-30), 1), (circling(-20, size=(150, 201)), 0.6), (circling(-20, roll=90), 1)],
    ids=["60 degrees", "another size and exposure", "on its side"],
)
def test_slanted_surfaces_are_found_across_a_wide_baseline_from_a_few_matches(second, exposure):
    cameras = [circling(30), second]
    images, depths = zip(*map(photograph, cameras), strict=True)
    views = [encode(images[0]), encode((images[1] * exposure).astype(np.uint8))]
    found = stereo.depths(views, cameras, sparse_matches(cameras, depths, wrong=6))[0].depth
    errors, visible = np.abs(found / depths[0] - 1), truth_between(cameras, depths)[1]
    assert (errors[visible] < 0.01).mean() > 0.8
    assert (errors > 0.05).mean() < 0.02


def test_asking_the_views_to_agree_invents_no_surface_between_unrelated_pictures():
    cameras = [circling(10), circling(-10)]
    images, depths = zip(*map(photograph, cameras), strict=True)
    views = [encode(images[0]), encode(images[1][::-1])]
    found = stereo.depths(views, cameras, sparse_matches(cameras, depths))[0]
    assert np.isfinite(found.depth).mean() < 0.08


def test_a_view_with_no_matches_has_no_depth_and_a_mask_is_kept_to():
    cameras = [camera_at(x=x) for x in (0, 0.4, 0.8)]
    images, depths = zip(*map(photograph, cameras), strict=True)
    views = [encode(image) for image in images]
    views[0] = replace(views[0], mask=pixel_centres(192, 256)[..., 0] > 100)
    found = stereo.depths(views, cameras, sparse_matches(cameras[:2], depths))
    assert np.isnan(found[0].depth[:, :100]).all() and np.isfinite(found[0].depth[:, 100:]).mean() > 0.7
    assert np.isnan(found[2].depth).all() and not found[1].seen_by[2].any()


def test_depth_does_not_depend_on_the_number_of_threads():
    cameras = [camera_at(x=x, size=(160, 120)) for x in (-0.4, 0, 0.4)]
    views, before, results = [encode(photograph(camera)[0]) for camera in cameras], torch.get_num_threads(), []
    matches = candidate_matches(views, cameras)
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            results.append([found.depth for found in stereo.depths(views, cameras, matches)])
    finally:
        torch.set_num_threads(before)
    np.testing.assert_array_equal(*results)


def test_a_plane_stays_the_same_plane_from_sparse_points_to_any_size():
    def rho(pixels):
        return 1 + pixels @ [0.01, -0.005]

    points = np.random.default_rng(0).uniform(0, 40, (30, 2))
    larger = resized(through_points(points, rho(points), (40, 50)), (100, 75))
    np.testing.assert_allclose(larger[0], rho(pixel_centres(100, 75) / [1.5, 2.5]), atol=2e-3)
    assert np.quantile(creases(larger), 0.99) < 1e-3


def test_patches_lie_where_they_truly_do_although_the_camera_is_off():
    cameras = [circling(15), circling(-15)]
    images, depths = zip(*map(photograph, cameras), strict=True)
    views, claimed = [encode(image) for image in images], [cameras[0], replace(cameras[1], cy=cameras[1].cy + 0.8)]
    patches = align_patches(views, claimed, stereo.depths(views, claimed, sparse_matches(cameras, depths)))[0]
    fine = photograph(cameras[0].resized(1024, 768))[1]
    truth = truth_between(cameras, [cv2.resize(fine, (256, 192), interpolation=cv2.INTER_AREA), depths[1]])[0]
    errors = patches.positions - sample(truth.astype(np.float32), patches.pixels[patches.point, None])[:, 0]
    assert len(errors) > 200
    assert np.median(np.linalg.norm(errors, axis=1)) < 0.15


def test_a_burnt_out_sky_gets_no_depth():
    cameras = [camera_at(), camera_at(x=0.4)]
    images, depths = zip(*map(photograph, cameras), strict=True)
    for image in images:
        image[:40] = 255
    found = stereo.depths([encode(image) for image in images], cameras, sparse_matches(cameras, depths))[0].depth
    assert np.isnan(found[:20]).all() and np.isfinite(found[40:]).mean() > 0.7
