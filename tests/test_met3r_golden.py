import hashlib
import json
import shutil

import numpy as np
import pytest
import torch
from rule_weights import (
    GOLDEN,
    full_size_tensors,
    golden,
    manifest,
    overlapping,
    rule_tensor,
    save_featup,
    save_hub_folder,
)
from synthetic import save_frames

import covis
from covis.consistency.aligners.points import draw_both
from covis.consistency.distances import plain
from covis.consistency.features.upsampled import UpsampledTokens
from covis.consistency.filters import resize
from covis.consistency.point_render import Raster, draw_points, estimate_focal
from covis.geometry.frame import as_frame
from covis.networks.dino import Dino
from covis.networks.doubled_convolution import doubled
from covis.networks.mast3r import Mast3r, PointMap
from covis.networks.transformer import Linear
from covis.networks.weights import load_into, read_tensors
from covis.stereo.reciprocal import reciprocal_matches, two_way_matches


def assert_relative(actual, expected, tolerance):
    assert actual.shape == expected.shape
    assert np.abs(np.asarray(actual) - expected).max() <= tolerance * np.abs(expected).max()


def frames(case):
    return [as_frame(case, image) for image in golden("images")[case].reshape(-1, *golden("images")[case].shape[-3:])]


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    """2.75 GB on disk, so it is removed as soon as this file is done."""
    folder = tmp_path_factory.mktemp("weights")
    yield {
        "stereo_weights": save_hub_folder(folder, overlapping(full_size_tensors())),
        "featup_weights": save_featup(folder / "featup.ckpt"),
    }
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def encoded():
    """By case. The rule gives both networks the same encoder."""
    return {}


def rule_network(weights, kind):
    """The saved tensors, without the end-to-end change and with only the keys that `kind` is published with."""
    keys = manifest(kind)["keys"]
    tensors = {
        key: tensor
        for key, tensor in read_tensors(weights["stereo_weights"] / "model.safetensors").items()
        if key in keys
    }
    tensors |= {key: rule_tensor(key, shape) for key, shape in keys.items() if "dpt.head.4." in key}
    with torch.device("meta"):
        network = Mast3r(1024, 24, 768, 12, kind == "mast3r")
    assert set(keys) - set(network.state_dict()) == {*manifest(kind)["unused"], *manifest(kind)["aliases"]}
    return load_into(network, tensors, kind)


def test_the_weight_rule():
    for key, expected in json.loads((GOLDEN / "weight-rule-check.json").read_text()).items():
        tensor = rule_tensor(manifest("mast3r")["aliases"].get(key, key), expected["shape"])
        assert hashlib.sha256(tensor.numpy().tobytes()).hexdigest() == expected["sha256"], key


@pytest.mark.parametrize("kind", ["mast3r", "dust3r"])
@pytest.mark.parametrize("case", ["landscape", "portrait", "square256"])
def test_stereo_outputs(weights, encoded, kind, case):
    network = rule_network(weights, kind)
    if case not in encoded:
        encoded[case] = [network.encode(frame.image) for frame in frames(case)]
    found = network(*encoded[case])
    names = {"pts3d": "points", "conf": "confidence", "desc": "descriptors", "desc_conf": "descriptor_confidence"}
    for stored, field in list(names.items())[: 4 if kind == "mast3r" else 2]:
        actual = torch.stack([getattr(side, field) for side in found])
        kept = (
            np.s_[3::7] if case == "square256" else np.s_[::3] if (case, stored) == ("portrait", "desc") else np.s_[:]
        )
        assert_relative(actual[:, kept, kept], golden(kind)[f"{case}_{stored}"], 5e-5)


def test_stereo_layers(weights):
    network, seen = rule_network(weights, "dust3r"), {}
    heads = network.downstream_head1.dpt, network.downstream_head2.dpt
    watched = {
        "patch_embed": [network.patch_embed],
        "enc_block0": [network.enc_blocks[0]],
        "enc_out": [network.enc_norm],
    }
    watched |= {f"dec_block{n}": [network.dec_blocks[n], network.dec_blocks2[n]] for n in (0, 5, 8)}
    watched |= {f"refinenet{n}": [head.scratch[f"refinenet{n}"] for head in heads] for n in (1, 2, 3, 4)}
    watched |= {"dec_out": [network.dec_norm], "dpt_raw": heads}
    for name, modules in watched.items():
        for module in modules:
            module.register_forward_hook(lambda _, __, output, name=name: seen.setdefault(name, []).append(output))
    network(*(network.encode(frame.image) for frame in frames("landscape")))
    for name, expected in golden("mast3r-layers").items():
        kept = np.s_[:, ::32] if "refinenet" in name else np.s_[..., ::3, ::3] if name == "dpt_raw" else np.s_[..., ::8]
        found = torch.cat(seen[name])
        assert_relative((doubled(found) if "refinenet" in name else found)[kept], expected, 5e-5)


def test_reciprocal_matches():
    first, second = torch.from_numpy(golden("mast3r")["landscape_desc"])
    cases = {
        "step8": reciprocal_matches(first, second),
        "step2": reciprocal_matches(first, second, 2),
        "both": two_way_matches(first, second),
    }
    for name, found in cases.items():
        for side in (0, 1):
            assert np.array_equal(
                np.stack(np.divmod(found[:, side].numpy(), 80)[::-1], 1), golden("matching")[f"{name}_xy{side + 1}"]
            )
    confidence = golden("mast3r")["landscape_desc_conf"].reshape(2, -1)
    assert np.array_equal(
        np.take_along_axis(confidence, cases["both"].T.numpy(), 1).min(0), golden("matching")["both_conf"]
    )


