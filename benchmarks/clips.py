"""The parts of consistency.py that are about video. A * marks the clips that the defaults were not tuned on."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from spoiling import SIZE, blur, row

import covis
from covis.evaluation.following import follow
from covis.formats.mp4 import write_mp4
from covis.geometry.camera import pixel_centres
from covis.geometry.frame import to_bytes
from covis.report.ranking_table import input_table, ranking_table
from covis.report.tables import figure

_HELD_OUT = "0c9b", "0f68", "car", "chinese", "room-spiral", "failure-inc", "kitchen", "house.", "dtu", "filler"
_REAL = "videos/re10k/*.mp4", "videos/unposed/*.mp4"
_GENERATED = "generated/deforming-house.mp4", "generated/wan/baseline/*.mp4", "generated/seva/*.mp4"


def _name(path: Path) -> str:
    return path.stem + "*" * path.name.startswith(_HELD_OUT)


def _frames(path: Path, count: int | None = None) -> list[np.ndarray]:
    scene = covis.load_scene(path, own_cameras=False)
    return [to_bytes(frame.image) for frame in scene.read(range(min(count or len(scene), len(scene))))]


def _working(image: np.ndarray) -> np.ndarray:
    return to_bytes(covis.as_frame("", image).scaled(SIZE / min(image.shape[:2])).image)


def _save(path: Path, frames: Sequence[np.ndarray]) -> None:
    path.parent.mkdir(exist_ok=True)
    write_mp4(path, frames, *frames[0].shape[1::-1], fps=16)


def _show(result: covis.CompareResult) -> None:
    for table in (ranking_table(result), input_table(result)):
        row(*table.titles)
        for cells in table.rows:
            row(*(cell.text for cell in cells))


def clips(data: Path) -> None:
    row("clip", "score", "unmatched", "parallax", "travel", "revisits", "seconds", "CPU seconds")
    for path in (path for pattern in (*_REAL, *_GENERATED) for path in sorted(data.glob(pattern))):
        began, used = time.perf_counter(), time.process_time()
        s = covis.score(path).sequences[0]
        times = f"{time.perf_counter() - began:.1f}", f"{time.process_time() - used:.1f}"
        revisits = "; ".join(f"{r.first}-{r.second}: {figure(r.score)}, ΔE {r.colour_drift:.1f}" for r in s.revisits)
        lost = f"{s.unmatched} of {len(s.pairs)}"
        row(_name(path), figure(s.score), lost, figure(s.parallax, 1), figure(s.travel, 0), revisits, *times)


def rates(data: Path) -> None:
    """Only clips whose every 4th frame is still within the pairing distance, and of those the first 160 frames."""
    row("clip", "score", "every 2nd frame", "every 4th", "blurred")
    wan, worlds = "generated/wan/baseline", "generated/worlds"
    tuned = "videos/unposed/beer", "videos/unposed/colosseum", "generated/deforming-house", f"{wan}/basketball"
    others = f"{wan}/chinese_temple", "generated/wan/finetuned/basketball", f"{worlds}/mirage/00011843"
    for name in (*tuned, *others):
        frames = _frames(data / f"{name}.mp4", 160)
        cases = frames, frames[::2], frames[::4], [blur(_working(frame)) for frame in frames]
        whole, *changed = (covis.score(case, pairs="motion").sequences[0].score for case in cases)
        row(name + "*" * (name in others), figure(whole), *(f"{score / whole - 1:+.0%}" for score in changed))


def cheats(data: Path) -> None:
    sources = {"beer": "unposed/beer", "0bf1": "re10k/0bf152ef84195293", "0f68 held out": "re10k/0f68374b76390082"}
    with TemporaryDirectory() as folder:
        root = Path(folder, "methods")
        root.mkdir()
        for name, source in sources.items():
            for method, frames in _cheating(_frames(data / "videos" / f"{source}.mp4", 48)):
                _save(root / method / f"{name}.mp4", frames)
        (root / "lost clip" / "beer.mp4").unlink()
        _show(covis.compare(root, real="real", quality=[], cache=Path(folder, "cache")))


def _cheating(frames: list[np.ndarray]) -> Iterator[tuple[str, list[np.ndarray]]]:
    grid, still = pixel_centres(*frames[0].shape[:2]) - 0.5, [frames[0]] * len(frames)
    size = np.array(grid.shape[1::-1])

    def moved(image: np.ndarray, places: np.ndarray) -> np.ndarray:
        return cv2.remap(image, places.astype(np.float32), None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)

    def wobbling(images: list[np.ndarray]) -> list[np.ndarray]:
        """A wave of 6 px at a short side of 256 runs down the rows."""
        waves = (np.sin(2 * np.pi * (1.5 * grid[..., 1:] / size[1] + t / 12)) for t in range(len(images)))
        return [
            moved(image, grid + wave * [6 * size.min() / 256, 0]) for image, wave in zip(images, waves, strict=True)
        ]

    yield "real", frames
    yield "lost clip", frames
    yield "frozen", still
    yield "panned still", [moved(frames[0], 0.7 * grid + t * size * [0.3, 0.1]) for t in np.linspace(0, 1, len(frames))]
    yield "last quarter black", [frame * (4 * t < 3 * len(frames)) for t, frame in enumerate(frames)]
    yield "wobbling", wobbling(frames)
    yield "wobbling still", wobbling(still)


def cameras(data: Path) -> None:
    row(
        "clip",
        "rotation error",
        "RotErr",
        "TransErr",
        "CamMC",
        "frames lost",
        "rotation error if frozen",
        "CPU seconds",
    )
    for path in sorted(data.glob("videos/re10k/*.mp4")):
        used = time.process_time()
        errors, paths = follow(covis.load_scene(path), path.name)
        figures = (f"{value:.2f}" for value in astuple(errors))
        frozen, seconds = paths.standing_still.rotation_degrees, time.process_time() - used
        row(_name(path), *figures, len(paths.lost), f"{frozen:.1f}", f"{seconds:.1f}")


def subjects(data: Path) -> None:
    """The mask is a model's: the columns that the robot ever reaches."""
    mask = np.ones((90, 160), bool)
    mask[:, 45:125] = False
    for name, options in {
        "robot": {},
        "ignoring subjects": {"ignore_subjects": True},
        "masked": {"masks": mask},
    }.items():
        used = time.process_time()
        s = covis.score(data / "videos/unposed/robot.mp4", **options).sequences[0]
        row(name, figure(s.score), f"{time.process_time() - used:.0f} CPU s")


def worlds(data: Path) -> None:
    """The inputs 00011769 and 00011843 are held out."""
    with TemporaryDirectory() as cache:
        _show(covis.compare(data / "generated/worlds", cache=cache))
