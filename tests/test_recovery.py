"""Camera recovery: the command, the mapper on made-up matches, the matchers, and hard real captures."""

import hashlib
import json
import subprocess
import sys
from itertools import combinations

import cv2
import numpy as np
import pytest
import skimage.data
import torch
from colmap_library import load_pycolmap
from scipy.spatial.transform import Rotation
from synthetic import camera_at, photograph, save_frames
from test_poses import CAMERAS, worst_rotation_error

import covis
from covis.matching import keypoints
from covis.matching.graph import MatchGraph
from covis.matching.key_frames import key_frames
from covis.matching.links import Link
from covis.matching.matchers import LearnedMatcher, SiftMatcher
from covis.networks import aliked, weights
from covis.networks import lightglue as glue
from covis.networks.weights import Published
from covis.sfm import bundle
from covis.sfm.cameras import Cameras
from covis.sfm.cuts import rejoined
from covis.sfm.mapping import grow, reconstruct, settle
from covis.sfm.placements import placements_of
from covis.sfm.strain import strained, unstrained
from covis.sfm.tracks import Correspondences
from covis.sfm.verdict import weaknesses
from covis.stereo.mast3r import Mast3rStereo
from covis.workflows import placing


@pytest.fixture
def sift_alone(monkeypatch):
    monkeypatch.setattr(placing, "strong_matcher", lambda stereo, device: None)


def orbit(degrees, focal=700, tilt=0.25):
    """Cameras five units from the origin, whose axes miss it by `tilt` radians in turn."""
    cameras = []
    for index, angle in enumerate(np.radians(degrees)):
        facing = Rotation.from_euler("y", angle).as_matrix()
        turn = Rotation.from_euler("x", tilt * (index % 3 - 1) / 2).as_matrix()
        cameras.append(covis.Camera(800, 600, focal, focal, 400, 300).placed(turn @ facing, -5 * facing[2]))
    return cameras


def blank(cameras):
    return [covis.as_frame(f"{i}.png", np.zeros((c.height, c.width, 3), np.uint8)) for i, c in enumerate(cameras)]


def seen(first, second, points, noise=0.3):
    """Matches with noise that depends only on the camera and the point, as a keypoint's does."""
    pixels = np.stack([camera.project(points)[0] for camera in (first, second)], axis=1)
    pixels += noise * np.sqrt(2) * np.sin(1e4 * pixels)
    return pixels[((pixels > 0) & (pixels < [800, 600])).all((1, 2))]


def cloud(count=300, seed=0):
    return np.random.default_rng(seed).uniform(-1.5, 1.5, (count, 3))


def solved(cameras, matches):
    table = Correspondences.of({pair: Link(found, 25) for pair, found in matches.items()})
    found = reconstruct(table, Cameras.unplaced(blank(cameras)), 3)
    best, *rivals = rejoined(found[0])
    return best, weaknesses(best, [*rivals, *found[1:]], blank(cameras))


def error(model, cameras):
    found = placements_of(model.cameras)
    return worst_rotation_error([placement.camera for placement in found.values()], [cameras[i] for i in found])


def all_pairs(cameras, points):
    return {(i, j): seen(cameras[i], cameras[j], points) for i, j in combinations(range(len(cameras)), 2)}


@pytest.mark.parametrize("focal", [450, 1800])
def test_the_focal_length_is_found_far_from_the_guess(focal):
    cameras = orbit([0, 20, 45], focal, tilt=100 / focal)
    model, weak = solved(cameras, all_pairs(cameras, cloud() * min(900 / focal, 1)))
    assert error(model, cameras) < 0.7 and not weak
    assert model.cameras.focals[0] == pytest.approx(focal, rel=0.03)


def test_the_bundle_adjusters_slopes_are_those_of_its_residuals():
    cameras = orbit([0, 20, 45])
    model, _ = solved(cameras, all_pairs(cameras, cloud(60)))
    start, tracks = bundle._moved(model.cameras, np.linspace(0, 0.05, 22)), model.adjusted.tracks
    by_camera = np.empty((len(tracks.point), 2, 14))
    errors = bundle.residuals(start, tracks, by_camera)
    own = tracks.photo == 1
    for column, parameter in enumerate([*range(6, 12), *range(18, 22)]):
        nudged = bundle.residuals(bundle._moved(start, 1e-7 * np.eye(22)[parameter]), tracks)
        assert (nudged - errors)[own] * 1e7 == pytest.approx(by_camera[own, :, column], abs=0.05)


