"""Scoring and comparing clips whose neighbouring frames hardly differ."""

import json
from functools import cache

import cv2
import numpy as np
import pytest
import skimage.data
import torch
from PIL import Image
from synthetic import camera_at, photograph, save_frames, save_video
from test_score import tampered, unrelated

import covis
from covis.consistency import clip as scoring
from covis.consistency import spacing
from covis.consistency.collapses import collapsed_shares
from covis.consistency.motion import Motion
from covis.consistency.resection import misses_of_outer_scene
from covis.consistency.softening import softened
from covis.consistency.three_views import misses
from covis.geometry.camera import pixel_centres
from covis.geometry.frame import to_bytes
from covis.geometry.sampling import sample

SIZE = 96
LENS = {"size": (192, 144)}


@pytest.fixture(autouse=True)
def few_pairs(monkeypatch):
    monkeypatch.setattr(spacing, "_PAIRS", 3)


@cache
def glide(count=25, step=0.025):
    """The wall moves 1.7 px a frame at a short side of 256."""
    return [photograph(camera_at(x=step * index, **LENS))[0] for index in range(count)]


@cache
def pan():
    return [photograph(camera_at(yaw=0.3 * index, **LENS))[0] for index in range(25)]


def wobbling(frames):
    """Sideways, and so along the epipolar lines."""
    grid = pixel_centres(144, 192)
    return [sample(image, grid + [3, 0] * np.sin(grid[..., 1:] / 16 + t / 3)) for t, image in enumerate(frames)]


def score(frames, **options):
    return covis.score(frames, **{"size": SIZE, **options}).sequences[0]


def motion_of(frames):
    return Motion.of(covis.as_frame("", frame).scaled(256 / 144) for frame in frames)


def test_a_slow_clip_is_paired_by_motion_and_its_rate_does_not_matter(monkeypatch):
    whole = score(glide())
    assert whole.pairing == "motion" and sum(pair.weight for pair in whole.pairs) == pytest.approx(1)
    assert [pair.motion for pair in whole.pairs] == pytest.approx([16 * SIZE / 256] * 3, rel=0.3)
    assert whole.travel == pytest.approx(128 * 0.6 / 5, rel=0.25) and whole.parallax > 1
    assert score(glide()[::4], pairs="motion").score == pytest.approx(whole.score, rel=0.25)
    monkeypatch.setattr(scoring, "_HELD_BYTES", 0)
    assert score(glide()) == whole


def test_a_gap_and_photos_still_pair_neighbours(tmp_path):
    save_video(tmp_path / "clip.mp4", glide()[:4])
    assert [(p.first, p.second) for p in score(tmp_path / "clip.mp4", gap=1).pairs] == [(0, 1), (1, 2), (2, 3)]
    assert [(p.first, p.second) for p in score(tmp_path / "clip.mp4").pairs] == [(0, 3)]
    assert score(glide()[::3], size=64).pairing == "neighbours"
    with pytest.raises(covis.CovisError, match="applies only"):
        score(glide(), pairs="motion", gap=2)


def test_no_pair_spans_a_cut_or_a_blank_and_both_count_by_length():
    frames = [*glide()[:13], *(image[::-1] for image in glide()[:12]), *[0 * glide()[0]] * 8]
    found = spacing.spans(motion_of(frames))
    assert [(s.first, s.second, s.kind) for s in found if s.kind != "followed"] == [(12, 13, "lost"), (24, 32, "blank")]
    assert all(s.second <= 12 or 13 <= s.first < s.second <= 24 for s in found if s.kind == "followed")
    result = score(frames)
    assert [pair.collapsed > 0.5 for pair in result.pairs if pair.score] == [False, False, True]
    failed = 8 / 32 + 1 / 16 + 11 / 32  # The blank, the cut, and the other scene beyond it.
    assert result.score == pytest.approx(failed / (failed + 12 / 32), abs=0.02)
    assert score(frames[-8:]).score == 1


