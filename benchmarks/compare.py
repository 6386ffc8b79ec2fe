"""The figures of `covis compare`: python benchmarks/compare.py DATA [--parts sed overhead length]"""

import os
import subprocess
import sys
import time
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import av
import numpy as np
import tyro
from spoiling import SIZE, deform, row, square

import covis
from covis.consistency.pairing import Pairing
from covis.data.loading import find_scenes
from covis.evaluation.sed import Epipolar, median_distances

_FRAMES = 7


def sed(data: Path) -> None:
    clips = find_scenes([data / "videos" / "re10k", *(data / "scenes" / name for name in ("fern", "horns", "bonsai"))])
    images = [[square(frame) for frame in islice(clip.read(), _FRAMES)] for clip in clips]
    cameras = [[camera.square() for camera in clip.cameras[:_FRAMES]] for clip in clips]
    random = np.random.default_rng(0)
    cases = {
        "true cameras": (images, cameras),
        "another sequence's cameras": (images, cameras[1:] + cameras[:1]),
        "each frame deformed": ([[deform(image, random) for image in clip] for clip in images], cameras),
    }
    for name, sequences in cases.items():
        medians = []
        for pictures, path in zip(*sequences, strict=True):
            frames = (covis.as_frame("", picture) for picture in pictures)
            medians += median_distances(map(covis.View, frames, path), Pairing())
        found = Epipolar.of(medians)
        row(name, f"SED {found.sed:.2f} px", f"TSED {found.tsed:.3f}", f"{found.unmatched} of {found.pairs} unmatched")


def _run(*arguments: object, out: bool) -> tuple[float, float, float]:
    """Seconds, CPU seconds and peak MiB of a whole command with nothing cached."""
    with TemporaryDirectory() as folder:
        where = ["--out", folder] if out else ["--cache", folder] if arguments[0] == "compare" else []
        started = time.perf_counter()
        command = [sys.executable, "-m", "covis", *map(str, arguments), *where]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, command
        return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def _report(name: str, seconds: float, cpu: float, memory: float) -> None:
    row(name, f"{seconds:.1f} s", f"{cpu:.1f} CPU s", f"{memory:.0f} MiB")


def overhead(data: Path) -> None:
    for out in (False, True):
        for command in ("score", "compare"):
            _report(command + " --out" * out, *_run(command, data / "generated" / "rooms", out=out))


def length(data: Path, size: int) -> None:
    """A real clip, played back and forth."""
    images = [square(frame) for frame in find_scenes(data / "videos" / "re10k")[0].read()][::3]
    for count in (200, 2000):
        with TemporaryDirectory() as root:
            Path(root, "method").mkdir()
            with av.open(f"{root}/method/clip.mp4", "w") as video:
                stream = video.add_stream("mpeg4", 25, width=SIZE, height=SIZE, bit_rate=4_000_000)
                for image in islice(cycle(images + images[-2:0:-1]), count):
                    video.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
                video.mux(stream.encode())
            for command in ("score", "compare"):
                _report(f"{command}, {count} frames", *_run(command, root, "--size", size, "--gap", 1, out=True))


def main(
    data: tyro.conf.Positional[Path],
    parts: tuple[Literal["sed", "overhead", "length"], ...] = ("sed", "overhead", "length"),
    length_size: int = 96,
) -> None:
    for part in parts:
        {"sed": sed, "overhead": overhead, "length": lambda data: length(data, length_size)}[part](data)


if __name__ == "__main__":
    tyro.cli(main)
