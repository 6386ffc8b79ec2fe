import csv
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from markdown_it import MarkdownIt
from PIL import Image
from scipy.stats import bootstrap
from synthetic import camera_at, photograph, save_frames

import covis
from covis.consistency.movement import Movement
from covis.consistency.results import Header, PairScore, SequenceScore, Summary
from covis.data.methods import find_sequences
from covis.evaluation import distributed
from covis.evaluation.failures import Input
from covis.evaluation.ranking import CompareResult, MethodScore, bootstrap_interval, paired_tests, ranked
from covis.formats.cameras.colmap import write_colmap
from covis.report.ranking_table import latex, ranking_table
from covis.workflows.comparing import measuring

SIZE = 96
HEADER = Header("rigid", 1, 256, "builtin", "dino16", None, "cosine", False, False, 1.0)


def cameras(start=0.0, step=0.15, count=3):
    return [camera_at(x=start + step * index, size=(128, SIZE)) for index in range(count)]


@cache
def clip(start=0.0, step=0.15, count=3, noise=0):
    random = np.random.default_rng(0)
    images = [photograph(camera)[0] for camera in cameras(start, step, count)]
    return [(image + random.normal(0, noise, image.shape)).clip(0, 255).astype(np.uint8) for image in images]


def save_gif(path, images):
    path.parent.mkdir(parents=True, exist_ok=True)
    first, *rest = map(Image.fromarray, images)
    first.save(path, save_all=True, append_images=rest)


def compare(root, **options):
    return covis.compare(root, **{"size": SIZE, **options})


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    """Only covis's: the weights stay where they are."""
    monkeypatch.setattr("covis.workflows.compare.default_folder", lambda: tmp_path / "kept")


@pytest.fixture
def root(tmp_path):
    for method, noise in (("clean", 0), ("noisy", 20)):
        for name, start in (("a", 0.0), ("b", 0.5)):
            save_frames(tmp_path / "root" / method / name, clip(start, noise=noise))
    return tmp_path / "root"


@pytest.fixture
def scored(monkeypatch):
    """The labels of the sequences that are scored, and not taken from the cache."""
    labels, original = [], measuring.Evaluator._score

    def spy(self, label, *rest):
        labels.append(label)
        return original(self, label, *rest)

    monkeypatch.setattr(measuring.Evaluator, "_score", spy)
    return labels


def test_methods_are_ranked_on_what_they_share(root, tmp_path, run):
    save_frames(root / "noisy" / "extra", clip(1.0))
    for name in "ab":
        save_frames(root / "frozen" / name, [clip()[0]] * 3)
    status, out, error = run("compare", root, "--size", SIZE, "--json", "--out", tmp_path / "out")
    document = json.loads(out)
    assert status == 0 and document == json.loads((tmp_path / "out" / "comparison.json").read_text())
    assert [document[key] for key in ("format", "preset", "size", "sequences")] == [1, "rigid", SIZE, ["a", "b"]]
    clean, noisy, frozen = document["methods"]
    assert [clean["name"], noisy["name"], frozen["name"]] == ["clean", "noisy", "frozen"]
    assert clean["score"] == pytest.approx(np.mean([s.score for s in covis.score(root / "clean", size=SIZE).sequences]))
    assert (clean["interval"], clean["missing"], noisy["missing"]) == (None, ["extra"], [])
    assert (frozen["score"], frozen["static"], frozen["static_share"]) == (1, 4, 1)
    assert all(words in error for words in ("clean lacks extra", "a (frozen)", "motion differs by more than 2×"))
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert len(re.findall('src="data:', page)) == page.count("src=") > 2 + 3 * 4


def test_a_splice_shows_as_a_spike(tmp_path):
    save_frames(tmp_path / "root" / "spliced" / "a", [*clip(), *(image[::-1] for image in clip())])
    (method,) = compare(tmp_path / "root").methods
    assert method.curve[2] > 5 * max(method.curve[:2] + method.curve[3:])


