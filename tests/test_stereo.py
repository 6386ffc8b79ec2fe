from itertools import pairwise

import cv2
import numpy as np
import pytest
import skimage.data
from synthetic import camera_at, photograph

from covis.geometry.camera import inside, pixel_centres
from covis.geometry.epipolar import PlaneParallax, cross_matrix
from covis.geometry.frame import as_frame
from covis.geometry.sampling import distance, sample
from covis.matching.outlines import fit_to_outlines, outline_misfit
from covis.matching.two_view import fundamental_candidates, misfit
from covis.stereo.builtin import BuiltinStereo
from covis.stereo.filling import smooth

stereo = BuiltinStereo()


def encode(image):
    return stereo.encode(as_frame("view", image))


@pytest.mark.parametrize("posed", [False, True])
@pytest.mark.parametrize(
    ("moved", "card"),
    [
        ({"x": 0.3}, True),
        ({"y": 0.2, "roll": 15}, True),
        ({"z": 0.5}, True),
        ({"yaw": 8}, True),
        ({"zoom": 1.3}, True),
        ({"x": 0.4}, False),
        ({"x": 1.5, "z": 0.3, "yaw": 25}, True),
        ({"x": 0.2, "size": (200, 200)}, True),
    ],
    ids=str,
)
def test_the_warp_is_within_a_pixel_for_every_kind_of_motion(moved, card, posed):
    cameras = camera_at(), camera_at(**moved)
    (first, depth), (second, other_depth) = (photograph(camera, card) for camera in cameras)
    match = stereo.match(encode(first), encode(second), cameras if posed else None)
    truth, z = cameras[1].project(cameras[0].unproject(pixel_centres(*depth.shape), depth))
    visible = inside(truth, *other_depth.shape) & (sample(other_depth, truth, nearest=True) > 0.95 * z)
    assert match.status == "ok"
    assert (distance(match.warps[0].positions, truth)[visible] < 1).mean() > 0.8
    assert match.warps[0].covisible[visible].mean() > 0.93


def test_hidden_pixels_are_occluded_and_foreign_ones_are_not():
    cameras = camera_at(), camera_at(x=0.6)
    (first, depth), (second, other_depth) = map(photograph, cameras)
    second[5:45, 100:150] = skimage.data.chelsea()[100:140, 150:200]
    forward, backward = stereo.match(encode(first), encode(second)).warps
    truth, z = cameras[1].project(cameras[0].unproject(pixel_centres(*depth.shape), depth))
    hidden = inside(truth, *depth.shape) & (sample(other_depth, truth, nearest=True) < 0.9 * z)
    assert forward.occluded[hidden].mean() > 0.6
    assert backward.covisible[5:45, 100:150].mean() > 0.9


@pytest.mark.parametrize("size", [(256, 192), (64, 64), (700, 64)])
def test_noise_and_blank_frames_are_unmatched(size):
    rng = np.random.default_rng(0)
    noise, other_noise = rng.integers(0, 256, (2, size[1], size[0], 3), np.uint8)
    photo = photograph(camera_at(size=size))[0]
    for first, second in ((noise, other_noise), (photo, noise), (photo, 0 * photo), (0 * photo, 0 * photo + 90)):
        assert stereo.match(encode(first), encode(second)).status == "unmatched"


def test_smooth_noise_is_unmatched_although_much_of_it_matches_by_chance():
    rng = np.random.default_rng(0)
    smooth_noise = (cv2.GaussianBlur(rng.random((192, 256, 3)), (0, 0), 3) for _ in range(5))
    views = [encode(cv2.normalize(image, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)) for image in smooth_noise]
    assert {stereo.match(*pair).status for pair in pairwise(views)} == {"unmatched"}


def test_outlines_settle_the_epipole_that_a_plane_leaves_open():
    cameras = camera_at(), camera_at(x=1.0, y=0.4, yaw=15)
    points = np.random.default_rng(0).uniform(-0.6, 0.6, (30, 3)) + np.array([0, 0, 4])
    hulls = tuple(camera.project(points)[0] for camera in cameras)
    truth = PlaneParallax.between(*cameras)
    plane = truth.homography + np.outer(truth.epipole, [0, 0, 1 / 3.4])
    assert outline_misfit(truth.fundamental, hulls) < 1e-6
    assert outline_misfit(cross_matrix(np.array([0, 1.0, 0])) @ plane, hulls) > 5
    assert outline_misfit(fit_to_outlines(plane, hulls), hulls) < 1


def test_filling_stops_at_edges():
    guide = np.zeros((20, 40, 3), np.float32)
    guide[:, 10:] = 1
    values = np.full((20, 40), np.nan, np.float32)
    values[:, 0], values[:, -1] = 1, 5
    np.testing.assert_allclose(smooth(values, np.isfinite(values), guide, 20), 1 + 4 * guide[..., 0], atol=0.3)


@pytest.mark.parametrize("seed", range(5))
def test_the_fitted_geometry_explains_noisy_matches_as_well_as_the_true_one(seed):
    random, cameras = np.random.default_rng(seed), (camera_at(), camera_at(x=0.03, z=0.1, yaw=1))
    points = cameras[0].position + random.uniform([-1.5, -1, 3], [1.5, 1, 5], (200, 3)) @ cameras[0].rotation
    matches = np.stack([camera.project(points)[0] for camera in cameras], axis=1) + random.normal(0, 0.3, (200, 2, 2))
    found = next(fundamental_candidates(matches, None))
    assert np.linalg.matrix_rank(found, 1e-12) == 2
    assert misfit(found, matches) <= misfit(PlaneParallax.between(*cameras).fundamental, matches)


def test_exposure_and_white_balance_do_not_move_the_warp():
    first, second = (photograph(camera_at(x=x))[0] for x in (0, 0.3))
    plain, tinted = (
        stereo.match(encode(first), encode(each)) for each in (second, (second * [0.7, 0.6, 0.4]).astype(np.uint8))
    )
    assert tinted.warps[0].confidence.mean() == pytest.approx(plain.warps[0].confidence.mean(), abs=0.03)
