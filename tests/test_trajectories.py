import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from covis.geometry.camera import Camera, inside
from covis.geometry.capture import describe_capture, unit
from covis.geometry.guessed_capture import guess_capture
from covis.geometry.paths import look_at
from covis.geometry.trajectories import trajectory, trajectory_seconds

LENS, DOWN = Camera(400, 300, 350, 350, 200, 150), np.array([0.0, 1, 0])
RNG = np.random.default_rng(0)
OBJECT = RNG.normal(0, 0.4, (3000, 3))
WALL = RNG.uniform([-6, -4, -0.5], [6, 4, 0.5], (3000, 3))
HALL = unit(RNG.normal(size=(3000, 3))) * [8, 4, 12]


def facing(position, target=(0, 0, 0), down=DOWN):
    return look_at(LENS, np.array(position, float), np.array(target, float), np.array(down, float))


def round_about(degrees):
    angles = np.radians(degrees)
    return [facing([4 * np.sin(a), -1.5 - 0.3 * np.cos(3 * a), -4 * np.cos(a)]) for a in angles]


def heading(position, yaw):
    return facing(position, np.add(position, [np.sin(yaw), 0.1, np.cos(yaw)]))


CAPTURES = {
    "two views": ("sway", WALL, [facing([x, 0, -5], [x, 0, 0]) for x in (0, 0.3)]),
    "forward-facing": ("sway", WALL, [facing([*RNG.uniform(-0.6, 0.6, 2) * [1, 0.6], -5]) for _ in range(9)]),
    "all round": ("orbit", OBJECT, round_about(RNG.permutation(np.arange(0, 360, 30)))),
    "arc": ("orbit", OBJECT, round_about([150, 120, 210, 180, 240])),
    "walk": ("tour", HALL, [heading([0.04 * z * z, 0, z - 4], 0.1 * z) for z in range(8)]),
    "panorama": ("tour", HALL, [heading([0, 0, 0], yaw) for yaw in (0, 1, 0.5, 2, 1.5)]),
}


def poses(cameras):
    return np.array([c.position for c in cameras]), np.array([c.rotation for c in cameras])


@pytest.mark.parametrize("name", CAPTURES)
def test_the_default_path_is_smooth_level_and_among_the_cameras(name):
    motion, points, cameras = CAPTURES[name]
    capture = describe_capture(cameras, points)
    assert capture.motion == motion
    places, rotations = poses(trajectory(capture, motion, LENS, 30 * trajectory_seconds(capture, motion)))
    assert np.abs(rotations[:, 0] @ DOWN).max() < 0.02 and (rotations[:, 1] @ DOWN).min() > 0.8
    track = np.hstack([places / capture.distance, rotations[:, 2]])
    speeds, changes = (np.linalg.norm(np.diff(track, n, axis=0), axis=1) for n in (1, 2))
    assert 1e-4 < speeds.max() < np.radians(2.5) and changes.max() < 0.1 * speeds.max()
    apart = cdist(capture.positions, capture.positions)
    assert cdist(places, capture.positions).min(1).max() <= 0.75 * np.sort(apart)[:, 1].max() + 1e-9
    if motion != "sway":
        assert (rotations[:, 2] @ capture.forwards.T).max(0).min() > np.cos(np.radians(10))


@pytest.mark.parametrize("name", CAPTURES)
@pytest.mark.parametrize("scale", [0.01, 100])
def test_the_path_does_not_depend_on_the_worlds_axes_or_scale(name, scale):
    motion, points, cameras = CAPTURES[name]
    turn, shift = Rotation.random(rng=len(name)).as_matrix(), np.array([5, -7, 3]) * scale
    moved = [c.placed(c.rotation @ turn.T, scale * turn @ c.position + shift) for c in cameras]
    capture = describe_capture(moved, scale * points @ turn.T + shift)
    places, rotations = poses(trajectory(capture, capture.motion, LENS, 20))
    expected = poses(trajectory(describe_capture(cameras, points), motion, LENS, 20))
    np.testing.assert_allclose((places - shift) @ turn / scale, expected[0], atol=1e-4)
    np.testing.assert_allclose(rotations @ turn, expected[1], atol=1e-4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("motion", ["sway", "orbit", "tour"])
def test_every_path_can_be_asked_of_every_capture(motion):
    from_above = [facing([x, -4, 0], [x, 0, 0], down=[0, 0, -1]) for x in (-1, 0, 1)]
    opposite, one = [facing([0, 0, -4]), facing([0, 0, 4])], [facing([0, 0, -4])]
    for cameras in [from_above, opposite, one, 2 * one, *(case[2] for case in CAPTURES.values())]:
        assert len(trajectory(describe_capture(cameras, OBJECT), motion, LENS, 7)) == 7


def test_with_no_cameras_an_object_is_circled_and_a_view_from_the_origin_sways():
    capture = guess_capture(OBJECT + 50, np.full(len(OBJECT), 0.01))
    assert capture.motion == "orbit"
    for camera in trajectory(capture, "orbit", capture.cameras[0], 8):
        pixels = camera.project(OBJECT + 50)[0]
        assert inside(pixels, camera.height, camera.width).mean() > 0.97 and pixels.std(0).min() > 50
    capture = guess_capture(WALL + np.array([0, 0, 9]), np.full(len(WALL), 0.01))
    assert capture.motion == "sway" and not capture.positions.any()


def test_with_no_cameras_a_tilted_room_is_seen_level_and_from_inside():
    floor = np.random.default_rng(1).uniform([-8, 1, -8], [8, 1, 8], (3000, 3))
    tilt = Rotation.from_euler("x", 35, degrees=True)
    points = tilt.apply(np.vstack([OBJECT, floor, HALL]))
    capture = guess_capture(points, 0.01 * np.linalg.norm(points, axis=1))
    assert capture.down @ tilt.apply(DOWN) > np.cos(np.radians(1))
    assert np.linalg.norm(capture.targets, axis=1).max() < 0.3 and 1.5 < capture.distance < 4