def test_a_rerun_computes_only_what_is_new(root, tmp_path, scored):
    cache = tmp_path / "cache"
    first = compare(root, cache=cache)
    assert len(scored) == 4
    scored.clear()
    assert compare(shutil.copytree(root, tmp_path / "moved", copy_function=shutil.copy), cache=cache) == first
    assert not scored

    changed = root / "noisy" / "b" / "1.png"
    before = changed.stat()
    Image.fromarray(clip(0.5)[1]).save(changed)
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    second = compare(root, cache=cache)
    assert scored == ["noisy/b"] and second.methods[1].score != first.methods[1].score

    for entry in cache.rglob("*.npz"):
        entry.write_bytes(entry.read_bytes()[:100])
    shutil.rmtree(root / "noisy")
    shutil.rmtree(root / "clean" / "b")
    for options in ({}, {"size": 64}, {"gap": 2}, {"distance": "psnr"}):
        scored.clear()
        compare(root, cache=cache, **options)
        assert scored == ["clean/a"]


def test_only_the_same_comparison_replaces_a_report_unasked(tmp_path):
    root = tmp_path / "root"
    save_frames(root / "only" / "a", clip(count=2))
    compare(root, out=root / "out")
    assert compare(root, out=root / "out").notes == []
    with pytest.raises(covis.CovisError, match="--overwrite"):
        compare(root, out=root / "out", size=64)
    (tmp_path / "table.tex").write_text("mine")
    with pytest.raises(covis.CovisError, match=r"table\.tex"):
        compare(root, out=tmp_path)


def test_broken_clips_do_not_stop_the_others(root):
    for name in ("cut", "empty", "short", "twice"):
        save_frames(root / "clean" / name, clip())
    cut = save_frames(root / "noisy" / "cut", clip()) / "2.png"
    cut.write_bytes(cut.read_bytes()[:3000])
    (root / "noisy" / "empty.mp4").touch()
    save_frames(root / "noisy" / "short", clip()[:1])
    save_frames(root / "noisy" / "twice", clip())
    save_gif(root / "noisy" / "twice.gif", clip())
    (root / "lost").mkdir()
    (root / "lost" / "a.gif").write_text("not a picture")
    result = compare(root)
    assert [(m.name, len(m.sequences), m.failures) for m in result.methods] == [("clean", 6, 0), ("noisy", 6, 4)]
    assert result.methods[1].score > 4 / 6
    assert compare(root, distance="mse").sequences == ["a", "b"]
    reasons = {f"{failure.method}/{failure.sequence}": failure.reason for failure in result.failed}
    expected = {"lost/a": "a.gif", "noisy/cut": "2.png", "noisy/empty": "empty.mp4", "noisy/short": "too few"}
    assert all(words in reasons.pop(name) for name, words in expected.items())
    assert list(reasons) == ["noisy/twice"]

    for name in ("cut", "short"):
        shutil.rmtree(root / "clean" / name)
    for sequence in ("clean/a", "noisy/b"):
        (root / sequence / "0.png").write_text("not a picture")
    with pytest.raises(covis.CovisError, match="Broken: clean/a"):
        compare(root, distance="mse")


def test_sequences_are_named_alike_however_they_are_stored(tmp_path):
    save_gif(tmp_path / "v1.5.gif", clip())
    save_gif(save_frames(tmp_path / "frames", clip()) / "preview.gif", clip())
    save_frames(tmp_path / "posed" / "images", clip())
    write_colmap(tmp_path / "posed" / "sparse" / "0", {f"{i}.png": camera for i, camera in enumerate(cameras())})
    save_gif(tmp_path / "posed" / "preview.gif", clip())
    assert [s.name for s in covis.score(tmp_path / "posed", size=64).sequences] == ["posed"]
    save_frames(tmp_path, clip(), ["thumbnail.png", "other.png", "third.jpg"])
    found = find_sequences(tmp_path)
    assert {name: len(covis.load_scene(each)) for name, each in found.items()} == {"frames": 3, "posed": 3, "v1.5": 3}
    assert list(find_sequences(tmp_path / "posed")) == ["sequence"]


