"""Whether a clip follows its cameras."""

import json

import numpy as np
import pytest
from synthetic import camera_at, photograph, save_frames

import covis
from covis.evaluation.following import errors_by_frame, follow, relative, summed
from covis.formats.cameras.colmap import write_colmap

PATH = [camera_at(x=0.12 * t, z=0.01 * t * t, yaw=1.5 * t) for t in range(5)]
MEAN_TURN = 3.0


def followed(shown, asked=PATH):
    return follow(covis.load_scene([photograph(camera)[0] for camera in shown], cameras=asked), "")


def test_the_errors_are_sums_over_frames_whatever_the_origin_and_the_scale():
    def poses(cameras):
        return relative(np.linalg.inv([camera.world_to_camera for camera in cameras]))

    asked = poses([camera_at(x=5), camera_at(x=6), camera_at(x=7)])
    errors = summed(errors_by_frame(asked, poses([camera_at(), camera_at(x=10), camera_at(y=10, yaw=90)])))
    assert (errors.rotation_degrees, errors.rot_err) == pytest.approx((30, np.pi / 2))
    assert (errors.trans_err, errors.cam_mc) == pytest.approx((0.5 + 2**0.5, 0.5 + 6**0.5))


def test_a_frozen_or_unrecoverable_clip_has_the_errors_of_standing_still_and_a_pan_is_found():
    frozen, paths = followed([PATH[0]] * 5)
    assert frozen.rotation_degrees == pytest.approx(MEAN_TURN, abs=0.01) and not paths.lost
    assert frozen.cam_mc == pytest.approx(paths.standing_still.cam_mc, rel=0.01)
    noise = np.random.default_rng(0).integers(0, 256, (5, 192, 256, 3), np.uint8)
    lost, paths = follow(covis.load_scene(noise, cameras=PATH), "")
    assert lost.cam_mc == pytest.approx(frozen.cam_mc, rel=0.01) and paths.lost == [1, 2, 3, 4]
    pan = [camera_at(yaw=2 * t) for t in range(4)]
    errors, _ = followed(pan, pan)
    assert errors.rotation_degrees < 0.1 and errors.trans_err == 0


def test_score_and_compare_report_how_the_cameras_are_followed(tmp_path, run):
    write_colmap(tmp_path / "cameras", {f"{t}.png": camera for t, camera in enumerate(PATH)})
    save_frames(tmp_path / "root/true/a", [photograph(camera)[0] for camera in PATH])
    save_frames(tmp_path / "root/frozen/a", [photograph(PATH[0])[0]] * 5)
    known = "--cameras", tmp_path / "cameras", "--size", 64, "--json"
    (sequence,) = json.loads(run("score", tmp_path / "root/true/a", *known, "--out", tmp_path / "one")[1])["sequences"]
    assert set(sequence["camera"]) == {"rotation_degrees", "rot_err", "trans_err", "cam_mc"}
    assert sequence["camera"]["rotation_degrees"] < 0.2 and sequence["camera"]["trans_err"] < 0.15
    true, frozen = json.loads(run("compare", tmp_path / "root", *known, "--no-sed", "--out", tmp_path / "all")[1])[
        "methods"
    ]
    assert true["camera"] == pytest.approx(sequence["camera"]) == true["sequences"][0]["camera"]
    assert frozen["camera"]["rotation_degrees"] == pytest.approx(MEAN_TURN, abs=0.01)
    for folder, plots in (("one", 1), ("all", 2)):
        assert (tmp_path / folder / "report.html").read_text(encoding="utf-8").count("recovered camera path") == plots
