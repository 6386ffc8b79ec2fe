"""A CUDA GPU against the CPU, on seeded synthetic weights and scenes, with no network.

With a GPU, a gsplat that cannot run fails these tests: nothing here may fall back to the CPU.
"""

import warnings
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from rule_weights import rule_tensor, save_featup, save_hub_folder, small_tensors
from synthetic import camera_at, photograph, save_frames, save_scene, walk
from test_raster import random_scene
from test_recipes import save_depth_model

import covis
from covis.generation.architecture import ARCHITECTURES
from covis.generation.model import MvLdm
from covis.networks.dino import Dino
from covis.networks.mast3r import Mast3r
from covis.quality.ssim import photometric_loss
from covis.splatting.raster import cuda
from covis.splatting.raster import render as rendering
from covis.splatting.raster.layout import Optics
from covis.stereo.mast3r import Mast3rStereo

pytestmark = pytest.mark.gpu
DEVICES = "cuda", "cpu"


def assert_near(ours, wanted, share):
    """By the norm of the difference, as a share of the CPU's. `pytest -rP` shows it."""
    ours, wanted = (torch.as_tensor(values).detach().cpu().double() for values in (ours, wanted))
    error = float((ours - wanted).norm() / wanted.norm().clamp(min=1e-30))
    print(f"{tuple(wanted.shape)}: differs by {error:.1e}")
    assert wanted.numel() and ours.shape == wanted.shape and error <= share


def assert_draws_as_the_cpu_does(device, degree):
    gaussians, camera = random_scene(0, opacity=-1.0)
    gaussians.means[0] = torch.from_numpy(camera.position)  # From here, there is no direction of view.
    gains, background = torch.linspace(0.5, 1, len(gaussians)), torch.tensor([0.9, 0.1, 0.5])
    found = []
    for function, place in ((rendering._draw_on_gpu, device), (rendering._draw_on_cpu, "cpu")):
        own = gaussians.map(lambda tensor, place=place: tensor.clone().to(place).requires_grad_())
        drawn = function(own, gains.to(place), Optics(camera, 0.3, degree, antialiased=degree == 0), background)
        drawn.screen.retain_grad()
        planes = torch.cat([drawn.colour, drawn.depth[None], drawn.alpha[None]]).cpu()
        (planes * torch.randn(planes.shape, generator=torch.manual_seed(0))).sum().backward()
        # gsplat's PyTorch version gives the first Gaussian no finite gradient, and its kernels must.
        gradients = [drawn.screen.grad[:, :2], *(tensor.grad for tensor in own.tensors().values())]
        found.append([planes, *(gradient[device == "cpu" :] for gradient in gradients)])
    for ours, wanted in zip(*found, strict=True):
        assert_near(ours, wanted, 0.01)


def allocations():
    return torch.cuda.memory_stats()["allocation.all.allocated"]


def pictures(folder):
    return np.array([Image.open(file) for file in sorted(folder.glob("*.png"))], float)


@pytest.fixture
def draws(monkeypatch):
    """The calls that reach gsplat."""
    assert cuda.splatting_device("cuda").type == "cuda"
    calls, draw = [], cuda.draw
    monkeypatch.setattr(cuda, "draw", lambda *arguments: calls.append(None) or draw(*arguments))
    return calls


@pytest.fixture
def synthetic_weights(tmp_path, monkeypatch):
    dino = Dino().requires_grad_(False)
    dino.load_state_dict({key: rule_tensor(key, tensor.shape) for key, tensor in dino.state_dict().items()})
    monkeypatch.setattr(Dino, "pretrained", lambda: deepcopy(dino))
    monkeypatch.setattr("covis.consistency.features.detail._HAS_BFLOAT16", False)  # A GPU runs DINO in float32.
    return {
        "stereo_weights": save_hub_folder(tmp_path / "stereo", small_tensors()),
        "featup_weights": save_featup(tmp_path / "f.ckpt"),
    }


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return save_scene(tmp_path_factory.mktemp("scene"))


@pytest.fixture(scope="module")
def generator(tmp_path_factory):
    torch.manual_seed(0)
    model = MvLdm(ARCHITECTURES["small"]).at_size(32)
    for name, parameter in model.named_parameters():
        if "proj_out" in name:
            torch.nn.init.normal_(parameter, std=0.1)
    model.save((folder := tmp_path_factory.mktemp("model")) / "model.safetensors")
    return folder


def test_rigid_scores(synthetic_weights):
    ours, wanted = ([p.score for p in covis.score(walk(6), device=device).sequences[0].pairs] for device in DEVICES)
    assert_near(ours, wanted, 0.01)