def test_without_pycolmap_sed_is_left_out_aloud(root, monkeypatch, caplog):
    monkeypatch.setattr("covis.evaluation.colmap_sift.find_spec", lambda name: None)
    write_colmap(root / "clean" / "a" / "sparse", {f"{i}.png": c for i, c in enumerate(cameras())})
    assert not any(method.epipolar for method in compare(root).methods)
    assert "SED and TSED are left out" in caplog.text


def test_cameras_give_sed_and_real_footage_the_floor_and_quality(root, tmp_path, scored):
    for name, start in (("a", 0.0), ("b", 0.5)):
        write_colmap(root / "clean" / name / "sparse", {f"{i}.png": c for i, c in enumerate(cameras(start))})
        save_frames(root / "real" / name, clip(start))
    write_colmap(root / "noisy" / "a" / "sparse", {"0.png": cameras()[0]})
    save_frames(root / "real" / "unrelated", clip(1.0))
    result = compare(root, real="real", out=tmp_path / "out")
    clean, noisy = result.methods
    assert (result.real.score, len(result.real.sequences), result.real.epipolar) == (clean.score, 2, None)
    assert (clean.epipolar.tsed, clean.epipolar.pairs, noisy.epipolar) == (1, 4, None)
    assert clean.quality["fd-dinov2"].value < 1e-6 < 100 < noisy.quality["fd-dinov2"].value
    assert all(words in " ".join(result.notes) for words in ("no camera for 1.png", "Too few samples"))
    assert "†" in (tmp_path / "out" / "table.md").read_text(encoding="utf-8")

    scored.clear()
    wrong = {f"{i}.png": camera_at(y=0.2 * i, size=(128, SIZE)) for i in range(3)}
    write_colmap(tmp_path / "cameras" / "a", wrong)
    result = compare(root, real="real", quality=[], cameras=tmp_path / "cameras", cache=tmp_path / "out" / "cache")
    assert [method.epipolar.tsed for method in result.methods] == [0.5, 0] and not scored
    assert compare(root, sed=False, cache=tmp_path / "out" / "cache").methods[0].epipolar is None


def test_square_crops_take_the_cameras_of_wide_frames(tmp_path):
    wide = [camera_at(x=0.2 * index, y=0.1 * index, z=0.3 * index, yaw=4 * index) for index in range(2)]
    save_frames(tmp_path / "root" / "cropped" / "a", [photograph(camera)[0][:, 32:-32] for camera in wide])
    rows = [[i, 1, 4 / 3, 0.48, 0.51, 0, 0, *c.world_to_camera[:3].flat] for i, c in enumerate(wide, 1000)]
    (tmp_path / "root" / "cropped" / "a.txt").write_text("\n".join(" ".join(map(str, row)) for row in rows))
    result = compare(tmp_path / "root")
    assert result.methods[0].epipolar.sed < 0.25 and "centre crops" in result.notes[1]
    assert "tied to them by order" in result.notes[0]


