import argparse
import json
import os
import threading
from functools import partial
from hashlib import sha256
from http.server import HTTPServer, SimpleHTTPRequestHandler

import cv2
import numpy as np
import pytest
import skimage.data
import torch
import torch.nn.functional as F
from rule_weights import save_featup, save_hub_folder, small_tensors
from synthetic import camera_at, photograph, save_frames, save_scene, walk

import covis
from covis.geometry.camera import pixel_centres
from covis.geometry.sampling import distance
from covis.networks.depth import DepthModel
from covis.networks.detector import SubjectDetector
from covis.networks.doubled_convolution import DoubledConvolution, doubled
from covis.networks.mast3r import Encoding, Mast3r, PointMap
from covis.networks.timm_vit import TimmVit
from covis.networks.weights import Published, read_tensors
from covis.stereo.mast3r import Mast3rStereo


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    return {
        "stereo_weights": save_hub_folder(folder, small_tensors()),
        "featup_weights": save_featup(folder / "featup.ckpt"),
    }


def with_flat_wall(metric, shift=0.0):
    """In place of the random network's points: a wall that fills the raster, and the same wall moved sideways."""

    def wall(_, encodings, __):
        height, width = encodings[0].size
        rays = (torch.tensor(pixel_centres(height, width)) - torch.tensor([width / 2, height / 2])) / width
        points = torch.cat([rays, torch.ones(height, width, 1)], -1)
        return PointMap(points, torch.full((height, width), 1e4)), PointMap(
            points + torch.tensor([shift, 0, 0]), torch.ones(height, width)
        )

    metric.scorer.aligner.network.register_forward_hook(wall)
    return metric


def noise(*shape):
    return 2 * torch.rand(shape, generator=torch.Generator().manual_seed(0)) - 1


@pytest.mark.parametrize("size", [(48, 80), (75, 50)])
@pytest.mark.parametrize("upsampler", ["featup", "nearest", "bicubic"])
def test_any_size_gives_upstreams_return_values_and_gradients(weights, size, upsampler):
    metric = with_flat_wall(
        covis.MEt3R(None, upsampler=upsampler, rasterizer_kwargs={"radius": 0.06, "bin_size": 0}, **weights)
    )
    images = noise(1, 2, 3, *size).requires_grad_()
    score, mask, values, drawings = metric(images, True, True, True)
    assert [tuple(x.shape) for x in (score, mask, values, drawings)] == [
        (1,),
        (1, *size),
        (1, *size),
        (1, 2, 384, *size),
    ]
    assert score.item() == pytest.approx(((values * mask).sum() / mask.sum()).item())
    score.backward()
    assert images.grad.isfinite().all()
    assert images.grad[0].flatten(1).abs().sum(1).min() > 0


def test_no_overlap_is_nan(weights):
    (score,) = with_flat_wall(covis.MEt3R(distance="mse", **weights), shift=9.0)(noise(1, 2, 3, 64, 64))
    assert score.isnan().all()


@pytest.mark.parametrize("name", ["mse", "rmse", "psnr", "ssim", "lpips"])
def test_pairs_of_a_batch_never_mix(weights, tmp_path, name):
    options = {}
    if name == "lpips":
        models = pytest.importorskip("torchvision.models")
        torch.save(
            {f"features.{key}": value for key, value in models.alexnet().features.state_dict().items()},
            tmp_path / "alexnet.pth",
        )
        options["lpips_weights"] = tmp_path / "alexnet.pth"
    metric = with_flat_wall(covis.MEt3R(64, distance=name, rasterizer_kwargs={"radius": 0.04}, **weights, **options))
    images = noise(2, 2, 3, 64, 64) * torch.tensor([1, 0.2])[:, None, None, None, None]
    scores, mask, drawings = metric(images, return_overlap_mask=True, return_projections=True)
    assert scores[1] == metric(images[1:])[0][0]
    assert scores[1] != scores[0]
    if name == "psnr":
        error = (drawings[0, 0] - drawings[0, 1])[:, mask[0] > 0].square().mean()
        assert scores[0].item() == pytest.approx(-10 * error.log10().item(), abs=1e-3)


@pytest.mark.filterwarnings("ignore:Environment variable TORCH_FORCE")
def test_lpips_matches_torchmetrics(tmp_path, monkeypatch):
    pytest.importorskip("torchvision")
    from torchmetrics.functional.image.lpips import _LPIPS

    from covis.quality import lpips

    first, second = noise(2, 3, 70, 90)
    for name, stages in (("vgg", lpips._VGG), ("alex", lpips._ALEXNET)):
        with monkeypatch.context() as patch:  # torch no longer opens the files that torchmetrics ships, unless trusted.
            patch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
            theirs = _LPIPS(net=name, pnet_rand=True, spatial=name == "alex")
        torch.save(
            {"features." + ".".join(key.split(".")[-2:]): value for key, value in theirs.net.state_dict().items()},
            tmp_path / "net.pth",
        )
        ours = lpips.Lpips(name, stages, tmp_path / "net.pth")
        found = ours(first, second) if name == "vgg" else ours.map(first, second)
        torch.testing.assert_close(found.squeeze(), theirs(first[None], second[None]).squeeze(), atol=1e-4, rtol=1e-3)


