"""The part of consistency.py that descends the losses, for forty Adam steps on the middle one of three frames."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from spoiling import SIZE, paste, row, square
from torch import Tensor

import covis
from covis.geometry.camera import pixel_centres

_TRIPLES = [
    *(
        (f"scenes/{name}", (first, first + 1, first + 2))
        for first in (8, 16)
        for name in ("fern", "horns", "fortress", "room")
    ),
    *(("videos/re10k/0f68374b76390082.mp4", (first, first + 2, first + 4)) for first in (8, 18)),
]


def _descended(start: Tensor, loss: Callable[[Tensor], Tensor], rate: float) -> Tensor:
    value = start.clone().requires_grad_()
    optimiser = torch.optim.Adam([value], rate)
    for _ in range(40):
        optimiser.zero_grad()
        loss(value).backward()
        optimiser.step()
    return value.detach()


def _field(knots: Tensor) -> Tensor:
    return F.interpolate(knots[None], (SIZE, SIZE), mode="bicubic")[0].movedim(0, -1)


def _deformed(image: Tensor, knots: Tensor) -> Tensor:
    grid = (image.new_tensor(pixel_centres(SIZE, SIZE)) + _field(knots)) * 2 / SIZE - 1
    return F.grid_sample(image[None], grid[None], "bicubic", "reflection", align_corners=False)[0]


def _bend(knots: Tensor) -> float:
    """The mean length of what no homography explains. The rest is the picture of another camera."""
    places = pixel_centres(SIZE, SIZE)[::4, ::4].reshape(-1, 1, 2)
    moved = places + _field(knots)[::4, ::4].reshape(-1, 1, 2).numpy()
    return np.linalg.norm(cv2.perspectiveTransform(places, cv2.findHomography(places, moved)[0]) - moved, axis=2).mean()


def _case(frames: list[np.ndarray], foreign: np.ndarray, random: np.random.Generator) -> list[str]:
    """A patch is mended in the pixels, and a deformation in its own 5×5 knots."""
    patched, patch = paste(frames[1], foreign, random)
    before, true, after, spoilt = (torch.from_numpy(image).movedim(-1, 0) / 255 for image in (*frames, patched))
    knots = true.new_tensor(random.normal(0, 2, (2, 5, 5)))
    pair, video = covis.Consistency(), covis.VideoReward()

    def of_pair(image: Tensor) -> Tensor:
        return pair(torch.stack([before, image.clamp(0, 1)])[None]).loss

    def of_video(image: Tensor) -> Tensor:
        return video.loss(torch.stack([before, image.clamp(0, 1), after])[None])

    start, end = ((each.clamp(0, 1) - true).square().mean(0) for each in (spoilt, _descended(spoilt, of_pair, 0.01)))
    cells = [
        f"{10 * (start.mean() / end.mean()).log10():+.1f}",
        f"{1 - (end[patch].mean() / start[patch].mean()).sqrt():.0%}",
    ]
    for loss in (of_pair, of_video):
        left = _descended(knots, partial(lambda loss, knots: loss(_deformed(true, knots)), loss), 0.1)
        cells.append(f"{1 - _field(left).norm(dim=-1).mean() / _field(knots).norm(dim=-1).mean():.0%}")
    return [*cells, f"{1 - _bend(left) / _bend(knots):.0%}"]


def repair(data: Path) -> None:
    random, foreign = np.random.default_rng(0), square(next(covis.load_scene(data / "scenes/bonsai").read()))
    row(
        "scene",
        "patch: change of the PSNR",
        "its RMS error undone",
        "deformation undone: a pair",
        "a video",
        "of its bend",
    )
    for name, indices in _TRIPLES:
        row(
            f"{name}, from frame {indices[0]}",
            *_case(list(map(square, covis.load_scene(data / name).read(indices))), foreign, random),
        )