@pytest.mark.parametrize(("case", "step"), [("wide", 1), ("portrait", 1), ("square256", 4), ("square224", 4)])
@pytest.mark.parametrize("onednn", {False, torch.backends.mkldnn.is_available()})
def test_dino_tokens(case, step, onednn, monkeypatch):
    monkeypatch.setattr(Linear, "use_onednn", onednn)
    assert_relative(
        Dino.pretrained()(frames(case)[0].image[None])[0, ::step], golden("features")[f"{case}_tokens"], 1e-4
    )


def test_featup(tmp_path):
    path, expected = save_featup(tmp_path / "featup.ckpt"), golden("features")
    tokens, upsampled = (UpsampledTokens("dino16", mode, True, False, path) for mode in ("bilinear", "featup"))
    wide = frames("wide")[0]
    assert_relative(tokens(wide).maps[0], expected["wide_normed"], 1e-4)
    stage = torch.from_numpy(expected["wide_normed"]).movedim(0, -1)
    for name in ("up1", "up2", "up3"):
        stage = getattr(upsampled.featup, name)(stage, wide.image)
        assert_relative(stage.movedim(-1, 0)[::96], expected[f"wide_{name}"], 1e-4)
    (maps,) = upsampled(wide).maps
    assert_relative(maps[::128], expected["wide_out"], 1e-4)
    assert_relative(maps[:, ::19, ::53], expected["wide_out_allch"], 1e-4)
    assert_relative(upsampled(frames("square256")[0]).maps[0][::48, ::5, ::5], expected["square256_out"], 1e-4)


@pytest.mark.parametrize("case", ["square256", "landscape", "portrait", "resized", "disjoint", "degenerate"])
def test_point_rendering(case):
    def close(actual, name, tolerance):
        assert (np.abs(actual.numpy() - g[name]) <= tolerance).mean() >= 0.999, name

    g = golden(f"render-{case}")
    clouds = tuple(
        PointMap(torch.from_numpy(p), torch.from_numpy(c).float()) for p, c in zip(g["pts3d"], g["conf"], strict=True)
    )
    raster, t = Raster(tuple(g["raster_size"].tolist()), g["radius"].item()), g["stride"].item()
    focal = estimate_focal(*clouds)
    np.testing.assert_allclose(focal, g["focal_ndc"], atol=1e-5)
    colours = [as_frame(case, image).image for image in g["images"]]
    drawn, covered = map(
        torch.stack,
        zip(*(draw_points(c.points, v, focal, raster) for c, v in zip(clouds, colours, strict=True)), strict=True),
    )
    assert (covered.numpy() != g["covered"]).sum() <= 2
    close(drawn[..., ::t, ::t], "rendered_rgb", 5e-4)
    features = [resize(torch.from_numpy(maps), colours[0].shape[1:]) for maps in g["features"]]
    for name in ("cosine", "mse", "rmse", "ssim"):
        aligned = draw_both(clouds, features if name == "cosine" else colours, raster)
        values = (plain.cosine(1e-5) if name == "cosine" else plain.COLOUR_DISTANCES[name]).measure(aligned)
        assert (aligned.mask.numpy() != g["mask"]).sum() <= 2
        close(values[0] if name == "cosine" else values[0, ::t, ::t], f"{name}_map", 1e-2 if name == "ssim" else 5e-4)
        if case != "disjoint":
            assert values[:, aligned.mask].mean().item() == pytest.approx(g[f"{name}_score"].item(), abs=1e-5)


def test_end_to_end(weights):
    expected = golden("end-to-end")
    pair = torch.from_numpy(golden("images")["square256"]).movedim(-1, 1) / 127.5 - 1
    metric = covis.MEt3R(**weights)
    clouds = []
    metric.scorer.aligner.network.register_forward_hook(lambda _, __, output: clouds.append(output))
    encodings = [metric.scorer.aligner.network.encode((image + 1) / 2) for image in pair]
    in_order = iter([*encodings, *encodings[::-1]])  # The encoder sees one image at a time, so twice is enough.
    metric.scorer.aligner.network.encode = lambda image: next(in_order)
    scores, masks, maps = metric(torch.stack([pair, pair.flip(0)]), return_overlap_mask=True, return_score_map=True)
    for index, order in enumerate(("forward", "swapped")):
        assert scores[index].item() == pytest.approx(expected[f"{order}_score"].item(), abs=3e-4)
        np.testing.assert_allclose(estimate_focal(*clouds[index]), expected[f"{order}_focal_ndc"], atol=2e-4)
        assert (masks[index].numpy() != expected[f"{order}_mask"]).sum() <= 30
        assert (np.abs(maps[index, ::3, ::3].numpy() - expected[f"{order}_map"]) < 1e-3).mean() > 0.95
    metric = covis.MEt3R(upsampler="bilinear", **weights)
    metric.scorer.aligner.network.encode = lambda image: None
    metric.scorer.aligner.network.forward = lambda *encodings: clouds[0]
    (bilinear,) = metric(pair[None])
    assert bilinear.item() == pytest.approx(expected["bilinear_score"].item(), abs=3e-4)


def test_end_to_end_through_the_command_line(weights, tmp_path, run):
    folder = save_frames(tmp_path, golden("images")["square256"])
    options = "--stereo-weights", weights["stereo_weights"], "--featup-weights", weights["featup_weights"]
    (sequence,) = json.loads(run("score", folder, "--preset", "met3r", "--json", *options)[1])["sequences"]
    assert sequence["score"] == pytest.approx(golden("end-to-end")["forward_score"].item(), abs=3e-4)
