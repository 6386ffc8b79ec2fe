"""Which camera, mask or depth map belongs to which frame."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from covis.formats.cameras.entry import CameraEntry
from covis.formats.listing import natural_order
from covis.runtime.errors import CovisError

type Tied[Item] = tuple[list[Item | None], list[str]]
"""An item or None for each frame, and what to tell the user."""


def tie_cameras(names: Sequence[str], entries: Sequence[CameraEntry], source: Path, files: bool) -> Tied[CameraEntry]:
    """By name, or else by order. `files` says whether the frames are image files, whose names mean something."""
    by_name = _by_name(names, [entry.name or "" for entry in entries], entries)
    # A video's frames get their names from us, and other programs count them from 1.
    if any(by_name) and (files or len(entries) != len(names) or all(by_name)):
        return by_name, []
    if len(entries) != len(names):
        kind = "images, and no names tie them together" if files else "frames"
        raise CovisError(f"{source} has {len(entries)} cameras for {len(names)} {kind}")
    # LLFF stores no names, and its tools sort the images' as plain strings.
    order: Callable[[str], object] = natural_order if entries[0].name else str
    note = f"{source} does not name the frames, so its cameras are tied to them by their order."
    return _by_order(names, entries, order), [note]


def tie_maps(names: Sequence[str], files: Sequence[Path], folder: Path, kind: str) -> Tied[Path]:
    """By name if that serves every frame, then by order; and failing both, by name for the frames that have one."""
    keys = [file.relative_to(folder).as_posix().replace(".mask.", ".").replace("_mask.", ".") for file in files]
    by_name = _by_name(names, keys, files)
    if len(files) == len(names) and not all(by_name):
        return list(files), [f"The {kind} in {folder} are not named after the frames, so they are tied by their order."]
    if not any(by_name):
        raise CovisError(f"there are {len(names)} frames, but {len(files)} {kind} in {folder}, and no name is shared")
    lacking = by_name.count(None)
    return by_name, [f"{folder} has no {kind} for {lacking} of the {len(names)} frames."] * bool(lacking)


def _by_order[Item](names: Sequence[str], items: Sequence[Item], order: Callable) -> list[Item | None]:
    tied = dict(zip(sorted(range(len(names)), key=lambda index: order(names[index])), items, strict=True))
    return [tied[index] for index in range(len(names))]


def _by_name[Item](names: Sequence[str], keys: Sequence[str], items: Sequence[Item]) -> list[Item | None]:
    """Whatever the extension, and if need be the subfolder, so long as only one frame and one item can be meant."""
    names, keys = ([unicodedata.normalize("NFC", name) for name in side] for side in (names, keys))  # For macOS.
    tied: list[Item | None] = [None] * len(names)
    for part in (str, lambda name: name.rpartition("/")[2]):
        for of_name, of_key in ((str, str), (str, _stem), (_stem, str), (_stem, _stem)):
            ours, theirs = [of_name(part(name)) for name in names], [of_key(part(key)) for key in keys]
            frames, uses = Counter(of_name(part(name)) for name in set(names)), Counter(theirs)
            sole = {key: item for key, item in zip(theirs, items, strict=True) if uses[key] == frames[key] == 1}
            tied = [found or sole.get(name) for found, name in zip(tied, ours, strict=True)]
        if any(tied):
            break
    return tied


def _stem(name: str) -> str:
    return name.rpartition(".")[0] or name
