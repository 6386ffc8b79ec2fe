"""The DTU and Blender protocols: python benchmarks/objects.py DATA [--tuning]

DTU trains on views 22, 25 and 28, and scores the test views inside the object masks, which training never sees.
Blender trains on eight views, and scores on white. `--tuning` scores other views than the test views.
"""

from dataclasses import replace
from pathlib import Path
from statistics import fmean

import torch
import tyro

import covis
from covis.data.maps import read_mask
from covis.geometry.frame import as_frame, to_bytes
from covis.quality.psnr import psnr
from covis.workflows.evaluation import evaluate

Split = tuple[list[covis.View], list[covis.View]]


def dtu(scene: Path, tuning: bool) -> Split:
    views = {int(Path(view.frame.name).stem): view for view in covis.load_scene(scene).views()}
    scored = [views[number] for number in ((0, 40, 44, 48) if tuning else (8, 13, 23, 24, 26, 33))]
    masked = [replace(v, frame=v.frame.with_maps(read_mask(scene / "object-masks" / v.frame.name))) for v in scored]
    return [views[number] for number in (22, 25, 28)], masked


def blender(scene: Path, tuning: bool) -> Split:
    training, scored = (
        covis.load_scene(scene / part, cameras=scene / f"transforms_{part}.json").views()
        for part in ("train", "val" if tuning else "test")
    )
    return training, scored


def score(gaussians: covis.Gaussians, view: covis.View) -> float:
    if view.frame.alpha is None:
        return evaluate(gaussians, view, {"psnr": psnr})[1]["psnr"]
    drawn = covis.render(gaussians, view.camera, background=torch.ones(3)).colour
    return float(psnr(as_frame("render", to_bytes(drawn)).image, view.frame.image))


def main(data: tyro.conf.Positional[Path], tuning: bool = False, out: Path = Path("benchmarks/results")) -> None:
    for name, protocol in {"dtu65": dtu, "lego": blender}.items():
        training, scored = protocol(data / "scenes" / name, tuning)
        gaussians = covis.splat(training, out / name, overwrite=True).gaussians
        print(f"| {name} | {fmean(score(gaussians, view) for view in scored):.2f} dB |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
