"""MV-LDM's arithmetic and checkpoint layout, against the outputs of its authors' implementation."""

import json
import zlib
from pathlib import PurePosixPath

import numpy as np
import pytest
import torch
from rule_weights import GOLDEN, golden, manifest

from covis import Camera, CovisError
from covis.generation import denoiser as denoiser_module
from covis.generation import model as model_module
from covis.generation.architecture import Architecture
from covis.generation.autoencoder import Autoencoder
from covis.generation.denoiser import Denoiser
from covis.generation.diffusion import denoise, scheduler
from covis.generation.model import RELEASED, MvLdm
from covis.generation.plans import anchored, autoregressive
from covis.generation.rays import ray_maps
from covis.networks import weights

TINY = Architecture(widths=(64, 96, 128, 128), heads=(2, 3, 4, 4), autoencoder_widths=(32, 64, 64, 64))


def rule_tensor(key, shape):
    draw = np.random.Generator(np.random.PCG64(zlib.crc32(key.encode()))).standard_normal(shape, np.float32)
    if len(shape) > 1:
        return torch.from_numpy(draw) / draw[0].size ** 0.5
    return 0.1 * torch.from_numpy(draw) + key.endswith(".weight")


def shapes(network):
    return {key: list(tensor.shape) for key, tensor in network.state_dict().items()}


def arrays(name):
    return {key: torch.from_numpy(value) for key, value in golden(f"mvldm-{name}").items()}


def assert_near(ours, theirs, tolerance):
    torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=0)


