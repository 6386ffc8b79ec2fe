"""The CUDA paths. Tests marked `gpu` need one, and no network; the others check the calls to gsplat without one."""

import inspect
import logging
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from threading import Event

import gsplat
import numpy as np
import pytest
import torch
from gsplat.cuda import _torch_impl as plain
from rule_weights import rule_tensor, save_featup, save_hub_folder, small_tensors
from synthetic import save_scene, walk
from test_raster import random_scene

import covis
from covis.networks.dino import Dino
from covis.quality.ssim import photometric_loss, unfused_loss
from covis.runtime import batching
from covis.splatting.raster import cuda
from covis.splatting.raster import render as rendering
from covis.splatting.raster.binning import bin_gaussians

gpu = pytest.mark.gpu


def project(means, quats, scales, viewmats, Ks, width, height, eps2d, near_plane, far_plane, **rest):
    covariances = plain._quat_scale_to_covar_preci(quats, scales, compute_preci=False)[0]
    radii, *found, _ = plain._fully_fused_projection(
        means, covariances, viewmats, Ks, width, height, eps2d, near_plane, far_plane
    )
    hidden = (radii <= 0).any(-1)  # The CUDA kernel leaves these uninitialised.
    return radii, *(x.masked_fill(hidden.reshape(*hidden.shape, *[1] * (x.ndim - 2)), torch.nan) for x in found), None