def test_the_consistency_loss_and_its_gradient(synthetic_weights):
    found = []
    for device in DEVICES:
        pair = np.stack(walk(2))
        pair[1, 20:68, 180:228] = pair[1, 120:168, 20:68]  # Only a fault has a gradient.
        images = (torch.from_numpy(pair).movedim(-1, 1)[None].to(device) / 255).requires_grad_()
        loss = covis.Consistency().to(device)(images).loss
        found.append((loss.item(), torch.autograd.grad(loss, images)[0]))
    assert_near(found[0][0], found[1][0], 0.01)
    assert_near(found[0][1], found[1][1], 0.2)


def test_met3r_scores_and_gradients(synthetic_weights):
    found = []
    for device in DEVICES:
        metric = covis.MEt3R(None, rasterizer_kwargs={"radius": 0.2}, **synthetic_weights).to(device)
        images = (2 * torch.rand(2, 2, 3, 64, 64, generator=torch.Generator().manual_seed(0)) - 1).requires_grad_()
        (scores,) = metric(images.to(device))
        found.append((scores.cpu(), *torch.autograd.grad(scores.sum(), images)))
    assert_near(found[0][0], found[1][0], 0.01)
    assert_near(found[0][1], found[1][1], 0.2)


def test_mast3rs_matches(synthetic_weights):
    found = []
    for device in DEVICES:
        stereo = Mast3rStereo(
            Mast3r.pretrained("mast3r", synthetic_weights["stereo_weights"], descriptors=True).to(device)
        )
        views = [stereo.encode(covis.as_frame("photo", photo[:48])) for photo in walk(2)]
        found.append(set(map(tuple, stereo.matches(*views).reshape(-1, 4))))
    assert len(found[1]) > 20
    assert_near(len(found[0] & found[1]), len(found[1]), 0.2)


def test_comparing_and_running_out_of_memory(synthetic_weights, tmp_path, monkeypatch, run):
    save_frames(tmp_path / "root" / "method" / "clip", walk(3))
    found = []
    for device in DEVICES:
        monkeypatch.setattr("covis.workflows.compare.default_folder", lambda device=device: tmp_path / device)
        found.append(covis.compare(tmp_path / "root", device=device).methods[0].score)
    assert_near(*found, 0.01)
    monkeypatch.setattr(Dino, "forward", lambda *_: torch.empty(2**42, device="cuda"))
    status, _, complaint = run("compare", tmp_path / "root", "--size", 128, "--device", "cuda")
    assert status == 1 and complaint.startswith("covis: error: out of memory (CUDA") and complaint.count("\n") == 1


@pytest.mark.parametrize("autocast", [False, True])
def test_the_photometric_loss_keeps_its_precision(autocast):
    """On smooth images, where SSIM's variances are small differences that TF32 or float16 would ruin."""
    image, reference = (covis.as_frame("photo", photo).image for photo in walk(2, step=0.01))
    found = []
    for device in DEVICES:
        own = image.clone().to(device).requires_grad_()
        with torch.autocast("cuda", enabled=autocast):
            loss = photometric_loss(own, reference.to(device), ssim_share=1.0)
        found.append((loss.item(), torch.autograd.grad(loss, own)[0].cpu()))
    assert_near(found[0][0], found[1][0], 1e-4)
    assert_near(found[0][1], found[1][1], 1e-3)


@pytest.mark.parametrize("degree", [0, 3])
def test_gsplats_image_and_gradients(draws, degree):
    assert_draws_as_the_cpu_does("cuda", degree)
    assert draws


def test_gsplat_with_empty_broken_and_far_scenes(draws):
    gaussians, camera = random_scene(2)
    shift, background = torch.tensor([4096.0, -2048, 1024]), torch.tensor([0.2, 0.4, 0.6])
    cases = [(replace(gaussians, **{name: torch.nan * getattr(gaussians, name)}), camera) for name in
             ("means", "log_scales", "opacity_logits")]  # fmt: skip
    cases += [
        (gaussians.map(lambda tensor: tensor[:0]), camera),
        (
            replace(gaussians, means=gaussians.means + shift),
            camera.placed(camera.rotation, camera.position + shift.numpy()),
        ),
    ]
    for splat, view in cases:
        ours = covis.render(splat.map(torch.Tensor.cuda), view, background=background).colour
        assert ours.is_cuda
        assert_near(ours, covis.render(splat, view, background=background).colour, 1e-3)


@pytest.mark.parametrize(("recipe", "steps"), [("fast", 300), ("3dgs", 300), ("comapgs", 200), ("fsgs", 200)])
def test_gsplat_trains_as_well_as_the_cpu(draws, scene, tmp_path, recipe, steps):
    options = {"views": 3, "recipe": recipe, "steps": steps}
    if recipe == "fsgs":
        save_depth_model(tmp_path / "model", "relative")
        options["depth_model"] = tmp_path / "model"
    before = allocations()
    wanted = covis.splat(scene, tmp_path / "cpu", device="cpu", **options).metrics
    assert allocations() == before  # Not even by the depth model, or the evaluation.
    ours = covis.splat(scene, tmp_path / "cuda", device="cuda", **options).metrics
    assert len(draws) >= steps
    assert_near(ours.psnr, wanted.psnr, 0.5 / wanted.psnr)


