"""The Python functions: their options, their extension, and the states that callers leave PyTorch in."""

import inspect
import json
import multiprocessing
import re
import sys
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace

import numpy as np
import pytest
import torch
from synthetic import camera_at, photograph, save_frames, save_scene, walk
from test_raster import random_scene

import covis
from covis import options
from covis.evaluation.measures import MEASURES
from covis.evaluation.measures.interface import Measure
from covis.splatting.losses import LOSSES
from covis.splatting.recipes.fast import fast
from covis.splatting.strategies.densification import Densification
from covis.splatting.strategies.detail import Detail
from covis.splatting.strategies.fading import Fading

CAMERAS = [camera_at(x=x, yaw=8 * x, size=(96, 72)) for x in (-0.3, 0, 0.3)]


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return save_scene(tmp_path_factory.mktemp("scene"), count=3, size=(96, 72))


@pytest.mark.parametrize("command", ["score", "compare", "splat", "view", "render", "export", "generate", "demo"])
def test_each_option_has_one_help_for_the_command_and_the_function(command, run, capsys, monkeypatch):
    function = getattr(covis, "render_path" if command == "render" else command)
    kind = getattr(options, f"{command.title()}Options")
    assert set(inspect.signature(function).parameters) == {field.name for field in fields(kind)}
    monkeypatch.setenv("COLUMNS", "500")
    with pytest.raises(SystemExit):
        run(command, "--help")
    printed, written = (re.sub(r"[\s│]+", " ", text) for text in (capsys.readouterr().out, function.__doc__))
    for field in (field for field in fields(kind) if field.name not in ("intrinsics", "keep_maps")):
        assert re.search(rf" {field.name}: (.{{12}})", written)[1] in printed


def test_wrong_options_are_named(scene, tmp_path):
    with pytest.raises(covis.CovisError, match="unknown pairs: 'some'"):
        covis.score(scene, pairs="some")
    with pytest.raises(TypeError, match="stepz"):
        covis.splat(scene, tmp_path, stepz=3)


def test_a_run_records_how_it_was_made(scene, tmp_path):
    result = covis.splat(scene, tmp_path, steps=0, seed=7, size=64, device="cpu", without="detail")
    stored = json.loads((tmp_path / "metrics.json").read_text())
    assert [stored[key] for key in ("version", "seed", "size", "device")] == [covis.__version__, 7, 64, "cpu"]
    assert isinstance(result, covis.SplatResult) and all(getattr(covis, name) for name in covis.__all__)


def test_a_recipe_a_stereo_and_a_loss_of_ones_own(scene, tmp_path, monkeypatch):
    calls = []

    class Counting(covis.BuiltinStereo):
        def depths(self, *arguments):
            calls.append("stereo")
            return super().depths(*arguments)

    def opacity(data, start):
        return lambda step: 5 * step.models[0].gaussians.opacity_logits.sigmoid().mean()

    monkeypatch.setitem(LOSSES, "opacity", opacity)
    plain = covis.splat(scene, tmp_path / "a", recipe=covis.Recipe(steps=20), stereo=Counting())
    faint = covis.splat(scene, tmp_path / "b", recipe=lambda data: covis.Recipe(steps=20), losses=["opacity"])
    assert (calls, plain.metrics.recipe, plain.metrics.steps) == (["stereo"], "custom", 20)
    assert faint.gaussians.opacity_logits.mean() < plain.gaussians.opacity_logits.mean() - 0.5


def test_a_measure_of_ones_own(tmp_path, monkeypatch):
    class Brightness(Measure):
        title, higher_is_better = "Brightness", True

        def sampler(self, weights, device):
            return lambda scene: torch.stack([frame.image.mean() for frame in scene.read()])

    monkeypatch.setitem(MEASURES, "brightness", Brightness())
    save_frames(tmp_path / "root" / "a" / "clip", frames := walk(2))
    result = covis.compare(tmp_path / "root", size=64, quality=["brightness"], out=tmp_path / "out")
    assert result.methods[0].quality["brightness"].value == pytest.approx(np.mean(frames) / 255)
    assert "Brightness ↑" in (tmp_path / "out" / "table.md").read_text(encoding="utf-8")


@dataclass(frozen=True)
class Churn(covis.Strategy):
    """Edits on every step, and checks that its statistics still describe the same Gaussians."""

    name: str

    def after_backward(self, step):
        step.models[0].statistics[self.name] = step.models[0].gaussians.sh_dc[:, 0].clone()

    def after_update(self, step):
        model = step.models[0]
        before = model.statistics[self.name]
        assert (before - model.gaussians.sh_dc[:, 0])[before != 0].abs().max() < 0.1
        model.edit(torch.arange(len(before)) != step.number, model.gaussians.map(lambda tensor: tensor[:2]))


def test_any_strategies_can_be_combined(scene, tmp_path):
    densify = Densification(2e-4, begins=0, ends=1, first_reset=2, reset_cap=0.1)
    strategies = [Churn("a"), densify, Detail(0.1, 0.4, 1, 9000), Fading(0.99, 0.03), Churn("b")]
    result = covis.splat(
        scene, tmp_path, size=48, steps=200, recipe=lambda data: replace(fast(data, ()), strategies=strategies)
    )
    view = result.views[0]
    assert (covis.render(result.gaussians, view.camera).colour - view.frame.image).abs().mean() < 0.06


@contextmanager
def float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def results(folder, grad=False):
    images = torch.from_numpy(np.array([photograph(camera)[0] for camera in CAMERAS])).movedim(-1, 1).float() / 255
    poses = torch.tensor(np.array([camera.world_to_camera for camera in CAMERAS])).requires_grad_(grad)
    known = {"cameras": poses, "intrinsics": torch.tensor(CAMERAS[0].intrinsics).requires_grad_(grad)}
    built = covis.splat(images.requires_grad_(grad), folder, steps=10, **known)
    covis.export(folder, folder / "a.spz", upright=True)
    covis.render_path(folder, folder / "frames", **known)
    return [
        covis.score(images, size=72, **known).sequences[0].score,
        covis.Consistency(72)(images[None, :2], cameras=poses[None, :2], intrinsics=known["intrinsics"]).loss.item(),
        covis.render(built.gaussians, CAMERAS[1]).colour.mean().item(),
        covis.read_splat(folder / "a.spz").means.std().item(),
    ]


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return results(tmp_path_factory.mktemp("plain"))


@pytest.mark.parametrize("state", [torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu"), float64, None])
def test_the_callers_state_changes_no_result(state, expected, tmp_path):
    with (state or torch.enable_grad)():
        assert results(tmp_path, grad=state is None) == pytest.approx(expected, rel=1e-3)


def test_poses_as_arrays_are_checked():
    frames, pose, lens = walk(2), camera_at(x=0.12).world_to_camera, camera_at().intrinsics
    for poses, intrinsics, words in (
        ([np.eye(4), pose.T], lens, "transposed"),
        ([np.eye(4), pose], None, "together with intrinsics"),
        ([np.eye(4), pose], lens / 256, "in pixels"),
    ):
        with pytest.raises(covis.CovisError, match=words):
            covis.score(frames, cameras=np.array(poses), intrinsics=intrinsics)


def draw():
    gaussians, camera = random_scene(0)
    return covis.render(gaussians, camera).colour.numpy(), torch.ones(1000, 1000).mm(torch.ones(1000, 99)).max().item()


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere processes are not forked")
def test_a_forked_child_renders_after_its_parent_has():
    expected = draw()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_equal(pool.apply_async(draw).get(240), expected)