def posed(cameras):
    start = Cameras.unplaced(blank(cameras))
    for index, camera in enumerate(cameras):
        start = start.with_pose(index, camera.rotation, camera.position)
    return start


def test_adjustment_is_the_same_however_it_is_shared_out(monkeypatch):
    cameras = orbit(range(0, 80, 10), focal=720)
    matches = {pair: found[pair[0] :: 3] for pair, found in all_pairs(cameras, cloud()).items() if sum(pair) % 4}
    model = settle(Correspondences.of({pair: Link(found, 25) for pair, found in matches.items()}), posed(cameras), 2)
    start, threads = bundle._moved(model.cameras, 0.003 * np.sin(np.arange(52))), torch.get_num_threads()
    whole, shared = bundle.adjust(start, model.adjusted.tracks, 8), []
    monkeypatch.setattr(bundle, "_SHARE", 100)
    for count in (1, 3, threads):
        torch.set_num_threads(count)
        shared.append(bundle.adjust(start, model.adjusted.tracks, 8).cameras.rotations)
    assert (shared[0] == shared[1]).all() and shared[0] == pytest.approx(whole.cameras.rotations, abs=1e-8)
    assert np.abs(bundle.residuals(whole.cameras, whole.tracks)).mean() < 0.3


def test_a_few_lucky_matches_between_far_photos_pin_nothing():
    cameras = orbit([0, 20, 40, 60], focal=720)
    matches = {(i, i + 1): seen(cameras[i], cameras[i + 1], cloud()) for i in range(3)}
    lucky = seen(cameras[0], cameras[3], cloud(4, seed=2) / 2)
    matches[0, 3] = np.concatenate([lucky, seen(*orbit([0, -25]), cloud(20, seed=1))])
    table = Correspondences.of({pair: Link(found, 25) for pair, found in matches.items()})
    used = settle(table, posed(cameras), 8).adjusted.tracks.pixels
    assert (0, 3) in table.links and len(lucky) == 4 and not np.isin(lucky, used).any()


def test_a_photo_on_the_wrong_repeat_of_a_pattern_is_placed_again():
    cameras, bent = orbit([0, 15, 30, 45, 60], focal=720), orbit([0, 15, 30, 45, 60], focal=720)
    bent[2] = bent[2].placed(bent[2].rotation, bent[2].position + np.array([0, 0.3, 0]))
    true, false = all_pairs(cameras, cloud()), all_pairs(bent, cloud(40, seed=1))
    table = Correspondences.of({pair: Link(np.concatenate([true[pair], false[pair]]), 25) for pair in true})
    stuck = settle(table, posed(bent), 15)
    freed = unstrained(stuck)
    assert strained(stuck)[0] == 2 and not strained(freed)
    assert freed.covers == pytest.approx(settle(table, posed(cameras), 15).covers, rel=0.05)


def test_descriptors_match_alike_as_bytes_and_as_floats(monkeypatch):
    random = np.random.default_rng(0)
    own, order, found = random.normal(size=(300, 128)), random.permutation(300), []
    for bytes_ in (True, False):
        monkeypatch.setattr(keypoints, "has_instructions", lambda name, answer=bytes_: answer)
        sides = (np.arange(300), own), (order[:260], own[order[:260]] + 0.3 * np.sin(own[:260]))
        both = (
            keypoints.Keypoints(np.c_[places, places], np.float32(d / np.linalg.norm(d, axis=1, keepdims=True)))
            for places, d in sides
        )
        found.append(keypoints.mutual_matches(*both, ratio=0.8, rounded=True))
    assert len(found[0]) == 260 and (found[0][:, 0] == found[0][:, 1]).all() and (found[0] == found[1]).all()