def rasterise(means2d, conics, colors, opacities, image_width, image_height, tile_size, isect_offsets, flatten_ids):
    """Our own blending, of the Gaussians that were binned."""
    assert isect_offsets.shape == (1, -(-image_height // tile_size), -(-image_width // tile_size))
    screen = torch.cat([means2d[0], conics[0], opacities[0, :, None], colors[0]], dim=1)[flatten_ids.unique().long()]
    bins = bin_gaussians(screen.detach().numpy(), image_height, image_width)
    colour, depth, alpha = rendering._Blend.apply(screen, bins, np.zeros(5, np.float32), image_height, image_width)
    return torch.cat([colour, depth[None]]).movedim(0, -1)[None], alpha[None, ..., None]


@pytest.fixture
def gsplat_in_pytorch(monkeypatch):
    """Each call is bound to the real function's signature, and then goes to gsplat's own PyTorch version."""
    stand_ins = {
        "fully_fused_projection": project,
        "spherical_harmonics": plain._spherical_harmonics,
        "isect_tiles": plain._isect_tiles,
        "isect_offset_encode": lambda n_images, **rest: plain._isect_offset_encode(I=n_images, **rest),
        "rasterize_to_pixels": rasterise,
    }
    for name, stand_in in stand_ins.items():
        bind = inspect.signature(getattr(gsplat, name)).bind
        monkeypatch.setattr(gsplat, name, lambda *a, bind=bind, call=stand_in, **k: call(**bind(*a, **k).arguments))


def assert_draws_as_the_cpu_does(draw, device, degree):
    gaussians, camera = random_scene(0, opacity=-1.0)
    gains, background = torch.linspace(0.5, 1, len(gaussians)), torch.tensor([0.9, 0.1, 0.5])
    found = []
    for function, place in ((draw, device), (rendering._draw_on_cpu, "cpu")):
        own = gaussians.map(lambda tensor, place=place: tensor.clone().to(place).requires_grad_())
        drawn = function(own, gains.to(place), camera, 0.3, degree, background)
        drawn.screen.retain_grad()
        planes = torch.cat([drawn.colour, drawn.depth[None], drawn.alpha[None]]).cpu()
        (planes * torch.randn(planes.shape, generator=torch.manual_seed(0))).sum().backward()
        found.append([planes, drawn.screen.grad[:, :2], *(tensor.grad for tensor in own.tensors().values())])
    for ours, wanted in zip(*found, strict=True):
        assert (ours.cpu() - wanted).norm() <= 0.01 * wanted.norm()


@pytest.mark.parametrize("degree", [0, 3])
def test_the_gsplat_calls_give_the_cpus_image_and_gradients(gsplat_in_pytorch, degree):
    assert_draws_as_the_cpu_does(rendering._draw_on_gpu, "cpu", degree)


def test_the_gpus_loss_is_the_fused_one():
    image, reference = torch.rand(2, 3, 40, 53, generator=torch.manual_seed(0))
    gradients = [
        torch.autograd.grad(f(image.requires_grad_(), reference, 0.2), image)[0]
        for f in (unfused_loss, photometric_loss)
    ]
    assert unfused_loss(image, reference, 0.2).item() == pytest.approx(
        photometric_loss(image, reference).item(), abs=1e-5
    )
    assert (gradients[0] - gradients[1]).abs().max() < 1e-3 * gradients[1].abs().max()


def test_a_gpu_with_no_toolkit_is_passed_over_aloud(monkeypatch, caplog, capsys):
    cuda.gsplat_works.cache_clear()
    monkeypatch.setattr(cuda, "choose_device", lambda name: torch.device("cuda"))
    monkeypatch.setattr(cuda, "import_module", lambda name: print("gsplat speaks") or type("Backend", (), {"_C": None}))
    with caplog.at_level(logging.WARNING, "covis"):
        assert cuda.splatting_device().type == "cpu"
    cuda.gsplat_works.cache_clear()
    assert "no CUDA toolkit" in caplog.text
    assert not capsys.readouterr().out


def test_waiting_calls_become_one_batch_and_get_their_own_results(monkeypatch):
    def network(items):
        sizes.append(len(items))
        while len(sizes) == 1 and len(batching._waiting) + len(items) < 6:
            Event().wait(0.001)
        return 2 * items

    monkeypatch.setattr(batching, "DEVICES", {"cpu"})
    sizes, items = [], [torch.full((2 + index % 2,), float(index)) for index in range(6)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda item: batching.batched(network, item), items))
    assert all(torch.equal(result, 2 * item) for result, item in zip(results, items, strict=True))
    assert sum(sizes) == 6 and len(sizes) <= 3


@pytest.fixture
def synthetic_weights(tmp_path, monkeypatch):
    dino = Dino().requires_grad_(False)
    dino.load_state_dict({key: rule_tensor(key, tensor.shape) for key, tensor in dino.state_dict().items()})
    monkeypatch.setattr(Dino, "pretrained", lambda: deepcopy(dino))
    return {
        "stereo_weights": save_hub_folder(tmp_path, small_tensors()),
        "featup_weights": save_featup(tmp_path / "f.ckpt"),
    }


@gpu
def test_scores_on_the_gpu_are_the_cpus(synthetic_weights):
    ours, wanted = (covis.score(walk(6), device=device).sequences[0].pairs for device in ("cuda", "cpu"))
    assert [pair.score for pair in ours] == pytest.approx([pair.score for pair in wanted], abs=2e-3)


@gpu
def test_met3r_on_the_gpu_gives_the_cpus_scores_and_gradients(synthetic_weights):
    found = []
    for device in ("cuda", "cpu"):
        metric = covis.MEt3R(None, rasterizer_kwargs={"radius": 0.2}, **synthetic_weights).to(device)
        images = (2 * torch.rand(2, 2, 3, 64, 64, generator=torch.Generator().manual_seed(0)) - 1).requires_grad_()
        (scores,) = metric(images.to(device))
        found.append((scores.cpu(), *torch.autograd.grad(scores.nansum(), images)))
    torch.testing.assert_close(found[0][0], found[1][0], atol=5e-3, rtol=0, equal_nan=True)
    assert torch.cosine_similarity(found[0][1].flatten(), found[1][1].flatten(), dim=0) > 0.98


@pytest.fixture
def toolkit():
    if not cuda.gsplat_works():
        pytest.skip("gsplat cannot compile its kernels here")


@gpu
@pytest.mark.parametrize("degree", [0, 3])
def test_gsplat_gives_the_cpus_image_and_gradients(toolkit, degree):
    assert_draws_as_the_cpu_does(rendering._draw_on_gpu, "cuda", degree)


@gpu
@pytest.mark.parametrize("recipe", ["fast", "3dgs", "comapgs"])
def test_training_on_the_gpu_is_as_good(tmp_path, recipe):
    """With no toolkit, this checks the way back to the CPU kernels."""
    scene = save_scene(tmp_path / "scene")
    psnrs = [
        covis.splat(scene, tmp_path / device, views=3, recipe=recipe, steps=300, device=device).metrics.psnr
        for device in ("cuda", "cpu")
    ]
    assert psnrs[0] == pytest.approx(psnrs[1], abs=0.5)