@pytest.mark.skipif(os.name == "nt", reason="Windows does not allow these file names")
def test_names_stay_text(tmp_path, run):
    names = ["<img src=x onerror=y>", "=1+1", "_a|b*c* $x^$ 100% \\input{z}", "[red]\x1b[2J\n", "模型"]
    for name in names:
        save_frames(tmp_path / "root" / name / "<b>", clip(count=2))
    status, out, _ = run("compare", tmp_path / "root", "--size", SIZE, "--out", tmp_path / "out")
    shown = [name.replace("\x1b", r"\x1b").replace("\n", r"\n") for name in names]
    assert status == 0 and all(name in out for name in shown)

    def read(name):
        return (tmp_path / "out" / name).read_text(encoding="utf-8")

    assert "<img src=x" not in read("report.html") and "<b>," not in read("report.html")
    tokens = MarkdownIt().enable("table").parse(read("table.md"))
    cells = [token.children for token in tokens if token.type == "inline"]
    assert set(shown) <= {parts[0].content for parts in cells if len(parts) == 1 and parts[0].type == "text"}
    assert r"{\_a\textbar{}b*c* \$x\textasciicircum{}\$ 100\% \textbackslash{}input\{z\}} &" in read("table.tex")
    for table in ("methods.csv", "sequences.csv", "pairs.csv"):
        assert "'=1+1" in [row["method"] for row in csv.DictReader(read(table).splitlines())]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("missing", "missing does not exist"),
        ("root/clean/a", "holds no methods"),
        ("root --quality fid", "--real"),
        ("root --real nowhere", "nowhere does not exist"),
        ("root --cameras nowhere", "nowhere does not exist"),
        ("root --cameras other", "no cameras for any"),
        ("root --gap 3", "too few frames"),
        ("root --real clean --quality fvd --i3d-weights root/clean/a/0.png", "0.png"),
        (".", "share no usable sequence"),
    ],
)
def test_bad_input_gives_one_line(arguments, expected, root, monkeypatch, run):
    monkeypatch.chdir(root.parent)
    save_frames(Path("other", "c"), clip())
    status, out, error = run("compare", *arguments.split())
    assert (status, out, error.count("\n")) == (1, "", 1)
    assert expected in error


def method_of(name, *sequences, header=HEADER):
    """From lists of scores, where None is unmatched and 0 static."""
    built = []
    for scores in sequences:
        statuses = [{None: "unmatched", 0: "static"}.get(score, "ok") for score in scores]
        pairs = [
            PairScore(i, i + 1, s, 1, 2, status) for i, (s, status) in enumerate(zip(scores, statuses, strict=True))
        ]
        built.append(SequenceScore(**vars(Summary.of("", pairs, header)), pairs=pairs, frames=[], outliers=None))
    return MethodScore.over(name, built, header)


def test_how_sequences_are_summed_up():
    method = method_of("mixed", [0.1, None, 0.1, 0.2], [0.3, 0])
    assert (method.score, method.matched_score) == pytest.approx(((0.35 + 0.3) / 2, (0.4 / 3 + 0.3) / 2))
    assert method.curve == pytest.approx([0.2, 1, 0.1, 0.2])
    still = method_of("still", [0.01, 0.01], [0, 0], [0, 0])
    methods = [still, method, method_of("good", [0.1])]
    assert [m.name for m in ranked(methods, HEADER)] == ["good", "mixed", "still"]
    higher = Header(**{**vars(HEADER), "higher_is_better": True})
    assert [m.name for m in ranked(methods, higher)] == ["mixed", "good", "still"]


def test_a_tie_is_shown_as_a_tie_and_a_small_steady_lead_as_a_lead():
    hard = np.linspace(0.02, 0.4, 8)
    scores = {"a": hard, "b": hard + np.tile([0.004, -0.003], 4), "c": hard + 0.005, "perfect": 1e-6 * hard}
    methods = ranked([method_of(name, *each[:, None]) for name, each in scores.items()], HEADER)
    tests = paired_tests(methods, HEADER)
    assert (tests[0].wins, tests[0].p_value) == (8, pytest.approx(2 / 2**8))
    table = ranking_table(CompareResult(HEADER, 1, methods, None, list("12345678"), [], [], tests))
    assert [[cell.text for cell in row[:2]] for row in table.rows] == [
        ["perfect", "1"],
        ["a", "2="],
        ["b", "2="],
        ["c", "4"],
    ]
    assert "0.0000" not in latex(table, []) and table.rows[0][2].text == "<0.0001"