def test_two_photos_that_leave_the_angle_open_are_not_trusted():
    """Their axes meet at equal distances, so any focal length explains them, each with another angle."""
    cameras = orbit([0, 35], 1800, tilt=0)
    _, (weak,) = solved(cameras, all_pairs(cameras, cloud() / 2))
    assert "leave the angle between 0.png and 1.png open" in weak.fault


def test_a_false_link_is_dropped():
    cameras = orbit([0, 15, 30, 45, 60])
    matches = {pair: found[:120] for pair, found in all_pairs(cameras, cloud()).items()}
    matches[0, 4] = seen(*orbit([0, -10]), cloud(220, seed=1))
    model, weak = solved(cameras, matches)
    assert len(model.photos) == 5 and error(model, cameras) < 0.7
    assert not any(found.fault for found in weak)


def test_a_photo_that_fits_in_two_places_is_named():
    cameras, points = orbit([0, 15, 30, 45]), cloud()
    matches = all_pairs(cameras[:3], points)
    matches[2, 3], matches[0, 3] = (
        seen(cameras[2], cameras[3], points[:90]),
        seen(cameras[0], orbit([-20])[0], points[-90:]),
    )
    _, weak = solved(cameras, matches)
    assert [(found.side, "another way" in found.fault) for found in weak if found.fault] == [([3], True)]


def test_a_photo_needs_no_tracks_through_three_views():
    cameras, points = orbit([0, 25, 60]), cloud(800)
    points[:, 2] = 0.4 * np.sin(2 * points[:, 0]) + 0.3 * points[:, 1] ** 2
    model, _ = solved(cameras, {(0, 1): seen(*cameras[:2], points[::2]), (1, 2): seen(*cameras[1:], points[1::2])})
    steps, true = (
        np.linalg.norm(np.diff(p, axis=0), axis=1) for p in (model.cameras.positions, [c.position for c in cameras])
    )
    assert steps[1] / steps[0] == pytest.approx(true[1] / true[0], rel=0.03)


def test_dense_depth_places_a_photo_whose_matches_are_far_from_any_point():
    cameras, points = orbit([0, 25, 50]), cloud(900) * [1.3, 1, 0.5]
    matches = {
        (0, 1): seen(*cameras[:2], points[points[:, 0] < -0.5]),
        (1, 2): seen(*cameras[1:], points[points[:, 0] > 0.9]),
    }
    model, _ = solved(cameras, matches)
    assert model.photos == [0, 1]
    scale = np.linalg.norm(np.subtract(*model.cameras.positions[:2])) / np.linalg.norm(
        cameras[0].position - cameras[1].position
    )
    pixels, z = cameras[1].project(points[points[:, 0] > 0.9])
    depth = np.full((600, 800), np.nan, np.float32)
    for (x, y), value in zip(pixels.astype(int).tolist(), scale * z, strict=True):
        cv2.circle(depth, (x, y), 2, value, -1)
    grown = settle(model.table, grow(model, {1: depth}).cameras, 20)
    assert grown.photos == [0, 1, 2] and error(grown, cameras) < 1


def test_the_command_saves_a_scene_with_coloured_points(tmp_path, run, sift_alone):
    images = [photograph(camera)[0] for camera in CAMERAS] + [skimage.data.chelsea()]
    status, printed, notes = run("cameras", save_frames(tmp_path / "in", images), "--out", tmp_path / "out", "--json")
    summary = json.loads(printed)
    assert (status, summary["unplaced"]) == (0, {"4.png": "it shares too little with any other photo"})
    assert "Left out 4.png: it shares" in notes
    views = covis.load_scene(tmp_path / "out").views()
    assert worst_rotation_error([view.camera for view in views], CAMERAS) < 0.7

    model = load_pycolmap().Reconstruction(tmp_path / "out" / "sparse" / "0")
    model.update_point_3d_errors()
    assert model.num_points3D() == summary["points"] > 300
    assert model.compute_mean_reprojection_error() < 0.5 and model.compute_mean_track_length() > 2.3
    points = [point for point in model.points3D.values() if any(one.image_id == 2 for one in point.track.elements)]
    x, y = views[1].camera.project(np.array([point.xyz for point in points]))[0].astype(int).T
    assert np.abs(views[1].frame.array()[y, x] * 255 - [point.color for point in points]).mean() < 10
    assert run("cameras", tmp_path / "in", "--out", tmp_path / "out")[0] == 1


