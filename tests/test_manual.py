"""The manual's examples run, on the synthetic scene, with training cut short and stand-ins for the large models."""

import re
import shlex
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from rule_weights import save_featup, save_hub_folder, small_tensors
from saved_run import save_run
from synthetic import camera_at, photograph, save_frames, save_scene, save_video
from test_generate import save_chunks

import covis
from covis.cli import commands
from covis.workflows import compare, generate, render, splat

ROOT = Path(__file__).parents[1]
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if page.name != "benchmarks.md"]
ONLY_PARSED = "view", "train_generator"  # One waits for a browser, and the other takes weeks.


class Photographer:
    """In the sampler's place: it knows the scene."""

    model = SimpleNamespace(architecture=SimpleNamespace(size=96))

    def __call__(self, image, cameras, calls, scale):
        return [torch.from_numpy(photograph(camera)[0]).movedim(-1, 0) / 255 for camera in cameras]


@pytest.fixture
def examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images = [photograph(camera_at(x=x, y=x * x / 3, yaw=12 * x))[0] for x in (-0.4, 0, 0.4)]
    for folder in ("photos", "frames", "samples/ours/a", "samples/real/a"):
        save_frames(Path(folder), images[: 3 if folder == "photos" else 2])
    save_frames(Path(), images[:2], ["a.png", "b.png"])
    Image.fromarray(images[1]).save("room.jpg")
    Path("depth-maps").mkdir()
    for photo, x in zip(sorted(Path("photos").iterdir()), (-0.4, 0, 0.4), strict=True):
        np.save(f"depth-maps/{photo.stem}", photograph(camera_at(x=x, y=x * x / 3, yaw=12 * x))[1])
    save_video(Path("clip.mp4"), images[:2])
    save_video(Path("walk.mp4"), images)
    save_scene(Path("llff/fern"), count=5, size=(96, 72))
    shutil.copytree("llff/fern", "unseen/0000")
    Path("unseen/0000/images/0.png").write_bytes(Path("a.png").read_bytes())
    save_chunks(Path("re10k/test"), {"aa": 3})
    Path("evaluation.json").write_text('{"aa": [{"context": [0], "target": [1, 2]}]}')

    train, weights = splat.train, {"stereo_weights": save_hub_folder(tmp_path / "weights", small_tensors())}
    monkeypatch.setattr(splat, "train", lambda data, recipe, *rest: train(data, replace(recipe, steps=4), *rest))
    monkeypatch.setattr(render, "trajectory_seconds", lambda *arguments: 1)
    monkeypatch.setattr(compare, "default_folder", lambda: tmp_path / "cache")
    monkeypatch.setattr(generate, "_PATH_FRAMES", 2)
    monkeypatch.setattr(generate, "Sampler", lambda *arguments: Photographer())
    monkeypatch.setattr(generate.MvLdm, "pretrained", lambda local: SimpleNamespace(at_size=lambda size: torch.ones(1)))
    monkeypatch.setattr(covis, "MEt3R", partial(covis.MEt3R, **weights, featup_weights=save_featup(tmp_path / "f.pt")))
    monkeypatch.setattr("builtins.input", print)
    for name in ONLY_PARSED:
        monkeypatch.setattr(commands, name, lambda **options: None)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, examples, run):
    if page.name == "sharing.md":
        covis.write_splat("other.spz", save_run(Path("my-splat"))[0])
        shutil.rmtree("frames")
    blocks = re.findall(r"```(sh|python)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    for language, block in blocks:
        if language == "python":
            exec(block, {"images": torch.from_numpy(np.zeros((1, 2, 3, 64, 64), np.float32))})
        else:
            if "--scratch small" in block:  # This one starts afresh.
                shutil.rmtree("views")
            for line in block.replace("\\\n", "").splitlines():
                if line.startswith("covis "):
                    status, _, error = run(*shlex.split(line, comments=True)[1:])
                    assert status == 0, f"{line}\n{error}"
