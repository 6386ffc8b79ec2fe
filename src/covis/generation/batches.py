"""Training batches, each a function of its number alone: that is what lets a run resume exactly."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from jaxtyping import Float, UInt8
from torch import Tensor
from torch.utils.data import Dataset

from covis.generation.architecture import Architecture
from covis.generation.framing import square_camera, square_pixels
from covis.generation.rays import ray_maps
from covis.geometry.camera import Camera
from covis.geometry.view import View
from covis.runtime.errors import CovisError

VIEWS = 5
_WIDEST = np.radians(100)
_LEAST_BASELINE = 1e-3
_CONTEXT_DROP = 0.1
_TRIES = 1000
_CACHE_BYTES = 256 * 2**20
Square = tuple[UInt8[Tensor, "3 size size"], Camera]


@dataclass(frozen=True)
class TrainingScene:
    """One scene's frames, in order."""

    length: int
    camera: Callable[[int], Camera]
    view: Callable[[int], View]
    gap: tuple[int, int]
    """The least and the most frames from one end of a window to the other."""


@dataclass(frozen=True)
class Batch:
    pixels: UInt8[Tensor, "batch views 3 size size"]
    rays: Float[Tensor, "batch views 6 side side"]
    contexts: int
    """How many of the first views are given. The rest are targets."""
    seed: int
    """For the noise."""


def draw_window(scene: TrainingScene, random: np.random.Generator) -> tuple[list[int], float] | None:
    """Two ends, three frames from one to the other, and the distance between the ends. None if the scene is unfit."""
    least, most = scene.gap
    if scene.length <= least:
        return None
    gap = int(random.integers(least, min(most, scene.length - 1), endpoint=True))
    left = int(random.integers(scene.length - gap))
    ends = scene.camera(left), scene.camera(left + gap)
    baseline = float(np.linalg.norm(ends[0].position - ends[1].position))
    if baseline < _LEAST_BASELINE or any(max(c.width / c.fx, c.height / c.fy) > 2 * np.tan(_WIDEST / 2) for c in ends):
        return None
    return [left, left + gap, *(left + random.choice(gap + 1, VIEWS - 2, replace=False)).tolist()], baseline


@dataclass(frozen=True)
class Batches(Dataset[Batch | CovisError]):
    scenes: Sequence[Callable[[], TrainingScene]]
    architecture: Architecture
    batch: int
    seed: int
    _cache: dict[tuple[int, int], Square] = field(default_factory=dict)

    def __getitem__(self, number: int) -> Batch | CovisError:
        """An error is returned, because a loader's worker would bury it in a traceback."""
        try:
            return self.draw(number)
        except CovisError as error:
            return error

    def draw(self, number: int) -> Batch:
        random = np.random.default_rng([self.seed, number])
        contexts, end = int(random.integers(1, 3)), int(random.integers(2))
        order = [0, 1, 2, 3, 4] if contexts == 2 else [end, 2, 3, 4, 1 - end]
        relative, dropped = random.random() < 0.5, contexts * (random.random() < _CONTEXT_DROP)
        side = self.architecture.size // self.architecture.stride
        pixels, rays = [], []
        for _ in range(self.batch):
            scene, frames, baseline = self._window(random)
            images, cameras = zip(*(self._square(scene, frames[place]) for place in order), strict=True)
            pixels.append(torch.stack(images[dropped:]))
            rays.append(ray_maps(cameras[dropped:], side, side, cameras[end] if relative else None, 1 / baseline))
        return Batch(torch.stack(pixels), torch.stack(rays), contexts - dropped, int(random.integers(2**63)))

    def _square(self, scene: int, frame: int) -> Square:
        """A small data set is decoded only once."""
        if found := self._cache.get((scene, frame)):
            return found
        size, view = self.architecture.size, self.scenes[scene]().view(frame)
        square = square_pixels(view.frame, size), square_camera(view.camera, size)
        if len(self._cache) * 3 * size**2 < _CACHE_BYTES:
            self._cache[scene, frame] = square
        return square

    def _window(self, random: np.random.Generator) -> tuple[int, list[int], float]:
        for _ in range(_TRIES):
            scene = int(random.integers(len(self.scenes)))
            if window := draw_window(opened := self.scenes[scene](), random):
                return scene, *window
        raise CovisError(
            f"no scene is fit to train on: one needs more than {opened.gap[0]} frames (see --gap), a camera that "
            "moves, and a field of view of at most 100°"
        )