def test_a_collapse_lasts_until_the_scene_is_back():
    def shares(scores):
        stretches = [(0, 9), (10, 19), (20, 29), (30, 39)]
        return list(collapsed_shares(stretches, [9, 19], lambda *frames: scores.get(frames)).values())

    assert shares({}) == [0, 1, 1, 1]
    assert shares({(9, 20): 0.05}) == shares({(9, 29): 0.05}) == [0, 1, 0, 0]
    assert shares({(9, 10): 0.33, (19, 20): 0.05}) == pytest.approx([0, 0.2, 0.2, 0.2])
    flash = [*glide()[:12], 0 * glide()[0], *glide()[13:]]
    assert score(flash).score == pytest.approx(2 / 24, abs=0.03)


def test_the_tracks_span_the_same_distance_at_any_frame_rate():
    for stride in (1, 4):
        found = spacing.spans(motion_of(glide()[::stride]))
        assert [stride * (span.frames[-1] - span.frames[0]) for span in found] == pytest.approx([18] * 3, abs=3)


@pytest.mark.parametrize("sigma", [0.5, 1, 1.5])
def test_a_blurred_frame_is_softened_into_what_its_original_is(sigma):
    image = skimage.data.coffee()[::2, ::2]
    blurred = cv2.GaussianBlur(image / np.float32(255), (0, 0), sigma, borderType=cv2.BORDER_REPLICATE)
    sharp, soft = (softened(covis.as_frame("", each)).image for each in (image, blurred))
    assert (sharp - soft).abs().mean() < 0.5 / 255


def test_shaking_is_not_travel_and_moving_less_gains_nothing():
    assert motion_of([glide()[index % 2] for index in range(20)]).travel < 3
    (pair,) = score(glide()[:5], pairs="motion").pairs
    assert pair.scale == pytest.approx(2.2, rel=0.2) and pair.counted_score >= pair.scale * pair.score


def test_a_pair_that_did_not_move_but_changed_is_scored():
    image = photograph(camera_at())[0]
    (pair,) = score([image, tampered(image)], size=192).pairs
    assert (pair.status, pair.motion < 0.5, pair.score > 0.015) == ("ok", True, True)
    assert score([image] * 8).score is None


def test_a_still_background_does_not_make_a_pair_static():
    first, second = (photograph(camera_at(x=x, zoom=1.3), wall=False) for x in (0, 0.1))
    frames = [np.where(depth[..., None] > 0, image, unrelated()) for image, depth in (first, second)]
    (pair,) = score(frames, size=192).pairs
    assert pair.status == "ok" and pair.parallax > 5 and pair.score < 0.05


def test_three_views_catch_change_along_the_epipolar_lines():
    rigid, wobbly = score(glide(), size=144), score(wobbling(glide()), size=144)
    assert max(pair.track_error for pair in rigid.pairs) < 0.02
    assert wobbly.score > 5 * rigid.score and wobbly.score > 3 * max(pair.score for pair in wobbly.pairs)


@pytest.mark.parametrize("move", [{"x": 0.2}, {"z": 0.3}, {"yaw": 3}, {"x": 0.1, "y": -0.1, "z": 0.2, "roll": 2}])
def test_a_rigid_scene_misses_nothing_whatever_the_path(move):
    points = np.random.default_rng(0).uniform([-1.5, -1, 3], [1.5, 1, 7], (200, 3))
    cameras = [camera_at(**{name: share * amount for name, amount in move.items()}) for share in (0, -1, 0.7)]
    assert np.abs(misses(np.stack([camera.project(points)[0] for camera in cameras]))[0]).max() < 0.1


