"""Folders laid out as ROOT/<method>/<sequence>."""

import unicodedata
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from covis.data.clips import BrokenClip, Clip, is_clip_file, search_clips
from covis.formats.cameras.files import find_cameras
from covis.formats.cameras.re10k import is_re10k
from covis.formats.listing import IMAGE_SUFFIXES, VIDEO_SUFFIXES, list_folder
from covis.runtime.errors import CovisError

Sequences = dict[str, Clip | BrokenClip]
_ONLY = "sequence"


def find_methods(root: Path, exclude: list[Path]) -> dict[str, Sequences]:
    if not root.is_dir():
        raise CovisError(f"{root} is not a folder of methods" if root.exists() else f"{root} does not exist")
    excluded = {path.resolve() for path in exclude}
    folders = [path for path in list_folder(root) if path.is_dir() and path.resolve() not in excluded]
    return {folder.name: find_sequences(folder) for folder in folders}


def find_sequences(path: Path) -> Sequences:
    """By names without suffixes, so that one method's `a.mp4` meets another's folder `a`."""
    groups = defaultdict(list)
    for clip in _clips(path):
        name = clip.name.removesuffix(clip.path.suffix) if clip.path and clip.path.is_file() else clip.name
        groups[unicodedata.normalize("NFC", name)].append(clip)
    return {name: _sole(name, clips, path) for name, clips in groups.items()}


def _clips(path: Path) -> list[Clip | BrokenClip]:
    found = search_clips(path)
    if path.is_dir() and any(clip.path == path for clip in found):
        if _is_scene(found[0]):
            return [replace(found[0], name=_ONLY)]
        # Loose pictures beside the sequences are thumbnails. With no sequences, they are the frames of one.
        entries = [entry for entry in list_folder(path) if entry.is_dir() or is_clip_file(entry)]
        inner = [clip for entry in entries for clip in search_clips(entry, f"{entry.name}/" if entry.is_dir() else "")]
        found = [clip for clip in inner if not _is_picture(clip)] or [replace(found[0], name=_ONLY)]
    folders = {clip.path for clip in found}
    return [clip for clip in found if clip.path and clip.path.parent not in folders]  # Not a preview among frames.


def _is_scene(clip: Clip | BrokenClip) -> bool:
    return isinstance(clip, Clip) and clip.kind == "scene"


def _is_picture(clip: Clip | BrokenClip) -> bool:
    if isinstance(clip, BrokenClip):
        return clip.path.suffix.lower() in (".png", ".webp")
    return clip.stills == [clip.path]


def _sole(name: str, clips: list[Clip | BrokenClip], folder: Path) -> Clip | BrokenClip:
    if len(clips) == 1:
        return replace(clips[0], name=name)
    return BrokenClip(name, folder, CovisError(f"both {clips[0].path} and {clips[1].path} are named {name}: keep one"))


def given_cameras(path: Path, sequences: list[str]) -> dict[str, Path]:
    """By sequence: what a folder holds under each one's name, or else the one camera path that they all follow."""
    candidates = ((name, path / f"{name}{suffix}") for name in sequences for suffix in ("", ".npy", ".json", ".txt"))
    named = {name: found for name, found in candidates if found.exists() and _holds_cameras(found)}
    if named:
        return named
    # In a folder, RealEstate10K files belong to the sequences that they are named after.
    if path.is_file() or (not any(map(is_re10k, list_folder(path))) and find_cameras(path)):
        return dict.fromkeys(sequences, path)
    raise CovisError(f"{path} has no cameras for any of the sequences, such as {sequences[0]}")


def given_masks(path: Path, sequences: list[str]) -> dict[str, Path]:
    """By sequence: the image, video or folder that a folder holds under each one's name, or else one for them all."""
    if not path.exists():
        raise CovisError(f"{path} does not exist")
    suffixes = "", *sorted(IMAGE_SUFFIXES | VIDEO_SUFFIXES)
    candidates = ((name, path / f"{name}{suffix}") for name in sequences for suffix in suffixes)
    if named := {name: found for name, found in candidates if found.exists()}:
        return named
    if path.is_file():
        return dict.fromkeys(sequences, path)
    raise CovisError(f"{path} has no masks for any of the sequences, such as {sequences[0]}")


def _holds_cameras(path: Path) -> bool:
    return path.is_file() or find_cameras(path) is not None