def test_raft_and_timm_features_leave_global_state_alone(tmp_path):
    flow = pytest.importorskip("torchvision.models.optical_flow")
    pytest.importorskip("timm")
    torch.manual_seed(0)
    torch.save(flow.raft_large().state_dict(), tmp_path / "raft.pth")
    images, state = noise(2, 2, 3, 70, 60), torch.get_rng_state()
    metric = covis.MEt3R(
        backbone="raft",
        feature_backbone="vit_small_patch14_dinov2.lvd142m",
        upsampler="bilinear",
        stereo_weights=tmp_path / "raft.pth",
    )
    scores, mask = metric.train()(images, return_overlap_mask=True)
    assert torch.equal(torch.get_rng_state(), state)
    assert (scores.shape, mask.shape) == ((2,), (2, 70, 60))
    assert scores[0] != scores[1] == metric(images[1:])[0][0]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"feature_backbone": "resnet50"}, "resnet50"),
        ({"feature_backbone": "vit_tiny_patch16_224"}, "FeatUp was not trained for vit_tiny"),
        ({"feature_backbone": "maskclip"}, "not a FeatUp checkpoint"),
        ({"backbone": "dust3r"}, "holds mast3r"),
        ({"distance": "l1"}, "l1"),
        ({"rasterizer_kwargs": {"blur": 1}}, "blur"),
    ],
)
def test_what_is_not_offered_is_refused_by_name(weights, options, named):
    with pytest.raises(covis.CovisError, match=named):
        covis.MEt3R(**options, **weights)


def test_pickles_load_with_aliases_and_without_a_second_decoder(tmp_path):
    tensors = {
        key.replace("layer1_rn", "layer_rn.0"): value
        for key, value in small_tensors(False).items()
        if "dec_blocks2" not in key
    }
    torch.save(
        {"model": tensors, "args": argparse.Namespace(model="AsymmetricCroCo3DStereo()")}, tmp_path / "model.pth"
    )
    network = Mast3r.pretrained("dust3r", tmp_path / "model.pth")
    assert torch.equal(network.dec_blocks2[3].mlp.fc1.weight, tensors["dec_blocks.3.mlp.fc1.weight"])


def test_checkpoints_from_before_the_zip_format_are_read_and_run_no_code(tmp_path):
    def saved(content):
        torch.save(content, tmp_path / "old.pth", _use_new_zipfile_serialization=False)
        return tmp_path / "old.pth"

    whole = torch.rand(4, 6)
    tensors = torch.nn.BatchNorm2d(3).state_dict() | {"whole": whole, "part": whole.T[1:], "half": whole.half()}
    torch.testing.assert_close(read_tensors(saved({"model": tensors})), dict(tensors), atol=0, rtol=0)
    (tmp_path / "short.pth").write_bytes(saved(tensors).read_bytes()[:-5])
    with pytest.raises(covis.CovisError, match="cut short"):
        read_tensors(tmp_path / "short.pth")
    with pytest.raises(covis.CovisError, match="not only weights"):
        read_tensors(saved({"model": print}))


def test_pickles_run_no_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": Payload()}, tmp_path / "model.pth")
    with pytest.raises(covis.CovisError, match=r"model\.pth"):
        read_tensors(tmp_path / "model.pth")
    assert not (tmp_path / "ran").exists()


def test_downloads_state_the_licence_and_check_the_digest(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "a.ckpt").write_bytes(b"weights")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/a.ckpt"
        with pytest.raises(covis.CovisError, match=r"a\.ckpt .*hash.*--featup-weights"):
            Published(address, sha256="0" * 64, licence="non-commercial", local_copy="pass --featup-weights").path()
        good = Published(address, sha256=sha256(b"weights").hexdigest())
        assert good.path().read_bytes() == b"weights"
        server.shutdown()
    assert "non-commercial" in caplog.text
    assert good.path().is_file()


def test_a_silent_hub_is_asked_once_by_every_library(tmp_path, monkeypatch):
    pytest.importorskip("timm"), pytest.importorskip("transformers")
    asked = []

    def no_answer(address):
        asked.append(address)
        raise ConnectionError("no answer")

    monkeypatch.setattr("covis.networks.weights._knock", no_answer)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    for load in (SubjectDetector, partial(DepthModel, "someone/depth"), partial(TimmVit, "vit_tiny_patch16_224")):
        with pytest.raises(covis.CovisError, match="no answer"):
            load()
    assert len(asked) == 3


def test_the_paper_preset_is_symmetric_and_a_frozen_video_is_static(weights):
    first, second = walk(2)
    result = covis.score([first, second, first, first], preset="met3r-paper", size=96, keep_maps=True, **weights)
    there, back, frozen = result.sequences[0].pairs
    assert there.score == pytest.approx(back.score, abs=1e-6)
    assert [there.maps[1].error.shape, frozen.status, result.header.unmatched_score] == [(96, 96), "static", None]


