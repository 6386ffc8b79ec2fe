"""Each command's files in a folder with no manifest, as 0.2.0 left them. They are known by the record beside them."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from covis.data.saving import stems
from covis.runtime.errors import CovisError

_CHECKPOINT = "checkpoint.pt"
_MODEL = [f"sparse/0/{name}.bin" for name in ("cameras", "images", "points3D", "rigs", "frames")]
_PNG_START = b"IDAT\x78\x5e"  # Straight after the header, with no other chunk, and at a level that few programs use.


def splat_files(folder: Path) -> Iterator[str]:
    if "run" in _checkpoint(folder):
        yield _CHECKPOINT
        # A run that was killed while it saved has no metrics.json yet.
        saved = (folder / _CHECKPOINT).stat().st_mtime
        if (folder / "scene.ply").is_file() and (folder / "scene.ply").stat().st_mtime >= saved:
            late = (f for part in ("sparse/0", "images", "test", "covisibility") for f in (folder / part).glob("*"))
            yield from ("scene.ply", *(f.relative_to(folder).as_posix() for f in late if f.stat().st_mtime >= saved))
    if run := _record(folder / "metrics.json", "recipe", "training_views", "test_views"):
        names = [*run["training_views"], *run["test_views"]]
        yield from ("scene.ply", "metrics.json", "report.html", *_MODEL)
        for part, views in (("covisibility", run["training_views"]), ("test", run["test_views"])):
            yield from (f"{part}/{stem}.png" for stem in stems(views))
        for name in names:
            from_video = name.startswith("frame-") and _is_our_png(folder / "images" / name)
            if from_video or run.get("cameras") == "recovered":
                yield f"images/{name}"
    if (folder / "about-this-demo.txt").is_file():
        yield from ("about-this-demo.txt", "error-map.png", "new-view.png")


def score_files(folder: Path) -> Iterator[str]:
    if _record(folder / "scores.json", "preset", "sequences"):
        yield from ("scores.json", "pairs.csv", "report.html")
        maps = (folder.glob(f"maps/[0-9][0-9][0-9]*/[0-9]*-[0-9]*-{kind}.png") for kind in ("error", "overlap"))
        yield from (path.relative_to(folder).as_posix() for paths in maps for path in paths)


def comparison_files(names: Sequence[str], folder: Path) -> Sequence[str]:
    return names if _record(folder / "comparison.json", "preset", "methods") else [".comparison"]


def generation_files(folder: Path) -> Iterator[str]:
    if record := _record(folder / "generation.json", "input", "calls"):
        names = [record["input"], *(name for call in record["calls"] for name in call["targets"])]
        yield from ("generation.json", *_MODEL, *(f"images/{name}" for name in names))


def generator_files(folder: Path) -> Iterator[str]:
    if "progress" in _checkpoint(folder):
        yield _CHECKPOINT
    with suppress(OSError, SafetensorError), safe_open(folder / "model.safetensors", "pt") as file:
        if "covis" in (file.metadata() or {}):
            yield "model.safetensors"


def rendered_files(names: Sequence[str], folder: Path) -> Iterator[str]:
    """Images came with no record, so they are known by their names and by how they were encoded."""
    for path in {*folder.glob("frame_" + "[0-9]" * 5 + ".png"), *(folder / f"{name}.png" for name in names)}:
        if _is_our_png(path):
            yield from (path.name, f"{path.stem}.npy")


def _is_our_png(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(43).endswith(_PNG_START)
    return False


def _record(path: Path, *keys: str) -> dict[str, Any] | None:
    with suppress(OSError, ValueError):
        record = json.loads(path.read_bytes())
        if isinstance(record, dict) and record.keys() >= {"format", *keys}:
            return record
    return None


def _checkpoint(folder: Path) -> dict[str, Any]:
    from covis.workflows.checkpoint import read_checkpoint  # It brings all of splatting, which few commands need.

    with suppress(CovisError):
        return read_checkpoint(folder / _CHECKPOINT)
    return {}
