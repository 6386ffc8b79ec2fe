from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from saved_run import NAMES, decibels, picture, save_run

import covis
from covis.formats.splats.files import SPLAT_ENDINGS
from covis.workflows import render as workflow
from covis.workflows.saved import open_scene


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return save_run(Path("run"))


def frames_of(path):
    with av.open(path) as video:
        return [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]


def test_a_run_opens_with_its_training_cameras_in_natural_order(saved):
    for path in ("run", "run/scene.ply"):
        scene = open_scene(Path(path))
        assert tuple(scene.cameras) == tuple(scene.covisibility) == NAMES
        assert scene.gaussians.sh_degree == 3
    assert not open_scene(Path("run/scene.ply").rename("run/other.ply")).cameras


def test_a_video_of_odd_size_is_ordinary_h264_and_shows_our_render(saved):
    result = covis.render_path("run", "a b/é.mp4", frames=6, fps=12)
    with av.open("a b/é.mp4") as video:
        stream = video.streams.video[0]
        codec = stream.codec_context
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == ("h264", "yuv420p", 162, 122)
        assert (stream.average_rate, video.duration) == (12, 500_000)
    for frame, camera in zip(frames_of("a b/é.mp4"), result.cameras, strict=True):
        expected = picture(saved[0], camera)
        assert decibels(frame[:121, :161], expected) > 31
        assert np.abs(frame[:121, :161].mean((0, 1)) - expected.mean((0, 1))).max() < 2.5
    assert result.path == "sway"


def test_given_cameras_give_images_with_their_names(saved, run):
    assert run("render", "run", "--out", "images", "--cameras", "run")[0] == 0
    gaussians, cameras = saved
    assert {path.name for path in Path("images").glob("[!.]*")} == set(cameras)
    for name, camera in cameras.items():
        assert decibels(np.array(Image.open(f"images/{name}")), picture(gaussians, camera)) > 60


def test_cameras_of_mixed_sizes_fit_one_video(saved):
    camera = saved[1]["2.png"]
    covis.render_path("run", "a.mp4", cameras=[camera.resized(80, 60), camera.resized(320, 240)])
    assert decibels(*frames_of("a.mp4")) > 30


def test_depth_comes_as_values_and_as_pictures(saved):
    covis.render_path("run", "depth", cameras=[saved[1]["2.png"]], depth=True)
    values, colours = np.load("depth/frame_00000.npy"), np.array(Image.open("depth/frame_00000.png"), int)
    assert values[60, 80] == pytest.approx(3.2, abs=0.05) and values[10, 80] == pytest.approx(5, abs=0.1)
    assert colours[60, 80].sum() > colours[10, 80].sum() + 200


def test_earlier_images_are_replaced_only_when_asked_and_only_when_all_are_drawn(saved, monkeypatch):
    covis.render_path("run", "images", frames=3, size=40)
    Path("images/notes.txt").write_text("mine")
    before = {path: path.read_bytes() for path in Path("images").iterdir()}
    with pytest.raises(covis.CovisError, match="--overwrite"):
        covis.render_path("run", "images", frames=2)

    def interrupted(items, task):
        yield from items[:2]
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(workflow, "track", interrupted)
        for out in ("images", "images/a.mp4"):
            with pytest.raises(KeyboardInterrupt):
                covis.render_path("run", out, frames=3, overwrite=True)
    assert {path: path.read_bytes() for path in Path("images").iterdir()} == before
    covis.render_path("run", "images", frames=1, overwrite=True)
    assert sorted(path.name for path in Path("images").glob("[!.]*")) == ["frame_00000.png", "notes.txt"]


@pytest.mark.parametrize("ending", SPLAT_ENDINGS)
def test_an_exported_file_keeps_the_coordinates_and_renders_alone(saved, run, ending):
    status, out, error = run("export", "run", "--out", f"a{ending}")
    assert status == 0 and "3,072 Gaussians" in out and ("view-dependent" in error) == (ending == ".splat")
    drawn = [picture(gaussians, saved[1]["2.png"]) for gaussians in (saved[0], covis.read_splat(f"a{ending}"))]
    assert decibels(*drawn) > (15 if ending == ".splat" else 33)
    assert run("render", f"a{ending}", "--out", "a.mp4", "--frames", 2, "--size", 64)[0] == 0
    assert frames_of("a.mp4")[0].std() > 20


def test_an_upright_export_faces_along_z_with_y_down(saved):
    covis.export("run", "a.ply", upright=True)
    camera = saved[1]["2.png"]
    at_origin = covis.Camera(camera.width, camera.height, camera.fx, camera.fy, camera.cx, camera.cy)
    assert decibels(picture(covis.read_splat("a.ply"), at_origin), picture(saved[0], camera)) > 25


def test_other_tools_files_render_and_export(data, tmp_path):
    for path in (data / "formats/splats").iterdir():
        covis.render_path(path, tmp_path / "images", frames=1, size=200, overwrite=True)
        assert np.array(Image.open(tmp_path / "images/frame_00000.png")).max() > 0, path
        assert covis.export(path, tmp_path / "a.html", overwrite=True).gaussians == len(covis.read_splat(path))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("view missing", "missing does not exist"),
        ("view run/sparse", "holds no scene.ply"),
        ("view run --port 70000", "over the limit"),
        ("view cut.ply", "cut.ply"),
        ("render cut.ply --out a.mp4", "cut.ply"),
        ("render run --out a.gif", "name an .mp4"),
        ("render run --out old.mp4", "--overwrite"),
        ("render run --out cut.ply", "cannot make the folder"),
        ("render run --out a.mp4 --frames 0", "at least 1"),
        ("render run --out a.mp4 --frames 999999999", "over the limit"),
        ("render run --out a.mp4 --size 9000", "over the limit"),
        ("render run --out a.mp4 --cameras run --frames 3", "takes no"),
        ("render run --out a.mp4 --cameras missing", "missing does not exist"),
        ("export run --out a.obj", "must end in"),
        ("export run --out cut.ply", "--overwrite"),
        ("export run --out run/scene.ply --overwrite", "own file"),
    ],
)
def test_bad_input_gives_one_line(saved, run, arguments, expected):
    Path("cut.ply").write_bytes(Path("run/scene.ply").read_bytes()[:9000])
    Path("old.mp4").write_text("earlier")
    status, out, error = run(*arguments.split())
    assert (status, out, error.count("\n")) == (1, "", 1) and expected in error
