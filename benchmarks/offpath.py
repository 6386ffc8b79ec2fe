"""A splat away from its photos and its size: python benchmarks/offpath.py RUN... [--pictures DIR]"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
import tyro

import covis
from covis.formats.images import write_image
from covis.geometry.capture import Capture
from covis.geometry.frame import to_bytes
from covis.geometry.gaussians import SH_DC
from covis.quality.psnr import psnr
from covis.splatting.init.sight_lines import SUBJECT
from covis.workflows.saved import open_scene


def lookouts(capture: Capture) -> list[covis.Camera]:
    """35° past each end of the arc, level and 20° above; and 20° above its middle."""
    sideways = capture.positions @ capture.level_axes[0]
    ends = (int(sideways.argmin()), -35), (int(sideways.argmax()), 35)
    return [
        *(capture.orbiting(*end, rise) for end in ends for rise in (0, 20)),
        capture.orbiting(capture.middle, 0, 20),
    ]


def hidden(gaussians: covis.Gaussians, capture: Capture, camera: covis.Camera) -> float:
    """The share of the subject's light that the rest of the splat takes."""
    centre = torch.tensor(np.median(capture.targets, axis=0))
    subject = (gaussians.means - centre).norm(dim=1) < SUBJECT * capture.distance
    white = replace(gaussians, sh_dc=(subject[:, None].float().expand(-1, 3) - 0.5) / SH_DC)
    alone = covis.render(white, camera, sh_degree=0, opacity_gains=subject).colour[0]
    return float(1 - covis.render(white, camera, sh_degree=0).colour[0].sum() / alone.sum())


def against_thrice(gaussians: covis.Gaussians, camera: covis.Camera) -> float:
    large = covis.render(gaussians, camera.resized(3 * camera.width, 3 * camera.height)).colour.clamp(0, 1)
    return float(psnr(F.avg_pool2d(large, 3), covis.render(gaussians, camera).colour.clamp(0, 1)))


def main(runs: tyro.conf.Positional[list[Path]], pictures: Path | None = None) -> None:
    print("| Run | Subject hidden, at worst | Drawn at 3× and reduced, against 1× |")
    for run in runs:
        saved = open_scene(run)
        gaussians, capture = saved.gaussians, saved.capture
        worst = max(hidden(gaussians, capture, camera) for camera in lookouts(capture))
        print(f"| {run.name} | {worst:.0%} | {against_thrice(gaussians, capture.cameras[capture.middle]):.1f} dB |")
        if pictures:
            drawn = [to_bytes(covis.render(gaussians, camera).colour) for camera in lookouts(capture)]
            write_image(pictures / f"{run.name}.png", np.hstack(drawn))


if __name__ == "__main__":
    tyro.cli(main)