def test_the_largest_group_is_built_and_the_other_is_named(tmp_path, sift_alone):
    images = [*skimage.data.stereo_motorcycle()[:2], *(photograph(camera)[0] for camera in CAMERAS[:3])]
    result = covis.recover_cameras(save_frames(tmp_path / "in", images), tmp_path / "out")
    assert [view.frame.name for view in result.views] == ["2.png", "3.png", "4.png"]
    assert result.unplaced["0.png"] == "it forms a separate group with 1.png"


def test_a_still_background_is_masked(tmp_path):
    """The card and its wall are seen through a hole in a picture that never moves."""
    cameras = [camera_at(x=x, y=x * x, yaw=15 * x, roll=8 * x, size=(320, 240)) for x in (-0.5, -0.2, 0.1, 0.5)]
    images = np.stack([cv2.resize(skimage.data.coffee(), (480, 360))] * 4)
    images[:, 60:300, 80:400] = [photograph(camera)[0] for camera in cameras]
    views = covis.recover_cameras(list(images), tmp_path).views
    assert worst_rotation_error([view.camera for view in views], cameras) < 1.5
    keep = covis.load_scene(tmp_path).views()[0].frame.keep
    assert keep[80:280, 100:380].mean() > 0.95 and keep[:45].mean() < 0.02


def test_tracks_cross_a_tiled_floor_and_key_frames_are_added_where_they_run_out():
    tile = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 255, (40, 40, 3), np.uint8), (0, 0), 1.5)
    floor = cv2.normalize(np.tile(tile, (4, 20, 1)), None, 0, 255, cv2.NORM_MINMAX)
    indices, tracks = key_frames((covis.as_frame("frame", floor[:, x : x + 200]) for x in range(0, 600, 5)), 2, 12)
    assert 4 <= len(indices) <= 8
    for place in range(len(indices) - 1):
        moves = 200 * (tracks[place, place + 1][:, 0, 0] - tracks[place, place + 1][:, 1, 0])
        assert np.median(moves) == pytest.approx(5 * (indices[place + 1] - indices[place]), abs=0.5)


def test_tracked_frames_are_not_matched_with_look_alikes():
    frames = [covis.as_frame("frame", photograph(camera)[0]) for camera in CAMERAS]
    graph = MatchGraph(frames, dict.fromkeys([(0, 1), (1, 2), (2, 3)], np.empty((0, 2, 2))))
    graph.match_likely_pairs(SiftMatcher())
    assert sorted(graph.links) == [(0, 1), (1, 2), (2, 3)] and graph.postponed == [(0, 2), (0, 3), (1, 3)]


def test_without_lightglue_one_line_says_so_and_sift_goes_on(tmp_path, monkeypatch, run):
    monkeypatch.delenv("COVIS_WEIGHTS", raising=False)
    monkeypatch.setattr(weights, "try_to_load_from_cache", lambda *arguments, **options: None)
    images = [photograph(camera)[0] for camera in CAMERAS[:3]] + [skimage.data.chelsea()]
    status, printed, notes = run("cameras", save_frames(tmp_path / "in", images), "--out", tmp_path / "out")
    assert (status, notes.count("COVIS_WEIGHTS")) == (0, 1) and "3 of 4 placed" in printed


