"""The captures that camera recovery is measured on."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress, count, pairwise
from pathlib import Path
from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from covis import load_scene
from covis.data.splits import benchmark_split

SCENES = "beer bonsai dtu24 dtu65 fern fortress fountain fox horns lego room turntable".split()  # noqa: SIM905
POOL = 14  # Photos of a scene that its subsets are drawn from.
STEP = 40  # Degrees. Each photo of a subset looks within this of another, where the scene has such a photo.


@dataclass(frozen=True)
class Case:
    name: str
    inputs: list[Path]
    truth: list[dict[str, np.ndarray]]
    """World-to-camera rotations by frame name, for each group that shares a world. Empty if they are not known."""


def _posed(data: Path, scene: str) -> list[tuple[Path, np.ndarray]]:
    frames = load_scene(data / "scenes" / scene, protocol=True).posed().frames
    return [(frame.source, frame.camera.rotation) for frame in frames]


def unflipped(rotations: list[np.ndarray]) -> np.ndarray:
    """For the frames of a video: whether an even number of half-turn jumps comes before each.

    The beer can looks the same from opposite sides, and its published cameras fold one half of the orbit onto the
    other: three times they jump by about 170° in a third of a second. Only cameras on one side of the fold agree.
    """
    jumps = [np.sum(first * second) < 1 for first, second in pairwise(rotations)]
    return np.cumsum([0, *jumps]) % 2 == 0


def _case(name: str, photos: list[tuple[Path, np.ndarray]]) -> Case:
    return Case(name, [path for path, _ in photos], [{path.name: rotation for path, rotation in photos}])


def _chain(photos: list[tuple[Path, np.ndarray]], size: int, seed: str) -> list[tuple[Path, np.ndarray]]:
    random = np.random.default_rng(zlib.crc32(seed.encode()))
    forward = np.array([rotation[2] for _, rotation in photos])
    chosen = [int(random.integers(len(photos)))]
    while len(chosen) < min(size, len(photos)):
        gaps = np.degrees(np.arccos((forward @ forward[chosen].T).max(1).clip(-1, 1)))
        gaps[chosen] = np.inf
        chosen.append(int(random.choice(np.flatnonzero(gaps <= max(STEP, gaps.min())))))
    return [photos[index] for index in sorted(chosen)]


def subsets(data: Path, half: Literal["tuning", "reported"]) -> Iterator[Case]:
    """Five seeded subsets of each posed scene. No two of either half are the same."""
    for number, scene in enumerate(SCENES):
        photos = _posed(data, scene)
        if scene == "beer":
            photos = list(compress(photos, unflipped([rotation for _, rotation in photos])))
        pool, taken = _chain(photos, POOL, scene), []
        for odd, own in enumerate(("reported", "tuning")):
            for draw, size in enumerate((2, 3, 3, 5, 12 if (number + odd) % 2 else 8)):
                draws = (_chain(pool, size - (again > 9), f"{scene} {own} {draw}" + "+" * again) for again in count())
                case = next(c for drawn in draws if (c := _case(f"{scene}/{own}-{draw}", drawn)).inputs not in taken)
                taken.append(case.inputs)
                if own == half:
                    yield case


def named(data: Path) -> Iterator[Case]:
    """Hard cases with known cameras."""
    for scene, numbers in (("dtu24", (22, 25, 28)), ("fountain", (0, 5, 10)), ("turntable", range(18))):
        photos = _posed(data, scene)
        yield _case(f"{scene}-{len(numbers)}", [photos[number] for number in numbers])
    bonsai, fern = _posed(data, "bonsai"), _posed(data, "fern")
    yield _case("bonsai-12", [bonsai[index] for index in benchmark_split(len(bonsai), 12)[0]])
    phone = sorted((data / "scenes" / "phone").iterdir())
    yield _case("phone", [(path, fern[index][1]) for path, index in zip(phone, (1, 10, 19), strict=True)])


def _beer(data: Path) -> list[dict[str, np.ndarray]]:
    """Every tenth frame has a camera, and those between are interpolated, but not across the fold."""
    rotations = [rotation for _, rotation in _posed(data, "beer")]
    sides, groups = unflipped(rotations), [{}, {}]
    for number, pair in enumerate(pairwise(rotations)):
        if sides[number] == sides[number + 1]:
            between = Slerp([0, 10], Rotation.from_matrix(pair))(range(10)).as_matrix()
            groups[int(sides[number])] |= {f"frame-{10 * number + k:06d}.png": r for k, r in enumerate(between)}
    return groups


def captures(data: Path) -> Iterator[Case]:
    """Every capture and video."""
    for folder in [*sorted((data / "captures").iterdir()), data / "awkward" / "panorama"]:
        yield Case(folder.name, sorted(folder.iterdir()), [])
    for video in sorted((data / "videos").glob("*/*.mp4")):
        yield Case(video.name, [video], _beer(data) if video.name == "beer.mp4" else [])
