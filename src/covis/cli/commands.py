"""What each command prints. Each takes its options as keywords, and passes them to the public function."""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from typing import Any, TextIO

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

import covis
from covis.cli.terminal import terminal
from covis.runtime.errors import CovisError
from covis.runtime.files import to_json

_PRINTED_INPUTS = 20  # A longer table by input is only in the report.


def _run[Result](function: Callable[..., Result], options: dict[str, Any]) -> Result:
    with terminal():
        return function(**options)


def demo(**options: Any) -> None:
    result, out = _run(covis.demo, options), options["out"]
    print(f"Real pair:     {result.real.counted_score:.4f} (lower is more consistent)")
    print(f"Tampered pair: {result.tampered.counted_score:.4f}")
    print(f"Splat:         {len(result.splat.gaussians):,} Gaussians in {out / 'scene.ply'}")
    print(f"Look at {out / 'error-map.png'} and {out / 'new-view.png'}")


def score(json: bool, **options: Any) -> None:
    from covis.report.tables import figure

    result = _run(covis.score, options)
    if json:
        return print(to_json(result.to_dict()), end="")
    titles = "score", "matched", "pairs", "unmatched", "static", "motion", "parallax", "travel"
    columns = (Column(title, justify="right", no_wrap=True) for title in titles)
    table = Table(Column("sequence", overflow="fold"), *columns, box=None, pad_edge=False)
    for s in result.sequences:
        counts = map(str, (len(s.pairs), s.unmatched, s.static))
        pixels = figure(s.motion, 1), figure(s.parallax, 1), figure(s.travel, 0)
        table.add_row(s.name, figure(s.score), figure(s.matched_score), *counts, *pixels)
    console, h = Console(markup=False, highlight=False, emoji=False, width=10_000), result.header
    console.print(table)
    better = "Higher" if h.higher_is_better else "Lower"
    console.print(f"Preset {h.preset}, version {h.preset_version}, size {h.size}. {better} is more consistent.")
    for s in result.sequences:
        if s.outliers:
            console.print(f"Outliers in {s.name}: {', '.join(s.outliers)}")
        if c := s.camera:
            sums = f"RotErr {c.rot_err:.2f}, TransErr {c.trans_err:.2f}, CamMC {c.cam_mc:.2f}"
            console.print(f"Cameras of {s.name}: mean rotation error {c.rotation_degrees:.2f} degrees, {sums}")
        for r in s.revisits:
            change = f"{'unmatched' if r.score is None else figure(r.score)}, colour drift {r.colour_drift:.1f}"
            console.print(f"Revisit in {s.name}, frames {s.frames[r.first]} and {s.frames[r.second]}: {change}")
    if options["out"]:
        print(f"Report: {options['out'] / 'report.html'}")


def compare(json: bool, **options: Any) -> None:
    from covis.evaluation.distributed import is_leader
    from covis.report.ranking_table import input_table, ranking_table

    with terminal() if is_leader() else nullcontext():
        result = covis.compare(**options)
    if result is None:
        return None
    if json:
        return print(to_json(result.to_dict()), end="")
    for shown in [ranking_table(result)] + [input_table(result)] * (1 < len(result.sequences) <= _PRINTED_INPUTS):
        name, *titles = map(Text, shown.titles)
        table = Table(Column(name), *(Column(title, justify="right") for title in titles), box=None, pad_edge=False)
        for row in shown.rows:
            table.add_row(*(Text(cell.text, "bold" if cell.best else "") for cell in row))
        Console(width=10_000).print(table)  # Rich would cut figures short to fit a narrow terminal.
        print(shown.caption, end="\n\n")
    if options["out"]:
        print(f"Report: {options['out'] / 'report.html'}")


def splat(json: bool, view: bool, **options: Any) -> None:
    if not view:
        return _print_splat(_run(covis.splat, options).metrics, json, options["out"])
    from covis.viewer.server import serve

    with serve(options["port"]) as viewer:
        _print_splat(_run(covis.splat, options | {"view": viewer}).metrics, json, options["out"])
        _keep_serving(viewer.address, sys.stderr if json else sys.stdout)


def _print_splat(m: "covis.SplatMetrics", json: bool, out: Path) -> None:
    from covis.report.review import verdict_line

    if json:
        return print(to_json(m.to_dict()), end="", flush=True)
    print(f"{out / 'scene.ply'}: {m.gaussians:,} Gaussians, {m.steps} steps, {m.seconds:.0f} s")
    if m.test_views:
        third = "" if m.lpips is None else f", LPIPS {m.lpips:.3f}"
        print(f"{len(m.test_views)} test views: PSNR {m.psnr:.2f} dB, SSIM {m.ssim:.3f}{third}")
    print(verdict_line(m.verdict, m.verdict_reason))
    print(f"What to photograph next: {out / 'report.html'}")


def cameras(json: bool, **options: Any) -> None:
    result = _run(covis.recover_cameras, options)
    if json:
        return print(to_json(result.to_dict()), end="")
    placed, points = len(result.views), len(result.points.positions)
    total = placed + len(result.unplaced)
    print(f"{options['out']}: {placed} of {total} placed, {points:,} points, {result.seconds:.0f} s")


def view(**options: Any) -> None:
    with ExitStack() as serving:
        with terminal():
            address = serving.enter_context(covis.view(**options))
        _keep_serving(address, sys.stdout)


def _keep_serving(address: str, stream: TextIO) -> None:
    with suppress(KeyboardInterrupt):
        print(f"Open {address} in a browser. Ctrl+C stops the viewer.", file=stream, flush=True)
        while True:
            time.sleep(3600)


def render(**options: Any) -> None:
    result = _run(covis.render_path, options)
    print(f"{result.out}: {len(result.cameras)} frames, path: {result.path}")


def export(**options: Any) -> None:
    result = _run(covis.export, options)
    print(f"{result.out}: {result.gaussians:,} Gaussians, {result.bytes / 1e6:.2f} MB")


def generate(json: bool, **options: Any) -> None:
    from covis.workflows.generate import FORMAT

    scenes = _run(covis.generate, options).scenes
    if json:
        records = [{"folder": str(scene.folder), **scene.record} for scene in scenes]
        return print(to_json({"format": FORMAT, "scenes": records}), end="")
    for scene in scenes:
        count = sum(len(call["targets"]) for call in scene.record["calls"])
        print(f"{scene.folder}: the input and {count} generated views, {scene.record['seconds']:.0f} s")


def train_generator(json: bool, **options: Any) -> None:
    result = _run(covis.train_generator, options)
    if result.is_main_process:
        done, loss = len(result.losses), result.loss
        summary = {"format": 1, "weights": str(result.weights), "steps": done, "loss": loss}
        print(to_json(summary).rstrip() if json else f"{result.weights}: {done} steps, loss {loss:.4f}")


def verify(**options: Any) -> None:
    from covis.workflows.verify import verify

    checks = _run(verify, options)
    for check in checks:
        print("pass:" if check.passed else "fail:", check.finding)
    if not all(check.passed for check in checks):
        raise CovisError(f"{options['what']} failed a check")