@pytest.mark.parametrize(("recipe", "renders"), [("fast", 1), ("comapgs", 4)])
def test_a_step_waits_for_the_gpu_only_where_gsplat_does(draws, scene, tmp_path, recipe, renders):
    def listen(task, done, total):
        torch.cuda.set_sync_debug_mode("warn" if task == "Training" and 30 <= done < 50 else "default")

    with warnings.catch_warnings(record=True) as caught, covis.report_progress(listen):
        warnings.simplefilter("always")
        covis.splat(scene, tmp_path, views=3, recipe=recipe, steps=60, device="cuda")
    waits = [warning.filename for warning in caught if "called a synchronizing" in str(warning.message)]
    assert len(waits) == 20 * renders, waits


@pytest.mark.parametrize("second", DEVICES)
def test_a_run_with_gsplat_resumes_on_either_device(draws, scene, tmp_path, second):
    def interrupt(task, done, total):
        if task == "Training" and done == 230:
            raise KeyboardInterrupt

    options, totals = {"views": 3, "steps": 300}, {}
    whole = covis.splat(scene, tmp_path / "whole", device="cuda", **options).metrics
    with pytest.raises(KeyboardInterrupt), covis.report_progress(interrupt):
        covis.splat(scene, tmp_path / "out", device="cuda", **options)
    with covis.report_progress(lambda task, done, total: totals.update({task: total})):
        resumed = covis.splat(scene, tmp_path / "out", device=second, **options).metrics
    assert totals["Training"] in (100, 200) and resumed.device.startswith(second)
    assert_near(resumed.psnr, whole.psnr, 0.01)  # gsplat adds gradients in no fixed order.


def test_inputs_may_live_on_the_gpu_for_gsplat_and_the_networks(draws, synthetic_weights, generator, tmp_path):
    cameras = [camera_at(x=x, yaw=8 * x, size=(128, 96)) for x in (-0.3, 0, 0.3)]
    photos, depths = (torch.from_numpy(np.array(part)) for part in zip(*map(photograph, cameras), strict=True))
    masks = (torch.arange(128) > 9).expand(3, 96, 128)
    poses, lens = torch.tensor(np.array([c.world_to_camera for c in cameras])), torch.tensor(cameras[0].intrinsics)
    found = []
    for place in DEVICES:
        images, out = (photos.movedim(-1, 1) / 255).to(place).requires_grad_(), tmp_path / place
        posed = {"cameras": poses.to(place), "intrinsics": lens.to(place), "device": "cuda"}
        (fx, _, cx), (_, fy, cy), _ = lens.to(place)
        camera = covis.Camera(128, 96, fx, fy, cx, cy, poses[1].to(place))
        scored = covis.score(images, size=96, depths=depths.to(place), masks=masks.to(place), **posed)
        built = covis.splat(images, out, masks=masks.to(place), steps=20, weigh_consistency=True, **posed)
        gaussians = built.gaussians.map(lambda tensor, place=place: tensor.to(place))
        drawn = covis.render(gaussians, camera, background=torch.ones(3, device="cuda")).colour
        assert drawn.device.type == place
        covis.render_path(out, out / "frames", depth=True, **posed)
        covis.generate(images[0], out / "views", weights=generator, steps=2, **posed)
        found.append([scored.sequences[0].score, drawn, pictures(out / "frames"), pictures(out / "views" / "images")])
    for ours, wanted in zip(*found, strict=True):
        assert_near(ours, wanted, 0.02)


def test_generating_in_float16(generator, tmp_path):
    photo, found = photograph(camera_at(size=(80, 60)))[0], []
    for device in DEVICES:
        covis.generate(photo, tmp_path / device, weights=generator, frames=7, steps=5, device=device)
        found.append(pictures(tmp_path / device / "images"))
    assert len(found[0]) > 6 and found[1][1:].std() > 10
    assert_near(*found, 0.01)


@pytest.mark.parametrize("precision", ["fp16", "bf16", "no"])
def test_training_a_generator_and_resuming(scene, tmp_path, precision):
    options = {"scratch": "small", "size": 16, "batch": 1, "autoencoder_steps": 3, "rate": 0.01}
    wanted = covis.train_generator(scene, tmp_path / "cpu", steps=6, device="cpu", **options)
    options |= {"device": "cuda", "precision": precision, "resume": True}
    for steps in (3, 6):
        ours = covis.train_generator(scene, tmp_path / "cuda", steps=steps, **options)
    assert_near(ours.autoencoder_losses, wanted.autoencoder_losses, 0.05)
    assert_near(ours.losses, wanted.losses, 0.05)
