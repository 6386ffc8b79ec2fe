"""All the GPU tests and timings, with no network and no data: python benchmarks/gpu.py

gsplat compiles its kernels on first use, which takes a few minutes more. With --device cpu it shows the same timings
for the processor, on smaller inputs.
"""

from costs import seconds  # isort: skip

import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import torch
import tyro
from everything import camera, scene

import covis
from covis.networks.dino import Dino
from covis.quality.ssim import photometric_loss
from covis.splatting.raster.cuda import splatting_device

TESTS = Path(__file__).parents[1] / "tests"


def main(device: str = "cuda") -> None:
    def timed(name: str, call: Callable[[], object], items: int = 1) -> None:
        taken = seconds(lambda: (call(), torch.cuda.synchronize() if device != "cpu" else None))
        print(f"{name}: {1000 * taken / items:.1f} ms", flush=True)

    status = pytest.main([str(TESTS), "-q", "-n", "0", "-m", "gpu"]) if device != "cpu" else 0
    sys.path.insert(0, str(TESTS))
    from synthetic import save_scene, walk

    trainer = splatting_device(device)
    for count, size in ((100_000, (504, 378)), (2_000_000, (1920, 1080)))[: 1 if trainer.type == "cpu" else 2]:
        gaussians = scene(count).map(lambda tensor: tensor.to(trainer).requires_grad_())
        target = torch.rand(3, *size[::-1], device=trainer)

        def draw(gaussians: covis.Gaussians = gaussians, size: tuple[int, int] = size) -> torch.Tensor:
            return covis.render(gaussians, camera(*size)).colour

        timed(f"render on {trainer}, {count:,} Gaussians at {size}", draw)
        timed("with loss and gradients", lambda draw=draw, target=target: photometric_loss(draw(), target).backward())

    Dino.pretrained = lambda: Dino().requires_grad_(False)  # Untrained weights take the same time.
    frames = walk(9 if device == "cpu" else 33, step=0.03)
    timed("score, a pair in a sequence", lambda: covis.score(frames, device=device), len(frames) - 1)
    with TemporaryDirectory() as work:
        small = trainer.type == "cpu"
        posed = save_scene(Path(work, "scene"), size=(160, 120) if small else (504, 378))
        metrics = covis.splat(posed, Path(work, "out"), views=3, steps=100 if small else None, device=device).metrics
        print(f"splat on {trainer}: {metrics.steps} steps in {metrics.seconds:.1f} s, {metrics.psnr:.2f} dB")
    raise SystemExit(status)


if __name__ == "__main__":
    tyro.cli(main)