@pytest.mark.parametrize("move", [{"x": 0.2}, {"z": 0.3}, {"x": 0.1, "y": -0.1, "z": 0.2, "roll": 2, "yaw": 3}])
def test_the_outer_views_scene_takes_a_zoom_for_rigid_and_a_shear_for_a_fault(move):
    points = np.random.default_rng(0).uniform([-1.5, -1, 3], [1.5, 1, 7], (200, 3))
    cameras = [camera_at(**{name: share * amount for name, amount in move.items()}) for share in (0, -1, 0.7)]
    tracks, size = np.stack([camera.project(points)[0] for camera in cameras]), (cameras[0].width, cameras[0].height)
    centred = tracks[0] - np.divide(size, 2)
    zoomed, sheared = (
        np.stack([tracks[0] + change, *tracks[1:]]) for change in (0.05 * centred, 0.03 * centred[:, ::-1])
    )
    assert max(np.abs(misses_of_outer_scene(rigid, size)).mean() for rigid in (tracks, zoomed)) < 0.02
    assert np.abs(misses_of_outer_scene(sheared, size)[0]).mean() > 0.5 * np.abs(0.03 * centred).mean()


def test_a_return_shows_how_the_scene_changed_and_looking_away_is_no_return():
    there = glide(25, 0.04)
    same = score([*there, *there[::-1]], size=64, pairs="motion").revisits
    assert (same[-1].first, same[-1].second) == (0, 49) and max(r.score for r in same) < 0.01 > same[-1].colour_drift
    other = cv2.resize(unrelated(), (192, 144))
    back = [cv2.addWeighted(image, 1 - t / 80, other, t / 80, 0) for t, image in enumerate(there[::-1])]
    changed = score([*there, *back], size=64, pairs="motion").revisits[-1]
    assert changed.score > 0.02 and changed.colour_drift > 3
    assert score(there, size=64, pairs="motion").revisits == []


def test_nothing_wins_by_doing_less(tmp_path, run):
    root = tmp_path / "root"
    clips = {"good": glide(), "also": glide(), "third": glide(), "fourth": glide(), "frozen": [glide()[0]] * 8}
    for method, frames in (clips | {"panned": pan(), "black": [0 * glide()[0]] * 8}).items():
        for name, each in (("a", frames[::2]), ("pan", pan()[::3])):
            (root / method).mkdir(parents=True, exist_ok=True)
            save_video(root / method / f"{name}.mp4", each)
    (root / "also" / "pan.mp4").unlink()
    (root / "fourth" / "pan.mp4").unlink()
    save_frames(root / "fourth" / "pan", pan()[::8])
    status, out, _ = run("compare", root, "--size", SIZE, "--out", tmp_path / "out")
    document = json.loads((tmp_path / "out/comparison.json").read_text())
    failures = {m["name"]: [s["failure"] for s in m["sequences"]] for m in document["methods"]}
    assert status == 0 and document["sequences"] == ["a", "pan"] and "0.0000" not in out
    assert {name: found for name, found in failures.items() if any(found)} == {
        "also": [None, "missing"],
        "black": ["blank or unmatched", None],
        "frozen": ["frozen", None],
        "panned": ["no parallax", None],
    }
    assert [m["score"] > 0.5 for m in document["methods"]] == [False] * 3 + [True] * 4
    assert "no parallax" in (tmp_path / "out/inputs.md").read_text(encoding="utf-8")
    assert all(
        line.split(",")[9] for line in (tmp_path / "out/pairs.csv").read_text().splitlines()
    )  # All have weights.


@pytest.mark.parametrize("name", ["0f47577ab3441480", "0f68374b76390082"])
def test_a_pan_over_a_picture_of_plain_walls_is_flat(data, name):
    still = to_bytes(next(covis.load_scene(data / f"videos/re10k/{name}.mp4").read()).image)
    grid = 0.7 * pixel_centres(*still.shape[:2]).astype(np.float32)
    frames = [sample(still, grid + np.float32([6 * t, t])) for t in range(12)]
    assert score(frames, size=256, pairs="motion").is_flat


