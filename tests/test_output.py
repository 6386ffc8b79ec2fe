"""No command loses a user's files."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image
from saved_run import save_run
from synthetic import camera_at, photograph, save_frames, save_scene, walk
from test_runs import interrupted_at

import covis


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def small_scene(name="scene", count=3):
    return save_scene(Path(name), count=count, size=(96, 72))


def photos(folder, places=(-0.5, 0, 0.5)):
    return save_frames(Path(folder), [photograph(camera_at(x=x, y=x * x / 3, yaw=12 * x))[0] for x in places])


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def refused(words, function, *arguments, **options):
    before = contents(".")
    with pytest.raises(covis.CovisError, match=words):
        function(*arguments, **options)
    assert contents(".") == before


def test_a_splat_never_replaces_its_own_input_model():
    small_scene("ws")
    refused("replace the input", covis.splat, "ws/images", "ws", cameras="ws/sparse/0", overwrite=True, steps=0)


def test_a_splat_never_replaces_other_photos_or_shadows_another_model():
    shutil.copytree(photos("proj/images"), "proj/best")
    refused("did not write", covis.splat, "proj/best", "proj", overwrite=True, steps=0)
    Path("other/sparse/0").mkdir(parents=True)
    Path("other/sparse/0/cameras.txt").write_text("mine")
    refused("did not write", covis.splat, small_scene(), "other", overwrite=True, steps=0)


def test_overwriting_removes_our_stale_files_and_no_others():
    scene = small_scene(count=9)
    covis.splat(scene, "out", views=3, steps=0)
    for name in ("test/mine.png", "covisibility/mine.png", "test/view08.png"):
        Path("out", name).write_text("mine")
    covis.splat(scene, "out", steps=0, overwrite=True)
    assert sorted(path.name for path in Path("out/test").iterdir()) == ["mine.png", "view08.png"]
    covis.splat(sorted(scene.glob("images/*"))[:2], "out", cameras=scene, steps=0, overwrite=True)
    assert sorted(path.name for path in Path("out/covisibility").iterdir()) == ["mine.png", "view00.png", "view01.png"]


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("stored", [{"epoch": 3}, {"format": 1, "progress": {"losses": []}}])
def test_another_programs_checkpoint_survives(stored, overwrite):
    Path("out").mkdir()
    torch.save(stored, "out/checkpoint.pt")
    refused(r"checkpoint\.pt", covis.splat, small_scene(), "out", steps=0, overwrite=overwrite)


def test_rendering_leaves_other_programs_frames_and_the_photos():
    save_run(Path("run"))
    save_frames(Path("frames"), walk(1), ["frame_00007.png"])
    covis.render_path("run", "frames", frames=2, size=32, overwrite=True)
    assert Image.open("frames/frame_00007.png").width == 256
    refused("frame_00007.png", covis.render_path, "run", "frames", frames=8, size=32, overwrite=True)
    scene = small_scene()
    for cameras in (scene, scene / "sparse" / "0"):
        refused("input", covis.render_path, "run", scene / "images", cameras=cameras, overwrite=True)


def test_scoring_leaves_other_files_and_commands_share_a_folder():
    frames = save_frames(Path("frames"), walk(3))
    save_frames(Path("out/maps/mine"), walk(1), ["a-b-error.png"])
    covis.score(frames, size=64, out="out", overwrite=True)
    save_run(Path("run"))
    covis.render_path("run", "out", frames=1, size=32)
    covis.score(frames, size=64, gap=2, out="out", overwrite=True)
    assert len(list(Path("out/maps").rglob("*.png"))) == 1 + 4 and Path("out/frame_00000.png").exists()
    refused(r"report\.html", covis.splat, small_scene(), "out", steps=0, overwrite=True)


def test_a_second_run_on_one_folder_is_refused():
    scene, errors = small_scene(), []

    def start_another(task, done, total):
        if (task, done) == ("Training", 1) and not errors:
            errors.append(None)
            with pytest.raises(covis.CovisError, match="another covis run"):
                covis.splat(scene, "out", steps=1, overwrite=True)

    with covis.report_progress(start_another):
        covis.splat(scene, "out", steps=2)
    assert errors and json.loads(Path("out/metrics.json").read_text())["steps"] == 2
    assert [path.name for path in Path("out").glob(".*")] == [".covis.json"]


def test_photos_added_beside_a_splat_are_used():
    folder = photos("photos")
    covis.splat(folder, folder, steps=0, size=64)
    photos("photos", (-0.5, 0, 0.5, 0.25))
    metrics = covis.splat(folder, folder, steps=0, size=64, overwrite=True).metrics
    assert (metrics.cameras, len(metrics.training_views)) == ("recovered", 4)


def test_a_run_with_recovered_cameras_resumes_and_overwrite_restarts_it(caplog):
    options = {"steps": 103, "size": 64}
    for _ in range(2):  # The second time, step 50 comes again.
        with pytest.raises(KeyboardInterrupt), interrupted_at(50 if Path("out").exists() else 101):
            covis.splat(photos("photos"), "out", **options, overwrite=True)
    assert "Resuming" not in caplog.text
    with pytest.raises(KeyboardInterrupt), interrupted_at(101):
        covis.splat("photos", "out", **options, overwrite=True)
    assert covis.splat("photos", "out", **options).metrics.steps == 103
    assert "Resuming from step 100" in caplog.text


@pytest.mark.skipif(sys.platform == "win32", reason="it limits the size of files as POSIX does")
def test_a_full_disk_gives_one_line_and_keeps_earlier_results():
    covis.splat(small_scene(), "out", steps=1)
    before = contents("out")
    program = (
        "import resource, sys, covis.cli.main as c, covis.workflows.splat;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)); sys.exit(c.main())"
    )
    command = [sys.executable, "-c", program, *["splat", "scene", "--out", "out", "--steps", "1", "--overwrite"]]
    found = subprocess.run(command, capture_output=True, text=True)
    assert (found.returncode, found.stderr) == (1, "covis: error: cannot write out: File too large\n")
    assert contents("out") == before


def test_a_manifest_cannot_reach_out_of_its_folder():
    save_run(Path("run"))
    Path("mine.txt").write_text("mine")
    Path("out").mkdir()
    files = {"render": {"../mine.txt": 4, str(Path("mine.txt").absolute()): 4}}
    Path("out/.covis.json").write_text(json.dumps({"format": 1, "files": files}))
    covis.render_path("run", "out", frames=1, size=32, overwrite=True)
    assert Path("mine.txt").exists()