def test_the_weights_folder_comes_first(tmp_path, monkeypatch):
    monkeypatch.setenv("COVIS_WEIGHTS", str(tmp_path))
    monkeypatch.setattr(weights, "get_session", None)
    for name in ("a.pth", "b.ckpt", "model.safetensors", "small/model.safetensors", "depth/config.json"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert Published("someone/net", file="a.pth").path() == tmp_path / "a.pth"
    assert Published("https://example.invalid/v1/b.ckpt").path() == tmp_path / "b.ckpt"
    assert Published("someone/small").path() == tmp_path / "small" / "model.safetensors"
    assert weights.model_folder("someone/depth") == tmp_path / "depth"
    with pytest.raises(covis.CovisError, match=r"COVIS_WEIGHTS, as large/model\.safetensors"):
        Published("someone/large").path()


def test_lightglues_weights_have_their_digests_and_its_matches_are_true(lightglue):
    for published in (aliked.PUBLISHED, glue.PUBLISHED):
        assert hashlib.sha256(published.path().read_bytes()).hexdigest() == published.sha256
    cameras, matcher = [camera_at(x=x, yaw=16 * x) for x in (-1.2, 1.2)], LearnedMatcher(torch.device("cpu"))
    (first, depth), (second, _) = map(photograph, cameras)
    matches = matcher.match(*(matcher.describe(covis.as_frame("frame", image)) for image in (first, second)))
    x, y = matches[:, 0].astype(int).T
    errors = cameras[1].project(cameras[0].unproject(matches[:, 0], depth[y, x]))[0] - matches[:, 1]
    assert len(matches) > 200 and np.median(np.linalg.norm(errors, axis=1)) < 0.6
    assert np.abs(np.median(errors, axis=0)).max() < 0.2


@torch.no_grad()
def test_aliked_finds_what_kornias_own_forward_pass_does(lightglue):
    image, network = (
        covis.as_frame("cat", skimage.data.chelsea()[50:200, 100:310]).image,
        aliked.Aliked(torch.device("cpu")),
    )
    features, original = network.features(image), type(network.network)("aliked-n16").eval()
    original.load_state_dict(weights.read_tensors(aliked.PUBLISHED.path()))
    (expected,), positions = original(image[None]), features.keypoints(0.2)[0]
    assert len(positions) > 50 and torch.allclose(positions, expected.keypoints, atol=1e-3)
    assert (network.describe(features, positions) * expected.descriptors).sum(1).quantile(0.05) > 0.995


def test_mast3r_matches_what_sift_cannot(tmp_path, monkeypatch):
    """The frames are noise, and the network's place is taken by their true matches."""
    cameras, points = orbit([0, 20, 45]), cloud()
    images = [np.random.default_rng(index).integers(0, 255, (600, 800, 3), np.uint8) for index in range(3)]
    monkeypatch.setattr(Mast3rStereo, "encode", lambda self, frame: cameras[int(frame.name[0])])
    monkeypatch.setattr(Mast3rStereo, "matches", lambda self, first, second: seen(first, second, points))
    result = covis.recover_cameras(save_frames(tmp_path / "in", images), tmp_path / "out", stereo=Mast3rStereo(None))
    assert worst_rotation_error([view.camera for view in result.views], cameras) < 0.7


def test_pycolmap_and_torch_never_share_a_process():
    program = """
import sys, skimage.data, covis
from covis.evaluation import sed
covis.splat, covis.recover_cameras, covis.compare
assert len(sed.colmap_sift(skimage.data.camera()[:128, 128:256])[0]) > 20
assert "torch" in sys.modules and "pycolmap" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    child = covis.__path__[0] + "/evaluation/colmap_child.py"
    imports = subprocess.run([sys.executable, "-P", "-X", "importtime", child], input=b"", capture_output=True)
    assert imports.returncode == 0 and b"pycolmap" in imports.stderr and b"torch" not in imports.stderr


@pytest.mark.parametrize(
    ("scene", "numbers", "within"),
    [("dtu24", (22, 25, 28), 1.5), ("fountain", (0, 5, 10), 1), ("turntable", (0, 3, 6, 9, 12), 1.5)],
)
def test_hard_real_captures(data, lightglue, tmp_path, scene, numbers, within):
    frames = [covis.load_scene(data / "scenes" / scene, protocol=True).frames[number] for number in numbers]
    views = covis.recover_cameras([frame.source for frame in frames], tmp_path, size=800).views
    assert worst_rotation_error([view.camera for view in views], [frame.camera for frame in frames]) < within


def test_a_real_panorama_is_refused(data, tmp_path):
    with pytest.raises(covis.CovisError, match="only turns"):
        covis.recover_cameras(data / "awkward" / "panorama", tmp_path)
