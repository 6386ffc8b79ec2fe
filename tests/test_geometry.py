import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from covis.geometry.camera import Camera
from covis.geometry.epipolar import PlaneParallax, epipolar_distance
from covis.geometry.frame import as_frame
from covis.geometry.paths import interpolate
from covis.runtime.errors import CovisError


def random_camera(rng):
    lens = Camera(320, 200, *rng.uniform(200, 400, 2), *rng.uniform(80, 200, 2))
    return lens.placed(Rotation.from_rotvec(rng.normal(0, 0.1, 3)).as_matrix(), rng.normal(0, 0.3, 3))


@pytest.mark.parametrize("seed", range(10))
def test_plane_and_parallax_reproduce_projection(seed):
    rng = np.random.default_rng(seed)
    first, second = random_camera(rng), random_camera(rng)
    pixels, depth = rng.uniform(0, 200, (50, 2)), rng.uniform(3, 9, 50)
    points = first.unproject(pixels, depth)
    np.testing.assert_allclose(np.column_stack(first.project(points)), np.column_stack([pixels, depth]))
    there = second.project(points)[0]
    known = PlaneParallax.between(first, second)
    np.testing.assert_allclose(known.parallax(pixels, there), 1 / depth)
    assert epipolar_distance(known.fundamental, pixels, there).max() < 1e-7
    fitted = PlaneParallax.fit(known.fundamental * rng.normal(), pixels, there)
    np.testing.assert_allclose(fitted.warp(pixels, fitted.parallax(pixels, there)), there, atol=1e-4)
    moved = np.linalg.norm(known.warp(pixels, 1 / depth + 1e-7) - there, axis=1)
    np.testing.assert_allclose(known.speed(pixels, 1 / depth), moved / 1e-7, rtol=1e-3)
    small = known.scaled(np.array([0.5, 0.25]), np.array([2, 3]))
    np.testing.assert_allclose(small.warp(pixels * [0.5, 0.25], 1 / depth), there * [2, 3])


def test_epipolar_distance_matches_published_values():
    first = Camera(256, 256, 230.4, 230.4, 128, 128)
    second = first.placed(Rotation.from_euler("y", 5, degrees=True).as_matrix().T, np.array([0.3, 0.05, 0.1]))
    fundamental = PlaneParallax.between(first, second).fundamental
    found = epipolar_distance(fundamental, np.array([[100.0, 90], [200, 150]]), np.array([[60.0, 88], [170, 140]]))
    np.testing.assert_allclose(found, [2.7591746, 8.1888811], atol=1e-5)


def test_interpolation_reaches_the_second_pose():
    rng = np.random.default_rng(0)
    first, second = random_camera(rng), random_camera(rng)
    np.testing.assert_allclose(interpolate(first, second, 1).world_to_camera, second.world_to_camera, atol=1e-12)


@pytest.mark.parametrize("pose", [np.diag([1, 1, -1, 1]), 2 * np.eye(4), np.full((4, 4), np.nan), np.eye(3)])
def test_impossible_poses_are_refused(pose):
    with pytest.raises(CovisError):
        Camera(10, 10, 5, 5, 5, 5, pose)


def test_a_frame_with_a_mask_and_a_depth_can_be_given_other_proportions():
    keep = np.arange(64)[None].repeat(32, 0) < 16
    frame = as_frame("photo", np.zeros((32, 64, 3), np.uint8)).with_maps(keep, 1.0 + keep).resized(8, 8)
    assert frame.keep.sum() == 16 and frame.depth.sum() == 80
