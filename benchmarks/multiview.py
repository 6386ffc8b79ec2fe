"""The depth that stereo finds from two or three posed photos: python benchmarks/multiview.py DATA

The first photo's depth is compared with a reference. For Middlebury that is the measured truth. Elsewhere it is the
same stereo's depth from three held-out photos nearby, where two of them confirm it.
"""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tyro
from middlebury import calibrated_pair, read_pfm

import covis
from covis.stereo.builtin import BuiltinStereo
from covis.stereo.interface import posed_depths

CASES = {"fountain": (5, 0, 10), "dtu24": (25, 22, 28), "dtu65": (4, 8, 12), "bonsai": (200, 194, 206)}
RIGHT, WRONG = 0.02, 0.05
Case = tuple[str, list[covis.View], np.ndarray]


def middlebury(data: Path) -> Iterator[Case]:
    for folder in sorted((data / "stereo").iterdir()):
        frames, (left, right), _ = calibrated_pair(folder)
        truth = left.fx * right.position[0] / (read_pfm(folder / "disp0GT.pfm") + right.cx - left.cx)
        yield folder.name, list(map(covis.View, frames, (left, right))), np.where(truth > 0, truth, np.nan)


def held_out(data: Path) -> Iterator[Case]:
    for name, chosen in CASES.items():
        scene = covis.load_scene(data / "scenes" / name).posed()
        cameras, first = scene.cameras, scene.cameras[chosen[0]]
        facing = [
            i for i, other in enumerate(cameras) if i not in chosen and other.rotation[2] @ first.rotation[2] > 0.8
        ]
        near = sorted(facing, key=lambda i: np.linalg.norm(cameras[i].position - first.position))[:3]
        found = posed_depths(BuiltinStereo(), scene.views([chosen[0], *near], 800))[0]
        reference = np.where(np.sum(list(found.seen_by.values()), axis=0) >= 2, found.depth, np.nan)
        yield f"{name} {', '.join(map(str, chosen))}", scene.views(chosen, 800), reference


def main(data: tyro.conf.Positional[Path]) -> None:
    print(f"| Photos | Angle to the nearest | Within {RIGHT:.0%} | Over {WRONG:.0%} off | CPU seconds |")
    for name, views, reference in [*middlebury(data), *held_out(data)]:
        began = time.process_time()
        errors = np.abs(posed_depths(BuiltinStereo(), views)[0].depth / reference - 1)[np.isfinite(reference)]
        seconds = time.process_time() - began
        cosine = max(view.camera.rotation[2] @ views[0].camera.rotation[2] for view in views[1:])
        angle, right, wrong = np.degrees(np.arccos(cosine)), (errors < RIGHT).mean(), (errors > WRONG).mean()
        print(f"| {name} | {angle:.0f}° | {right:.1%} | {wrong:.1%} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
