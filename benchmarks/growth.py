"""How each feature's cost grows from a small input to ten times as much: python benchmarks/growth.py DATA

Cells are processor seconds, through the command and through the function.
"""

from costs import command  # isort: skip

import shutil
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import tyro
from spoiling import row

import covis
from covis.formats.listing import list_images
from covis.formats.mp4 import write_mp4
from covis.geometry.frame import to_bytes

Job = tuple[str, tuple[object, ...], Callable[[], object]]
"""Its name, its command if it has one, and its function."""


def jobs(data: Path, work: Path, times: int) -> Iterator[Job]:
    """The clip is every other frame of the beer video, 360 px wide."""
    photos, clip, methods = work / "photos", work / "clip.mp4", work / "methods"
    photos.mkdir()
    for path in list_images(data / "scenes/horns/images_8")[: 3 * times]:
        shutil.copy(path, photos)
    beer = covis.load_scene(data / "videos/unposed/beer.mp4")
    frames = [to_bytes(frame.image) for frame in beer.read(range(0, 48 * times, 2), 640)]
    write_mp4(clip, frames, *frames[0].shape[1::-1], fps=15)
    for index in range(2 * times):
        (methods / str(index % 2)).mkdir(parents=True, exist_ok=True)
        write_mp4(methods / f"{index % 2}/{index // 2}.mp4", frames[6 * index :][:12], *frames[0].shape[1::-1], fps=15)

    def both(name: str, verb: str, function: Callable, source: Path, **options: object) -> Job:
        words = [
            f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}") for key, value in options.items()
        ]
        fresh = {key: Path(f"{value}-again") for key, value in options.items() if key in ("out", "cache")}
        return name, (verb, source, *words), partial(function, source, **options | fresh)

    posed = work / "posed"
    yield both("cameras of 3 photos", "cameras", covis.recover_cameras, photos, out=posed)
    yield both("cameras of 24 frames", "cameras", covis.recover_cameras, clip, out=work / "placed")
    yield "reading 3 posed photos", (), lambda: covis.load_scene(posed).views()
    yield both("score of 24 frames", "score", covis.score, clip)
    yield both("the same, with a report", "score", covis.score, clip, out=work / "report")
    yield both("the same, ignoring subjects", "score", covis.score, clip, ignore_subjects=True)
    yield both("camera following on 3 photos", "score", covis.score, posed, cameras=posed)
    yield both("compare on 2 clips of 12 frames", "compare", covis.compare, methods, cache=work / "cache")
    video, reward = (
        (torch.from_numpy(np.array(frames)).movedim(-1, 1)[None] / 255).requires_grad_(),
        covis.VideoReward(),
    )
    yield "reward for 24 frames", (), partial(reward, video)
    yield "its loss and gradient", (), lambda: reward.loss(video).backward()


def main(data: tyro.conf.Positional[Path]) -> None:
    covis.score([np.zeros((64, 64, 3), np.uint8)] * 2)  # So that no function pays for the imports.
    cells: dict[str, list[str]] = {}
    for times in (1, 10):
        with TemporaryDirectory() as work:
            for name, words, function in jobs(data, Path(work), times):
                whole, began = f"{command(*words).cpu:.1f}" if words else "", time.process_time()
                function()
                cells.setdefault(name, []).extend([whole, f"{time.process_time() - began:.1f}"])
    row("Small input", "Command", "Function", "Command, ten times as much", "Function, ten times as much")
    for name, figures in cells.items():
        row(name, *figures)


if __name__ == "__main__":
    tyro.cli(main)
