"""The splatting figures: python benchmarks/splatting.py DATA [--parts llff bonsai ...]

Each run keeps its folder under --out, and a finished one is not repeated, so the command resumes.
"""

import json
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from typing import Any, Literal, get_args

import tyro

Part = Literal["llff", "published", "bonsai", "paper-ablation", "fast-ablation"]


class Runs:
    def __init__(self, data: Path, out: Path) -> None:
        self.data, self.out = data, out

    def __call__(self, scene: str, views: int, *options: object, show: bool = True) -> dict[str, Any]:
        """One whole `covis splat` command, timed from outside."""
        words = [str(option) for option in options]
        folder = self.out / "-".join([scene, str(views), *(word.lstrip("-") for word in words)])
        record = folder / "benchmark.json"
        if not record.exists():
            command = [sys.executable, "-m", "covis", "splat", self.data / "scenes" / scene, "--out", folder]
            began = time.perf_counter()
            printed = subprocess.check_output([*command, "--views", str(views), "--overwrite", "--json", *words])
            record.write_text(json.dumps({**json.loads(printed), "wall": time.perf_counter() - began}))
        m = json.loads(record.read_text())
        if show:
            lpips = "-" if m["lpips"] is None else f"{m['lpips']:.3f}"
            cells = folder.name, f"{m['psnr']:.2f}", f"{m['ssim']:.3f}", lpips, m["gaussians"], m["steps"]
            print("|", " | ".join(map(str, cells)), f"| {m['seconds']:.0f} | {m['wall']:.0f} |", flush=True)
        return m


def llff(run: Runs) -> None:
    for views, scene in product((3, 6, 9), ("fern", "horns", "room", "fortress")):
        run(scene, views, "--lpips")


def published(run: Runs) -> None:
    for recipe in ("corgs", "comapgs"):
        run("fern", 3, "--recipe", recipe, "--lpips")


def bonsai(run: Runs) -> None:
    """3dgs gets at least the time that fast took: its length is raised until it does."""
    for views in (12, 24):
        budget = run("bonsai", views, "--lpips")["seconds"]
        steps = round(budget * 15, -2)
        while (taken := run("bonsai", views, "--recipe", "3dgs", "--steps", int(steps), "--lpips")["seconds"]) < budget:
            steps = round(steps * 1.15 * budget / taken, -2)


def paper_ablation(run: Runs) -> None:
    for cloud, loss in product((["multi-view", "single-view"], ["single-view"], []), (["proximity"], [])):
        without = ["--without", *cloud, *loss] if cloud + loss else []
        run("fern", 6, "--recipe", "comapgs", "--steps", 600, "--lpips", *without)


def fast_ablation(run: Runs) -> None:
    for part in ("edge-fill", "single-view", "dropout", "fading", "smoothness"):
        run("horns", 3, "--lpips", "--without", part)


def main(
    data: tyro.conf.Positional[Path], parts: tuple[Part, ...] = get_args(Part), out: Path = Path("benchmarks/results")
) -> None:
    print("| Run | PSNR | SSIM | LPIPS | Gaussians | Steps | Seconds to the splat | Seconds in all |")
    for part in parts:
        globals()[part.replace("-", "_")](Runs(data, out))


if __name__ == "__main__":
    tyro.cli(main)
