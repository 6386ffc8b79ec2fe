import csv
import json
from statistics import fmean

import cv2
import numpy as np
import pytest
import skimage.data
import torch
from PIL import Image
from synthetic import camera_at, photograph, save_frames, save_scene, walk

import covis
from covis.consistency.pairing import Pairing
from covis.geometry.camera import pixel_centres
from covis.geometry.sampling import sample


def pair_of(*images, **options):
    (pair,) = covis.score(list(images), size=192, keep_maps=True, follow_cameras=False, **options).sequences[0].pairs
    return pair


def tampered(image):
    image = image.copy()
    image[20:68, 180:228] = skimage.data.chelsea()[90:186:2, 130:226:2]
    return image


def batch_of(*pairs):
    return torch.from_numpy(np.array(pairs)).movedim(-1, 2) / 255


def unrelated():
    return cv2.resize(skimage.data.coffee(), (256, 192), interpolation=cv2.INTER_AREA)


def test_tampering_raises_the_score_and_the_map_shows_where():
    first, second = walk(2)
    real, fake = pair_of(first, second), pair_of(first, tampered(second))
    assert (real.status, fake.status) == ("ok", "ok")
    assert fake.score > 3 * real.score
    assert fake.maps[1].error[20:68, 180:228].mean() > 10 * fake.maps[1].error[100:].mean()
    assert real.motion == pytest.approx(256 * 0.12 / 5, rel=0.15)


def test_deformation_counts_and_blur_and_exposure_hardly_do():
    first, second = walk(2)
    field = cv2.resize(np.random.default_rng(0).normal(0, 2, (5, 5, 2)), (256, 192), interpolation=cv2.INTER_CUBIC)
    real = pair_of(first, second).score
    rise = pair_of(first, sample(second, pixel_centres(192, 256) + field)).score - real
    assert rise > 2 * real
    assert abs(pair_of(first, (0.75 * second).astype(np.uint8)).score - real) < 0.05 * rise
    assert abs(pair_of(*(cv2.GaussianBlur(image, (0, 0), 1.5) for image in (first, second))).score - real) < 0.1 * rise


def test_order_batching_and_interface_do_not_matter():
    a, b, c = walk(3)
    b = tampered(b)
    expected = pair_of(a, b).score
    assert pair_of(b, a).score == pytest.approx(expected, abs=1e-6)
    found = covis.Consistency(size=192)(batch_of((b, c), (a, b), (b, a)))
    assert found.score[1:].tolist() == pytest.approx([expected] * 2, abs=1e-4)


def test_an_unmatched_pair_counts_as_one():
    sequence = covis.score([*walk(2), unrelated()], size=192).sequences[0]
    assert [(pair.status, pair.score is None) for pair in sequence.pairs] == [("ok", False), ("unmatched", True)]
    assert sequence.score == pytest.approx((sequence.matched_score + 1) / 2)


def test_standing_still_is_never_rewarded(caplog):
    a, b, c = walk(3)
    rng = np.random.default_rng(0)
    frozen = [(a + rng.normal(0, 2, a.shape)).clip(0, 255).astype(np.uint8) for _ in range(3)]
    still = covis.score(frozen, size=192).sequences[0]
    assert (still.score, still.matched_score, still.static) == (None, None, 2)
    assert "--gap" in caplog.text
    plain, stuttering = (covis.score(frames, size=192).sequences[0] for frames in ([a, b, c], [a, b, b, c, c]))
    assert stuttering.score == pytest.approx(plain.score)


def test_a_shared_watermark_does_not_make_unrelated_frames_static():
    first, second = walk(1)[0], unrelated()
    for image in (first, second):
        cv2.putText(image, "WATERMARK 2026", (8, 180), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255, 255, 255), 2)
    pair = pair_of(first, second)
    assert pair.status != "static"
    assert pair.counted_score > 0.3


def test_a_plain_or_transparent_background_neither_dilutes_nor_matches():
    views = [photograph(camera_at(x=x, yaw=18 * x, zoom=1.4), wall=False) for x in (0, 0.5)]
    first, second = (image for image, _ in views)
    second[80:110, 110:140] = skimage.data.chelsea()[100:130, 150:180]
    tight = pair_of(first, second)
    padded = pair_of(*(np.pad(image, ((0, 0), (96, 96), (0, 0)), constant_values=255) for image in (first, second)))
    cut = pair_of(
        *(np.dstack([image * (depth > 0)[..., None], 255 * (depth > 0)]).astype(np.uint8) for image, depth in views)
    )
    assert [padded.score, cut.score] == pytest.approx([tight.score] * 2, rel=0.25)
    other = np.where((views[0][1] > 0)[..., None], unrelated(), 255).astype(np.uint8)
    assert pair_of(first, other).status == "unmatched"


def test_known_cameras_depths_and_masks():
    cameras = [camera_at(), camera_at(x=0.3)]
    (first, second), depths = zip(*map(photograph, cameras), strict=True)
    fake = pair_of(first, tampered(second)).score
    assert pair_of(first, second, cameras=cameras).score < fake / 2
    assert pair_of(first, second, cameras=[camera_at(), camera_at(x=-0.3)]).status == "unmatched"
    exact = pair_of(first, second, cameras=cameras, depths=depths).score
    assert exact < fake / 2
    assert pair_of(first, second, cameras=cameras, depths=[1.5 * depth for depth in depths]).score > 5 * exact
    masks = np.ones((2, 192, 256), bool)
    masks[1, 14:74, 174:234] = False
    assert pair_of(first, tampered(second), masks=masks).score < fake / 2
    with pytest.raises(covis.CovisError, match="2 frames, but there are 1 cameras"):
        pair_of(first, second, cameras=cameras[:1])


