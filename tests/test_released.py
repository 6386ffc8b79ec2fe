"""What users stored with 0.2.0 still opens. `released/make.py` says how the files were made."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from saved_run import decibels, picture

import covis
from covis.workflows.saved import open_scene

SPLAT = {"size": 96, "steps": 130, "without": ["edge-fill"]}


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).parent / "released" / "0.2.0.zip", tmp_path)
    monkeypatch.chdir(tmp_path)


def files(folder):
    return {path.relative_to(folder).as_posix() for path in Path(folder).rglob("[!.]*") if path.is_file()}


def test_a_run_and_its_exports_draw_as_they_did():
    run, stored = open_scene(Path("run")), np.array(Image.open("run/test/view00.png"))
    assert list(run.cameras) == list(run.covisibility) == ["view01.png", "view03.png", "view04.png"]
    assert 0 < covis.export("run", "seen.html", hide_guesses=True).gaussians <= len(run.gaussians)
    camera = covis.render_path("run", "drawn", cameras="run").cameras[0]
    assert decibels(np.array(Image.open("drawn/view00.png")), stored) > 55
    for name, least in (("a.compressed.ply", 40), ("a.spz", 40), ("a.splat", 28)):
        assert decibels(picture(covis.read_splat(f"exports/{name}"), camera), stored) > least


def test_each_kind_of_folder_is_recognised_and_can_be_overwritten():
    jobs = {
        "run": lambda **options: covis.splat("scene", "run", steps=0, **options),
        "scores": lambda **options: covis.score("scene", size=64, gap=4, out="scores", **options),
        "comparison": lambda **options: covis.compare("methods", size=72, out="comparison", **options),
        "frames": lambda **options: covis.render_path("run", "frames", frames=1, size=32, **options),
        "generated": lambda **options: covis.generate(
            "photos/1.jpg", "generated", weights="generator", frames=1, steps=1, **options
        ),
    }
    for folder, job in jobs.items():
        Path(folder, "mine.png").write_text("mine")
        with pytest.raises(covis.CovisError, match="--overwrite"):
            job()
        job(overwrite=True)
    assert files("frames") == {"frame_00000.png", "mine.png"} and len(files("scores")) == 3 + 4 + 1
    assert files("generated/images") == {"0000.png", "0001.png"} and not Path("run/test").exists()
    assert all(Path(folder, "mine.png").exists() for folder in jobs)


@pytest.mark.parametrize(("source", "folder"), [("scene", "unfinished"), ("photos", "unfinished-recovered")])
def test_an_unfinished_splat_finishes(source, folder, caplog):
    result = covis.splat(source, folder, **SPLAT)
    assert "Resuming from step 100" in caplog.text and not Path(folder, "checkpoint.pt").exists()
    view = result.views[1]
    assert (covis.render(result.gaussians, view.camera).colour - view.frame.image).abs().mean() < 0.05


def test_an_unfinished_splat_that_is_now_read_differently_is_kept_and_started_again():
    before = Path("unfinished/checkpoint.pt").read_bytes()
    covis.splat("scene", "unfinished", **SPLAT | {"steps": 0})
    assert Path("unfinished/checkpoint-0.2.0.pt").read_bytes() == before


def test_a_generator_makes_the_views_that_it_did_and_finishes_its_training():
    (again,) = covis.generate("photos/1.jpg", "again", weights="generator", frames=4, steps=2).scenes
    for now, then in zip(again.views(), covis.load_scene("generated").views(), strict=True):
        assert (now.frame.image - then.frame.image).abs().max() < 2.5 / 255
    options = {"start": "start.safetensors", "steps": 3, "batch": 1, "accumulate": 1}
    losses = covis.train_generator("scene", "generator", resume=True, **options).losses
    assert len(losses) == 3 and losses[:2] == pytest.approx([0.9331, 1.2673], abs=1e-3)


def test_scores_and_comparisons_keep_their_keys_and_say_that_the_scale_is_new():
    now = covis.score("scene", size=64).to_dict(), covis.compare("methods", size=64, cache="comparison/cache").to_dict()
    for found, name, part in zip(
        now, ("scores/scores", "comparison/comparison"), ("sequences", "methods"), strict=True
    ):
        stored = json.loads(Path(f"{name}.json").read_text())
        assert stored.keys() <= found.keys() and stored[part][0].keys() <= found[part][0].keys()
        assert (stored["preset_version"], found["preset_version"]) == (1, 2)
        assert found[part][0]["score"] != stored[part][0]["score"]  # The old cache is not taken for the new version's.
