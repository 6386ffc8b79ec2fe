"""MV-LDM without its released weights. docs/generating.md has the commands in order.

python benchmarks/generation.py rooms DIR        procedural scenes to train on
python benchmarks/generation.py follow WEIGHTS   whether a model trained on them follows the camera
python benchmarks/generation.py full-size FILE   the time and memory of the real architecture, on synthetic weights
"""

import os

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import json
import resource
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
import tyro
from scipy.spatial.transform import Rotation

import covis
from covis.formats.cameras.colmap import write_colmap
from covis.formats.images import write_image
from covis.generation.architecture import ARCHITECTURES
from covis.generation.diffusion import denoise
from covis.generation.model import MvLdm
from covis.generation.rays import ray_maps
from covis.generation.trajectories import named_path
from covis.geometry.camera import Camera, pixel_centres

GOLDEN = Path(__file__).parents[1] / "tests" / "golden"
SIZE, FRAMES = 64, 8
TRAINING, HELD_OUT = 0, 1


@dataclass(frozen=True)
class Room:
    """A box with mottled walls and a ball in it, and a camera that moves one unit while it turns."""

    walls: np.ndarray
    waves: np.ndarray
    phases: np.ndarray
    paints: np.ndarray
    ball: np.ndarray
    ball_colour: np.ndarray
    move: np.ndarray
    turn: np.ndarray

    @staticmethod
    def random(split: int, number: int) -> "Room":
        random = np.random.default_rng([split, number])
        waves, move = random.normal(size=(20, 3)) * [1, 1, 0.5], random.normal(size=3) * [1, 0.4, 0.7]
        frequencies = np.concatenate([np.linspace(0.7, 2.2, 8), np.linspace(4.5, 6, 12)])
        return Room(
            walls=random.uniform([3, 2.5, 3.5], [4.5, 3.5, 4.5]),
            waves=waves / np.linalg.norm(waves, axis=1, keepdims=True) * frequencies[:, None],
            phases=random.uniform(0, 2 * np.pi, 20),
            paints=np.vstack([0.09 * random.normal(size=(8, 3)), np.full((12, 3), 0.045)]),
            ball=random.uniform([-0.8, -0.6, 2.4], [0.8, 0.6, 3]),
            ball_colour=random.uniform(0, 1, 3),
            move=move / np.linalg.norm(move),
            turn=np.radians(random.uniform(-1, 1, 3) * [8, 18, 0]),
        )

    def camera(self, moved: float, turned: float) -> Camera:
        """That share of the way along its path. A negative share is as far in the opposite direction."""
        focal = SIZE / (2 * np.tan(np.radians(30)))
        lens = Camera(SIZE, SIZE, focal, focal, SIZE / 2, SIZE / 2)
        return lens.placed(Rotation.from_rotvec(turned * self.turn).as_matrix(), moved * self.move)

    def photograph(self, camera: Camera) -> np.ndarray:
        origin = camera.position
        rays = camera.unproject(pixel_centres(SIZE, SIZE), np.ones((SIZE, SIZE))) - origin
        rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
        reach = ((np.copysign(self.walls, rays) - origin) / rays).min(-1, keepdims=True)
        angles = (origin + reach * rays) @ self.waves.T + self.phases
        image = 0.5 + np.sin(angles.astype(np.float32)) @ self.paints
        miss = np.linalg.norm(np.cross(rays, self.ball - origin), axis=-1, keepdims=True)
        cover = np.clip((0.4 - miss) / 0.06, 0, 1)
        return ((image + cover * (self.ball_colour - image)).clip(0, 1) * 255).round().astype(np.uint8)


