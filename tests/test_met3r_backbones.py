"""DINOv2 and MaskCLIP under FeatUp, against upstream's outputs and through the public interface."""

import hashlib
import json

import pytest
import torch
from rule_weights import clip_tensors, golden, manifest, save_featup, save_hub_folder, small_tensors
from synthetic import save_frames, walk
from test_met3r import noise, with_flat_wall
from test_met3r_golden import assert_relative, frames

import covis
from covis.consistency.method import Method
from covis.geometry.frame import Frame
from covis.networks.maskclip import MaskClip

EXPECTED = golden("other-backbones")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The files under their published names."""
    folder = tmp_path_factory.mktemp("backbones")
    torch.save(
        clip_tensors() | {"text_model.encoder.layers.0.mlp.fc1.bias": torch.ones(1)}, folder / "pytorch_model.bin"
    )
    for name in ("dinov2", "maskclip"):
        save_featup(folder / f"{name}_jbu_stack_cocostuff.ckpt", name)
    return save_hub_folder(folder, small_tensors())


@pytest.fixture(autouse=True)
def supplied(folder, monkeypatch):
    monkeypatch.setenv("COVIS_WEIGHTS", str(folder))


def frame(case):
    whole, kept = {"half": ("square224", (112, 224)), "ragged": ("wide", (56, 88))}.get(case, (case, (None, None)))
    return Frame(case, frames(whole)[0].image[:, : kept[0], : kept[1]])


def features(name, preset="met3r"):
    return Method(preset, features=name, upsampler="featup").resolved().make_features()


def test_dinov2():
    network, half, square = features("dinov2"), frame("half"), frame("square224")
    tokens = network.backbone(half.image[None])[0]
    assert_relative(tokens, EXPECTED["dinov2_half_tokens"], 1e-4)
    normed = network.norm(tokens.movedim(0, -1)).movedim(-1, 0)
    assert_relative(normed[::4], EXPECTED["dinov2_half_normed"], 1e-4)
    assert_relative(network.featup(normed, half.image)[::64, ::5, ::5], EXPECTED["dinov2_half_jbu"], 1e-4)
    (maps,) = network(half).maps
    assert_relative(maps[::64, ::3, ::3], EXPECTED["dinov2_half_out"], 1e-4)
    assert_relative(maps[:, ::37, ::53], EXPECTED["dinov2_half_out_allch"], 1e-4)
    assert_relative(network.backbone(square.image[None])[0, ::4], EXPECTED["dinov2_square224_tokens"], 1e-4)
    assert_relative(network(square).maps[0][::48, ::5, ::5], EXPECTED["dinov2_square224_out"], 1e-4)


def test_maskclip(folder):
    stored = torch.load(folder / "pytorch_model.bin", mmap=True)
    for key, digest in manifest("other-backbones")["clip"]["check_sha256"].items():
        assert hashlib.sha256(stored[key].float().numpy().tobytes()).hexdigest() == digest
    network, seen = features("maskclip"), {}
    for index in (0, 10):
        network.backbone.blocks[index].register_forward_hook(lambda _, __, out, key=index: seen.update({key: out[0]}))
    (maps,) = network(frame("wide")).maps
    for index, tokens in seen.items():
        assert_relative(tokens[:, ::8], EXPECTED[f"maskclip_wide_block{index}"], 1e-4)
    assert_relative(maps[::64, ::3, ::3], EXPECTED["maskclip_wide_out"], 1e-4)
    assert_relative(maps[:, ::19, ::53], EXPECTED["maskclip_wide_out_allch"], 1e-4)
    for case, step in (("wide", 1), ("square256", 8), ("square224", 8), ("ragged", 8)):
        assert_relative(network.backbone(frame(case).image[None])[0, ::step], EXPECTED[f"maskclip_{case}_tokens"], 1e-4)
    for case in ("square256", "ragged"):
        assert_relative(network(frame(case)).maps[0][::64, ::5, ::5], EXPECTED[f"maskclip_{case}_out"], 1e-4)


def test_clip_under_openais_names(folder):
    hub = torch.load(folder / "pytorch_model.bin", mmap=True)
    own = {
        "visual.conv1.weight": hub["vision_model.embeddings.patch_embedding.weight"],
        "visual.class_embedding": hub["vision_model.embeddings.class_embedding"],
        "visual.positional_embedding": hub["vision_model.embeddings.position_embedding.weight"],
        "visual.proj": hub["visual_projection.weight"].T,
    }
    layers = {"ln_1": "layer_norm1", "ln_2": "layer_norm2", "attn.out_proj": "self_attn.out_proj"}
    layers |= {"mlp.c_fc": "mlp.fc1", "mlp.c_proj": "mlp.fc2"}
    for kind in ("weight", "bias"):
        own[f"visual.ln_pre.{kind}"] = hub[f"vision_model.pre_layrnorm.{kind}"]
        own[f"visual.ln_post.{kind}"] = hub[f"vision_model.post_layernorm.{kind}"]
        for index in range(12):
            to, source = f"visual.transformer.resblocks.{index}", f"vision_model.encoder.layers.{index}"
            own |= {f"{to}.{ours}.{kind}": hub[f"{source}.{theirs}.{kind}"] for ours, theirs in layers.items()}
            own[f"{to}.attn.in_proj_{kind}"] = torch.cat([hub[f"{source}.self_attn.{x}_proj.{kind}"] for x in "qkv"])
    tokens = MaskClip.assembled(own, folder)(frame("wide").image[None])[0]
    assert_relative(tokens, EXPECTED["maskclip_wide_tokens"], 1e-4)


@pytest.mark.parametrize(("name", "preset", "patch"), [("dinov2", "met3r", 14), ("maskclip", "rigid", 16)])
def test_a_part_of_a_patch_leaves_the_features_in_place(name, preset, patch):
    ragged, network = frame("wide").image[:, :50, :75], features(name, preset)
    filled = torch.nn.functional.pad(ragged, (0, -75 % patch, 0, -50 % patch), mode="replicate")
    assert torch.equal(network(Frame("a", ragged)).maps[0], network(Frame("b", filled)).maps[0][:, :50, :75])


@pytest.mark.parametrize(("name", "channels"), [("dinov2", 384), ("maskclip", 512)])
def test_the_class_takes_them_with_gradients(folder, name, channels):
    metric = with_flat_wall(covis.MEt3R(64, feature_backbone=name, stereo_weights=folder))
    images = noise(1, 2, 3, 64, 64).requires_grad_()
    score, drawings = metric(images, return_projections=True)
    assert drawings.shape == (1, 2, channels, 64, 64)
    assert score.item() > metric(images.detach()[:, [0, 0]])[0].item()
    score.backward()
    assert images.grad.isfinite().all()
    assert images.grad.any()


@pytest.mark.parametrize(("name", "preset"), [("dinov2", "met3r"), ("maskclip", "rigid")])
def test_the_command_names_the_features(folder, tmp_path, run, name, preset):
    options = ["--stereo-weights", folder] * (preset == "met3r") + ["--features", name, "--upsampler", "featup"]
    printed = run("score", save_frames(tmp_path, walk(2)), "--preset", preset, "--size", 128, "--json", *options)[1]
    result = json.loads(printed)
    assert (result["features"], result["upsampler"]) == (name, "featup")
    assert 0 < result["sequences"][0]["matched_score"] < 1