@pytest.mark.parametrize(
    ("other", "requested", "real", "failures"),
    [
        ("deep", None, None, ["frozen", "no parallax"]),
        ("flat", None, None, ["frozen", None]),
        ("still", None, None, [None, None]),
        ("still", Movement.TRAVELS, None, ["frozen", "no parallax"]),
        ("still", None, "deep", ["frozen", "no parallax"]),
        ("deep", Movement.TURNS, None, ["frozen", None]),
        ("deep", Movement.TRAVELS, "flat", ["frozen", None]),
    ],
)
def test_a_clip_fails_only_where_more_was_asked(other, requested, real, failures):
    moved = replace(method_of("", [0.1]).sequences[0], motion=16, travel=100)
    still = replace(method_of("", [0]).sequences[0], travel=0)
    kinds = {"still": still, "flat": replace(moved, parallax=0.1), "deep": replace(moved, parallax=3)}
    for kind, failure in zip(("still", "flat"), failures, strict=True):
        cameras = {} if requested is None else {"other": requested}
        known = Input("", {"own": kinds[kind], "other": kinds[other]}, cameras, kinds.get(real), 256)
        judged = known.judged(["own", "other"])["own"]
        assert (judged.failure, judged.score) == (failure, 1 if failure else kinds[kind].pairs[0].score)


def test_the_interval_is_a_percentile_bootstrap():
    scores = np.random.default_rng(1).gamma(2, 0.05, 40)
    expected = bootstrap([scores], np.mean, method="percentile", rng=0).confidence_interval
    assert bootstrap_interval(scores) == pytest.approx(tuple(expected), rel=0.02)
    assert bootstrap_interval(scores) == bootstrap_interval(scores[::-1])
    assert bootstrap_interval(scores[:4]) is None and bootstrap_interval(scores[:5])


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB. GPU 0 has"), "allocate 2 GiB). Try"),
        (MemoryError(), "out of memory"),
        (RuntimeError("CUDA error: an illegal memory access was encountered\nCompile with"), "the GPU failed"),
    ],
)
def test_a_failing_machine_ends_the_run_in_one_line_and_no_clip_is_blamed(error, words, root, monkeypatch, run):
    def fail(*arguments):
        raise error

    monkeypatch.setattr(measuring.Evaluator, "_score", fail)
    status, printed, complaint = run("compare", root, "--size", SIZE)
    assert (status, printed, len(complaint.splitlines())) == (1, "", 1) and words in complaint


def test_each_job_is_worked_once_and_a_dead_process_is_relieved(monkeypatch):
    for name, value in (("_BEAT", 0.01), ("_POLL", 0.01), ("_SILENT_POLLS", 50)):
        monkeypatch.setattr(distributed, name, value)
    store, jobs, worked = dist.HashStore(), list("abcdef"), []
    store.set("owner/c", "dead")

    def work(index):
        worked.append(index)
        time.sleep(1 if index == 0 else 0.01)
        return jobs[index].upper()

    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda _: distributed.share_through(store, jobs, work), range(3)))
    assert answers == [list("ABCDEF")] * 3 and sorted(worked) == list(range(6))


@pytest.mark.skipif(sys.platform != "linux", reason="the workers are found through /proc")
def test_two_processes_agree_with_one_after_a_kill(root, tmp_path):
    for method, noise in (("clean", 0), ("noisy", 20)):
        for index in range(3):
            save_frames(root / method / f"c{index}", clip(-0.2 * index, step=0.1, noise=noise))
    expected = compare(root).to_dict()

    def launch():
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        torchrun = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} -m covis"
        arguments = ["compare", root, "--size", str(SIZE), "--json", "--out", tmp_path / "out"]
        return subprocess.Popen([sys.executable, *torchrun.split(), *arguments], stdout=-1, stderr=-1, text=True)

    job = launch()
    while not list((tmp_path / "out").glob("cache/*/[!.]*.npz")):
        assert job.poll() is None, job.communicate()[1]
        time.sleep(0.01)
    os.kill(int(Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()[-1]), signal.SIGKILL)
    assert job.communicate()[0] == "" and job.returncode

    job = launch()
    out, error = job.communicate()
    assert job.returncode == 0, error
    assert "of 10 sequences were already measured" in error
    for found, wanted in zip(json.loads(out)["methods"], expected["methods"], strict=True):
        for key in ("score", "interval", "curve", "unmatched", "motion"):
            assert found[key] == pytest.approx(wanted[key], rel=1e-4)