def rooms(out: tyro.conf.Positional[Path], count: int = 1500, held_out: bool = False) -> None:
    """Write posed scenes of eight frames."""
    out.mkdir(parents=True)
    for number in range(count):
        room, folder = Room.random(HELD_OUT if held_out else TRAINING, number), out / f"{number:04d}"
        cameras = {f"{frame}.png": room.camera(at, at) for frame, at in enumerate(np.linspace(0, 1, FRAMES))}
        for name, camera in cameras.items():
            write_image(folder / "images" / name, room.photograph(camera))
        write_colmap(folder / "sparse" / "0", cameras)


def follow(weights: tyro.conf.Positional[Path], count: int = 30, guidance: float = 3.0, steps: int = 70) -> None:
    """On held-out rooms: how often a generated view is closer to the truth than to the view from a wrong camera.

    The wrong cameras are as far from the input as the true one, so copying the input wins half of the time.
    """
    wrongs = {"opposite move and turn": (-1, -1), "opposite turn only": (1, -1), "opposite move only": (-1, 1)}
    shares = np.linspace(0, 1, FRAMES)
    errors = []
    for number in range(count):
        room = Room.random(HELD_OUT, number)
        cameras = [room.camera(at, at) for at in shares]
        given = room.photograph(cameras[0])
        with TemporaryDirectory() as out:
            result = covis.generate(given, out, cameras=cameras, weights=weights, guidance=guidance, steps=steps)
            views = result.scenes[0].views()
        for at, view in zip(shares[1:], views[1:], strict=True):
            rivals = [room.photograph(room.camera(at * a, at * b)) / 255 for a, b in [(1, 1), *wrongs.values()]]
            errors.append(
                [[np.mean((ours - rival) ** 2) for rival in rivals] for ours in (view.frame.array(), given / 255)]
            )
    print(f"{len(errors)} views of {count} held-out rooms")
    for name, table in zip(("generated", "input copied"), np.moveaxis(errors, 1, 0), strict=True):
        wins = ", ".join(f"{wrong} {np.mean(table[:, 0] < table[:, i]):.1%}" for i, wrong in enumerate(wrongs, 1))
        print(f"{name}: {np.mean(-10 * np.log10(table[:, 0])):.1f} dB; closer to the truth than to the {wins}")


def full_size(checkpoint: tyro.conf.Positional[Path]) -> None:
    """The first run writes a 4.6 GB checkpoint in the released layout. Later runs load it, and take one step."""
    if not checkpoint.exists():
        random, tensors = torch.Generator().manual_seed(0), {}
        for prefix, name in (("denoiser.", "mvldm"), ("autoencoder.", "vae")):
            for key, shape in json.loads((GOLDEN / f"manifest-{name}.json").read_text()).items():
                values = torch.empty(shape).uniform_(-1, 1, generator=random)
                tensors[prefix + key] = values.mul_(values[0].numel() ** -0.5)
        torch.save({"state_dict": tensors, "global_step": 0}, checkpoint)
        print(f"wrote {checkpoint}: run this again to measure")
        return

    def timed(name: str, work: Callable[[], Any]) -> Any:
        began = time.perf_counter()
        result = work()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"{name}: {time.perf_counter() - began:.1f} s, peak memory so far {peak:.2f} GiB", flush=True)
        return result

    MvLdm(ARCHITECTURES["small"])  # So that importing diffusers is not counted as loading.
    model = timed("load", lambda: MvLdm.pretrained(checkpoint))
    print(f"{sum(parameter.numel() for parameter in model.parameters()):,} parameters held")
    with torch.inference_mode():
        contexts = timed("encode 2 images", lambda: model.autoencoder.encode(torch.rand(2, 3, 256, 256), None))
        rays = ray_maps(named_path("orbit", 4, None, 60), 32, 32)
        steps = denoise(model.denoiser, contexts[None], torch.randn(1, 3, 4, 32, 32), rays[None], 70, 3)
        latents = timed("one guided step, of 2 contexts and 3 targets", lambda: next(steps))
        assert timed("decode 1 image", lambda: model.autoencoder.decode(latents[0, :1])).isfinite().all()


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"rooms": rooms, "follow": follow, "full-size": full_size})