def test_one_mask_for_all_frames_a_mask_video_and_masks_in_compare(tmp_path):
    frames = [photograph(camera_at(x=x))[0] for x in (0, 0.12)]
    folder = save_frames(tmp_path / "root/only/a", [frames[0], tampered(frames[1])])
    mask = np.full((192, 256, 3), 255, np.uint8)
    mask[8:80, 168:240] = 0
    (tmp_path / "masks").mkdir()
    Image.fromarray(mask).save(tmp_path / "masks/a.png")
    save_video(tmp_path / "mask.mp4", [mask] * 2)
    masked = score(folder, masks=mask[..., 0]).score
    assert masked < score(folder).score / 2
    for masks in (tmp_path / "masks/a.png", tmp_path / "mask.mp4"):
        assert score(folder, masks=masks).score == pytest.approx(masked)
    for masks in (tmp_path / "masks", tmp_path / "mask.mp4"):
        result = covis.compare(tmp_path / "root", masks=masks, size=SIZE, cache=tmp_path / "cache")
        assert result.methods[0].score == pytest.approx(masked)
    with pytest.raises(covis.CovisError, match="3 frames, but there are 2 in the mask video"):
        score([*frames, frames[0]], masks=tmp_path / "mask.mp4")


def test_the_reward_follows_the_same_rules():
    reward, good = covis.VideoReward(SIZE), glide()[:12:2]
    videos = torch.from_numpy(np.array([good, pan()[:12:2], [good[0]] * 6, [0 * good[0]] * 6])).movedim(-1, 2) / 255
    assert reward(videos).tolist() == pytest.approx([1 - score(good, pairs="motion").score, 0, 0, 0], abs=2e-3)
    assert (reward(videos[1:], expect="motion") > 0.9).tolist() == [True, False, False]
    assert (reward(videos[2:], expect="nothing") > 0.9).tolist() == [True, False]
    with pytest.raises(covis.CovisError, match="batch × frames"):
        reward(videos[0])


def test_the_video_loss_straightens_a_frame_along_its_epipolar_lines():
    reward, frames = covis.VideoReward(144), torch.from_numpy(np.array(glide()[::9])).movedim(-1, 1) / 255
    grid = torch.tensor(pixel_centres(144, 192), dtype=torch.float32)

    def loss(amplitude):
        places = grid + amplitude * torch.tensor([1, 0]) * torch.sin(grid[..., 1:] / 12)
        bent = torch.nn.functional.grid_sample(
            frames[1:2], (places / torch.tensor([96, 72]) - 1)[None], align_corners=False
        )
        return reward.loss(torch.cat([frames[:1], bent, frames[2:]])[None])

    for start in (-2.0, 2.0):
        amplitude = torch.tensor(start, requires_grad=True)
        (slope,) = torch.autograd.grad(bent := loss(amplitude), amplitude)
        assert bent > 10 * loss(0) and slope * start > bent / 2
    frozen = frames[[0, 0, 0]][None].requires_grad_()
    assert reward.loss(frozen) == reward.loss(0 * frozen) == 1
    assert not torch.autograd.grad(reward.loss(frozen), frozen)[0].any()


def test_a_person_is_left_out_and_a_fault_beside_them_is_not():
    """With the real detector."""
    frames = [photograph(camera_at(x=x), card=False)[0] for x in (0, 0.12)]
    person = cv2.resize(skimage.data.astronaut()[:, :400], (94, 120), interpolation=cv2.INTER_AREA)
    frames[0][72:, 10:104], frames[1][72:, 14:108] = person, person[:, ::-1]
    frames[1] = tampered(frames[1])
    result = covis.score(frames, size=192, ignore_subjects=True, keep_maps=True)
    found = result.sequences[0].pairs[0].maps[1]
    assert result.header.ignore_subjects and found.overlap[100:180, 35:90].mean() < 0.05
    assert found.error[20:68, 180:228].mean() > 0.3
