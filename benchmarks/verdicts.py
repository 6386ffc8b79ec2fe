"""The run report's verdict, which sees only training views, beside test views: python benchmarks/verdicts.py DATA OUT

Runs that OUT already holds are kept.
"""

import os

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import json
from pathlib import Path

import tyro

import covis

VIEWS = {
    "fern": (3, 9),
    "horns": (2, 3),
    "fortress": (3,),
    "room": (3,),
    "fountain": (3, 6),
    "dtu24": (3, 9),
    "dtu65": (3, 6),
    "beer": (4, 12),
    "fox": (3, 8),
    "bonsai": (6, 12),
}


def main(
    data: tyro.conf.Positional[Path], out: tyro.conf.Positional[Path], size: int = 800, steps: int | None = None
) -> None:
    for scene, views in ((scene, views) for scene, counts in VIEWS.items() for views in counts):
        run = out / f"{scene}-{views}"
        try:
            if not (run / "metrics.json").exists():
                covis.splat(data / "scenes" / scene, run, views=views, size=size, steps=steps)
        except covis.CovisError as error:
            print(f"{run.name}: refused: {error}", flush=True)
        else:
            m = json.loads((run / "metrics.json").read_text())
            print(
                f"{run.name}: {m['psnr']:.1f} dB, SSIM {m['ssim']:.2f}, {m['verdict']}: {m['verdict_reason']}",
                flush=True,
            )


if __name__ == "__main__":
    tyro.cli(main)