class Settings(dict):
    """Stands for the classes that Lightning pickles beside the weights."""

    unpickled = False

    def __setstate__(self, state):
        Settings.unpickled = True


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Loaded from a checkpoint in the released layout, as the released one is."""
    with torch.device("meta"):
        parts = {"denoiser.": Denoiser(TINY), "autoencoder.": Autoencoder(TINY).vae}
    tensors = {
        start + key: rule_tensor(key, shape) for start, part in parts.items() for key, shape in shapes(part).items()
    }
    settings = Settings(root=PurePosixPath("data"))
    settings.note = "an attribute"
    folder = tmp_path_factory.mktemp("released")
    torch.save({"state_dict": tensors, "hyper_parameters": settings, "optimizer_states": [{}]}, folder / "1679000.ckpt")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model_module, "Architecture", lambda: TINY)
        return MvLdm.pretrained(folder)


def test_the_full_size_model_has_the_released_keys_and_shapes():
    with torch.device("meta"):
        denoiser, autoencoder = Denoiser(Architecture()), Autoencoder(Architecture())
    assert shapes(denoiser) == manifest("mvldm")
    assert shapes(autoencoder.vae) == manifest("vae")
    held = shapes(denoiser.without_idle_weights())
    assert held.items() <= manifest("mvldm").items()
    idle = {key: np.prod(shape) for key, shape in manifest("mvldm").items() if key not in held}
    assert sum(count for key, count in idle.items() if "up_blocks" in key) == 142_927_680
    assert all("up_blocks" in key or ".attn2." in key or ".norm2." in key for key in idle)


def test_a_checkpoint_runs_no_code(model):
    assert not Settings.unpickled
    assert not any("up_blocks.1.attentions" in key for key in model.state_dict())


@pytest.mark.parametrize("case", ["cond", "uncond", "tall"])
def test_the_denoiser(case, model):
    data = arrays("denoiser-tiny")
    assert_near(model.denoiser(data[f"{case}_x"], data[f"{case}_t"]), data[f"{case}_y"], 1e-4)


def test_the_inner_blocks(model, monkeypatch):
    data, transform, outputs = arrays("denoiser-tiny"), denoiser_module._transform, {}
    monkeypatch.setattr(
        denoiser_module, "_transform", lambda block, *rest: outputs.setdefault(block, transform(block, *rest))
    )
    model.denoiser(data["cond_x"], data["cond_t"])
    outputs[model.denoiser.unet.conv_in] = model.denoiser.unet.conv_in(data["cond_x"][0])
    taps = [key for key in data if key.startswith("tap_")]
    assert len(taps) == 10
    for key in taps:
        assert_near(outputs[model.denoiser.get_submodule(key.removeprefix("tap_"))][2], data[key], 1e-4)


def test_the_sampler(model):
    data, schedule = arrays("sampler-tiny"), scheduler()
    steps = denoise(model.denoiser, data["context_latents"], data["trajectory"][0], data["rays"], 3, 3.0)
    assert_near(torch.stack(list(steps)), data["trajectory"][1:], 2e-3)
    assert_near(schedule.alphas_cumprod, data["alphas_cumprod"], 1e-6)
    for count in (70, 50, 25):
        schedule.set_timesteps(count)
        assert schedule.timesteps.tolist() == data[f"timesteps_{count}"].tolist()


def test_the_autoencoder(model):
    data = arrays("vae-tiny")
    posterior = model.autoencoder.posterior(data["image"])
    assert_near(posterior.mean, data["mean"], 1e-4)
    assert_near(posterior.logvar, data["logvar"], 1e-4)
    assert_near(model.autoencoder.decode(data["latent"]), data["decoded"], 1e-4)
    noise = torch.randn(data["mean"].shape, generator=torch.Generator().manual_seed(1))
    sample = 0.18215 * (data["mean"] + (data["logvar"] / 2).exp() * noise)
    assert_near(model.autoencoder.encode(data["image"], torch.Generator().manual_seed(1)), sample, 1e-4)


@pytest.mark.parametrize(("name", "reference"), [("abs", None), ("rel0", 0), ("rel1", 1)])
def test_the_rays(name, reference):
    data = arrays("rays")
    for scene, (poses, lenses) in enumerate(zip(data["c2w"].double(), data["intrinsics"].tolist(), strict=True)):
        cameras = [
            Camera(1, 1, k[0][0], k[1][1], k[0][2], k[1][2], pose.inverse().numpy()).resized(640, 360)
            for pose, k in zip(poses, lenses, strict=True)
        ]
        rays = ray_maps(cameras, 8, 16, None if reference is None else cameras[reference])
        assert_near(rays, data[f"rays_{name}"][scene], 1e-5)
        assert_near(rays[:, :3, 0, 0], data["c2w" if reference is None else f"c2w_{name}"][scene, :, :3, 3], 1e-5)


@pytest.mark.parametrize(("name", "theirs"), json.loads((GOLDEN / "mvldm-sampling-plans.json").read_text()).items())
def test_the_plans_are_the_published_ones_with_no_frame_dropped(name, theirs):
    mode, length = name.split("_")
    frames = range(1, int(length) + 1)
    calls = anchored(frames, 0, 4) if mode == "anchored" else autoregressive(frames, 0)
    ours = [{"context": list(call.contexts), "targets": list(call.targets)} for call in calls]
    expected, dropped = theirs["calls"], theirs["never_generated"]
    if name == "anchored_80":  # The fourth anchor, which they lose, is the last frame.
        assert ours[0]["targets"] == [*expected[0]["targets"], 80]
        assert ours[1:23] == expected[1:23]
        assert [call["targets"] for call in ours[1:]] == [*(call["targets"] for call in expected[1:]), [79]]
    else:
        assert ours[: len(expected)] == expected
        assert [frame for call in ours[len(expected) :] for frame in call["targets"]] == dropped


def test_the_checkpoint_is_found_on_the_hub_and_then_in_the_cache(tmp_path, monkeypatch):
    def download(source, name, revision):
        path = tmp_path / f"models--{source.replace('/', '--')}" / "snapshots" / "0123" / name
        path.parent.mkdir(parents=True)
        path.touch()
        return str(path)

    monkeypatch.setattr(weights.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(weights, "_knock", lambda address: None)
    monkeypatch.setattr(weights, "hf_hub_download", download)
    monkeypatch.setattr(weights, "list_repo_files", lambda source, revision: ["README.md"])
    with pytest.raises(CovisError, match=r"no such file.*--weights"):
        RELEASED.path()
    monkeypatch.setattr(weights, "list_repo_files", lambda source, revision: ["README.md", "9000.ckpt", "16790.ckpt"])
    assert RELEASED.path().name == "16790.ckpt"
    monkeypatch.setattr(weights, "list_repo_files", None)
    assert RELEASED.path().name == "16790.ckpt"