def test_known_inputs_from_files(tmp_path, run):
    scene = save_scene(tmp_path, count=3)
    masks = save_frames(tmp_path / "masks", [np.ones((120, 160), np.uint8)] * 3)
    (tmp_path / "depths").mkdir()
    for index, entry in enumerate(covis.load_scene(scene).frames):
        np.save(tmp_path / "depths" / f"{index}.npy", photograph(entry.camera)[1])
    _, out, _ = run(
        "score",
        scene / "images",
        "--size",
        120,
        "--cameras",
        scene,
        "--depths",
        tmp_path / "depths",
        "--masks",
        masks,
        "--json",
    )
    assert json.loads(out)["sequences"][0]["score"] < 0.03


@pytest.mark.parametrize(
    ("pairing", "expected"),
    [
        (Pairing(), ["ab", "bc", "cd"]),
        (Pairing(gap=2), ["ac", "bd"]),
        (Pairing("first"), ["ab", "ac", "ad"]),
        (Pairing("all"), ["ab", "ac", "bc", "ad", "bd", "cd"]),
    ],
)
def test_pairings(pairing, expected):
    assert [a + b for (_, a), (_, b) in pairing(iter("abcd"))] == expected
    assert pairing.count(4) == len(expected)


def test_all_pairs_name_the_outliers_and_only_them():
    frames = walk(6)
    assert covis.score(frames[:5], size=192, pairs="all").sequences[0].outliers == []
    frames[1], frames[4] = unrelated(), tampered(frames[4])
    assert covis.score(frames, size=192, pairs="all").sequences[0].outliers == ["1", "4"]


def test_descending_the_gradient_mends_a_tampered_image():
    first, second = walk(2)
    module = covis.Consistency(size=192)
    fixed, true, start = batch_of((first, second, tampered(second)))[0]
    image = start.clone().requires_grad_()
    optimiser = torch.optim.Adam([image], 0.03)
    for _ in range(10):
        optimiser.zero_grad()
        module(torch.stack([fixed, image.clamp(0, 1)])[None]).loss.backward()
        optimiser.step()
    assert (image - true).square().mean() < 0.3 * (start - true).square().mean()
    assert (image - start)[:, 100:].abs().median() == 0


def test_the_loss_and_the_metric_follow_the_scoring_rules():
    a, b = walk(2)
    metric = covis.ConsistencyMetric(size=192)
    images = batch_of((a, b), (a, a), (a, unrelated())).requires_grad_()
    found = metric.consistency(images)
    assert found.status == ["ok", "static", "unmatched"]
    assert found.score[2].isnan()
    assert found.loss.item() == pytest.approx(2 / 3, abs=0.002)
    assert metric.consistency(0 * images[:1]).loss == 1
    (found.loss + metric.consistency(images[2:]).loss).backward()
    assert images.grad.isfinite().all()
    metric.update(images[:1])
    metric.update(images[1:])
    assert metric.compute().item() == pytest.approx((found.score[0].item() + 1) / 2)


def test_json_and_the_output_folder(tmp_path, run):
    name = "=1+1<img src=x>"
    folder = save_frames(tmp_path / name, [*walk(2), unrelated()])
    arguments = "score", folder, "--size", 192, "--out", tmp_path / "out", "--json"
    status, out, _ = run(*arguments)
    document = json.loads(out, parse_constant=pytest.fail)
    assert (status, document["format"], document["preset"], document["preset_version"], document["size"]) == (
        0,
        1,
        "rigid",
        2,
        192,
    )
    (sequence,) = document["sequences"]
    assert {"name", "score", "matched_score", "unmatched", "static", "motion", "pairs"} <= set(sequence)
    assert set(sequence["pairs"][0]) >= {"first", "second", "score", "overlap", "motion", "status"}
    rows = list(csv.DictReader((tmp_path / "out/pairs.csv").read_text().splitlines()))
    assert [(row["sequence"], row["status"]) for row in rows] == [(f"'{name}", "ok"), (f"'{name}", "unmatched")]
    page = (tmp_path / "out/report.html").read_text()
    assert "<img src=x>" not in page
    assert page.count('src="data:') == page.count("<img") > 7
    error, overlap = (
        np.array(Image.open(next(tmp_path.glob(f"out/maps/*/0000-0001-{kind}.png")))) for kind in ("error", "overlap")
    )
    assert error[overlap > 0].mean() / 255 == pytest.approx(sequence["score"] * 2 - 1, abs=0.004)
    assert "--overwrite" in run(*arguments)[2]
    assert run(*arguments, "--overwrite")[0] == 0


def test_real_footage_beats_the_generators(data):
    """The generators' frames are photos, so the video is paired as they are."""

    def mean(*parts):
        return fmean(sequence.matched_score for sequence in covis.score(data.joinpath(*parts)).sequences)

    real = covis.score(data / "videos" / "re10k" / "0c11dbe781b1c11c.mp4", gap=1).sequences[0]
    assert real.unmatched == 0
    assert real.score < mean("generated/rooms/photonvs/0000") < mean("generated/rooms/geogpt/0000")
    assert mean("generated/orbit/real") < mean("generated/orbit/sv3d") < mean("generated/orbit/stable-zero123")