def test_a_shared_watermark_is_not_static_under_met3r(weights):
    frames = [cv2.resize(photo, (192, 192)) for photo in (walk(1)[0], skimage.data.coffee())]
    for image in frames:
        cv2.rectangle(image, (0, 160), (191, 191), (60, 60, 60), -1)
        cv2.putText(image, "WATERMARK 2026", (4, 182), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255, 255, 255), 2)
    (pair,) = covis.score(frames, preset="met3r", size=192, distance="mse", **weights).sequences[0].pairs
    assert pair.motion < 0.5
    assert pair.status == "ok"


def test_rigid_takes_other_features_and_distances(tmp_path, run):
    first, second = walk(2)
    folder = save_frames(tmp_path / "frames", [first, second, 0 * first])
    psnr = json.loads(run("score", folder, "--size", 192, "--distance", "psnr", "--json", "--out", tmp_path / "out")[1])
    (sequence,) = psnr["sequences"]
    assert psnr["higher_is_better"]
    assert sequence["score"] == sequence["matched_score"] > 25
    plain = covis.score(folder, size=192, features="dino16").sequences[0]
    assert 0.01 < plain.matched_score < 0.2
    assert plain.score == pytest.approx((plain.matched_score + 1) / 2)


def test_verify_fails_on_weights_that_are_not_the_real_ones(weights, monkeypatch):
    from covis.workflows import verify

    monkeypatch.setattr(verify, "_NOISE_PAIRS", 1)
    monkeypatch.setattr(verify, "_SIZE", 32)
    noise_check, tampering_check = verify.verify("met3r", **weights)
    assert not noise_check.passed
    assert "tampered" in tampering_check.finding


class PerfectNetwork:
    """Stands in for trained weights: true points, and descriptors that name the place in the scene."""

    def __init__(self, cameras):
        self.cameras = iter(cameras)

    def encode(self, image):
        return Encoding(next(self.cameras).resized(image.shape[2], image.shape[1]), tuple(image.shape[1:]))

    def __call__(self, first, second):
        found = []
        for camera in (first.tokens, second.tokens):
            world = camera.unproject(pixel_centres(camera.height, camera.width), photograph(camera)[1])
            phases = torch.from_numpy(world).float() @ torch.tensor(
                [[1.0, 0, 0, 9, 0], [0, 1, 0, 0, 9], [0, 0, 1, 0, 0]]
            )
            points = torch.from_numpy(world @ first.tokens.rotation.T + first.tokens.translation).float()
            found.append(PointMap(points, torch.ones(world.shape[:2]), torch.cat([phases.sin(), phases.cos()], -1)))
        return found


def test_mast3r_as_a_stereo_gives_warps_depths_and_poses(monkeypatch):
    monkeypatch.setattr("covis.stereo.mast3r._LONG_SIDE", 256)
    cameras = [camera_at(), camera_at(x=0.6, yaw=5)]
    images, depths = zip(*map(photograph, cameras), strict=True)
    stereo = Mast3rStereo(PerfectNetwork(cameras))
    views = [stereo.encode(covis.as_frame("view", image)) for image in images]
    found = stereo.depths(views, cameras)[0]
    assert (np.abs(found.depth / depths[0] - 1) < 0.05).mean() > 0.7
    assert np.array_equal(found.seen_by[1], np.isfinite(found.depth))
    truth = cameras[1].project(cameras[0].unproject(pixel_centres(192, 256), depths[0]))[0]
    assert np.median(distance(stereo.match(*views).warps[0].positions, truth)) < 1
    placed = stereo.cameras(*views)[1]
    np.testing.assert_allclose(placed.position, cameras[1].position, atol=0.1)
    assert placed.fx == pytest.approx(256, rel=0.03)


def test_splatting_runs_on_mast3rs_matches(tmp_path, monkeypatch):
    scene = save_scene(tmp_path / "scene")
    monkeypatch.setattr("covis.stereo.mast3r._LONG_SIDE", 192)
    network = PerfectNetwork([covis.load_scene(scene).posed().frames[index].camera for index in (1, 5, 9)])
    network.to = lambda device: network
    monkeypatch.setattr(Mast3r, "pretrained", lambda *arguments, **options: network)
    metrics = covis.splat(scene, tmp_path / "out", views=3, stereo="mast3r", recipe="comapgs", steps=100).metrics
    assert metrics.stereo == "mast3r"
    assert metrics.psnr > 16


@pytest.mark.parametrize("shape", [(4, 4), (16, 9), (37, 20)])
def test_the_doubled_convolution_is_the_plain_one(shape):
    torch.manual_seed(0)
    layer, maps = DoubledConvolution(16, 24).requires_grad_(False), torch.randn(2, 16, *shape)
    plain = F.conv2d(doubled(maps), layer.weight, layer.bias, padding=1).relu()
    torch.testing.assert_close(layer(maps[:1], torch.relu), plain[:1], atol=1e-5, rtol=0)
    torch.testing.assert_close(layer(maps, torch.relu), plain)
