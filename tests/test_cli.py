import ast
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from synthetic import save_frames, save_scene, walk

import covis
from covis.networks import weights

LAYERS = [
    "options",
    "runtime",
    "geometry",
    "formats networks",
    "data",
    "matching quality",
    "sfm stereo",
    "consistency splatting generation",
    "evaluation",
    "report viewer",
    "workflows",
    "cli",
]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("score missing", "missing does not exist"),
        ("score frames/0.png", "too few frames"),
        ("score frames --gap 2", "at least 3"),
        ("score empty", "holds no images"),
        ("score frames/0.png broken.jpg", "broken.jpg"),
        ("score frames/0.png cut.png", "cut.png"),
        ("score broken.mp4", "broken.mp4"),
        ("score frames --size 5000", "over the limit"),
        ("score frames --size 0", "at least 64"),
        ("score frames --device nothing", "nothing"),
        ("score frames --out broken.jpg", "cannot make the folder"),
        ("splat missing --out out", "missing does not exist"),
        ("splat frames --out out --cameras empty", "has no cameras"),
        ("splat frames/0.png --out out", "at least 2"),
        ("splat broken.mp4 --out out", "broken.mp4"),
        ("splat scene --out out --views 3", "cannot train on 3 views"),
        ("splat scene --out out --steps -1", "at least 0"),
    ],
)
def test_bad_input_gives_one_line(arguments, expected, tmp_path, monkeypatch, run):
    monkeypatch.chdir(tmp_path)
    save_frames(Path("frames"), walk(2))
    save_scene(Path("scene"), count=3)
    Path("empty").mkdir()
    Path("cut.png").write_bytes(Path("frames/1.png").read_bytes()[:5000])
    for name in ("broken.jpg", "broken.mp4"):
        Path(name).write_text("not a picture")
    status, out, error = run(*arguments.split())
    assert (status, out, error.count("\n")) == (1, "", 1)
    assert expected in error


def test_a_failed_download_gives_one_line(tmp_path, monkeypatch, run):
    def refuse(*arguments, **options):
        raise ConnectionError("no route\nto host")

    monkeypatch.setattr(weights, "try_to_load_from_cache", lambda *arguments, **options: None)
    monkeypatch.setattr(weights, "_knock", lambda address: None)
    monkeypatch.setattr(weights, "hf_hub_download", refuse)
    status, _, error = run("score", save_frames(tmp_path, walk(2)))
    assert (status, error.count("\n")) == (1, 1)
    assert "cannot download model.safetensors of timm/" in error


def test_help_does_not_load_torch():
    program = "import sys, covis.cli.main as c; assert not {'torch', 'numpy'} & set(sys.modules); c.main(['--help'])"
    assert b"splat" in subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout


def test_output_that_is_redirected_under_a_narrow_encoding(tmp_path):
    for method in ("café", "模型"):
        save_frames(tmp_path / method / "clip", walk(2))
    line = [sys.executable, "-m", "covis", "compare", tmp_path, "--size", "128", "--cache", tmp_path / ".cache"]
    done = subprocess.run(line, capture_output=True, check=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert all(words in done.stdout.decode("cp1252") for words in (" v ", "café", r"\u6a21\u578b"))


def test_scoring_imports_nothing_slow_that_it_does_not_use():
    program = "import sys, covis; covis.Consistency(); covis.score; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True, text=True).stdout.split()
    slow = {"torch._dynamo", "torchmetrics", "matplotlib", "kornia", "scipy.stats", "sympy", "covis.splatting"}
    assert not slow & set(loaded)


def test_the_demo(tmp_path):
    result = covis.demo(tmp_path)
    assert result.tampered.score > 2 * result.real.score
    assert Image.open(tmp_path / "error-map.png").height == 512
    assert (np.array(Image.open(tmp_path / "new-view.png")).max(-1) < 5).mean() < 0.01


def test_imports_run_one_way():
    rows = {package: row for row, line in enumerate(LAYERS) for package in line.split()}
    root = Path(covis.__file__).parent
    for path in root.glob("*/**/*.py"):
        own = path.relative_to(root).parts[0]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("covis."):
                used = node.module.split(".")[1]
                assert used == own or rows[used] < rows[own], f"{path} imports {node.module}"
