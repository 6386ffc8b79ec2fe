"""The MEt3R figures: python benchmarks/met3r.py DATA [--parts speed bfloat16 ablation]

Speed and bfloat16 use full-size checkpoints with the tests' synthetic weights, which take 2.75 GB under --out.
"""

from costs import command  # isort: skip

import json
import subprocess
import sys
from pathlib import Path
from statistics import fmean
from typing import Literal, get_args

import tyro
from spoiling import blur, square

import covis
from covis.data.loading import find_scenes
from covis.formats.images import write_image

TESTS = Path(__file__).parents[1] / "tests"
Part = Literal["speed", "bfloat16", "ablation"]
_MAKE = """import sys, pathlib, rule_weights as r
out = pathlib.Path(sys.argv[1])
r.save_featup(r.save_hub_folder(out, r.overlapping(r.full_size_tensors())) / "featup.ckpt")"""


def run_met3r(data: Path, out: Path, frames: int, *options: str) -> tuple[float, float, float]:
    """Seconds, peak GiB and score of one command on the first frames of a video."""
    if not (out / "featup.ckpt").exists():
        subprocess.run([sys.executable, "-c", _MAKE, out.resolve()], cwd=TESTS, check=True)
    folder = out / f"frames-{frames}"
    for index, frame in zip(range(frames), find_scenes(data / "videos" / "re10k")[0].read(), strict=False):
        write_image(folder / f"{index}.png", square(frame))
    weights = "--stereo-weights", out, "--featup-weights", out / "featup.ckpt"
    cost = command("score", folder, "--preset", "met3r", "--json", "--device", "cpu", *options, *weights)
    return cost.wall, cost.gib, json.loads(cost.printed)["sequences"][0]["score"]


def speed(data: Path, out: Path) -> None:
    seconds, memory, _ = run_met3r(data, out, 25)
    print(f"24 pairs, whole command with loading: {seconds / 24:.2f} s a pair; peak {memory:.2f} GiB")


def bfloat16(data: Path, out: Path) -> None:
    for options in ((), ("--bfloat16",)):
        seconds, _, score = run_met3r(data, out, 2, *options)
        print(*options, f"score {score:.5f} in {seconds:.1f} s")


def ablation(data: Path, out: Path) -> None:
    def footage(folder: str) -> list[list]:
        return [[square(frame) for frame in clip.read()][:11] for clip in find_scenes(data / folder)[:2]]

    def mean(clips: list[list], **options: str) -> str:
        return f"{fmean(covis.score(clip, gap=1, **options).sequences[0].matched_score for clip in clips):.4f}"

    real, rooms = (
        footage("videos/re10k"),
        {m: footage(f"generated/rooms/{m}") for m in ("photonvs", "lookout", "geogpt")},
    )
    blurred = {
        f"{name}, blurred": [[blur(frame) for frame in clip] for clip in clips]
        for name, clips in (("real", real), ("photonvs", rooms["photonvs"]))
    }
    settings = {
        "default": {},
        "DINO": {"features": "dino16"},
        "DINOv2": {"features": "dinov2"},
        "PSNR": {"distance": "psnr"},
        "SSIM": {"distance": "ssim"},
    }
    print("| Footage |", " | ".join(settings), "|")
    for name, clips in {"real": real, **rooms, **blurred}.items():
        print("|", name, "|", " | ".join(mean(clips, **options) for options in settings.values()), "|", flush=True)


def main(
    data: tyro.conf.Positional[Path],
    parts: tuple[Part, ...] = get_args(Part),
    out: Path = Path("benchmarks/results/met3r"),
) -> None:
    for part in parts:
        globals()[part](data, out)


if __name__ == "__main__":
    tyro.cli(main)
