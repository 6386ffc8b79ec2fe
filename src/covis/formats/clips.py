"""Which sequences of frames a user's inputs stand for."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np
from torch import Tensor

from covis.formats.frames import Frame, as_frame
from covis.formats.images import IMAGE_SUFFIXES, is_animation, list_folder, list_images, read_animation, read_image
from covis.formats.video import VIDEO_SUFFIXES, count_frames, read_video
from covis.runtime.errors import CovisError

PathName = str | PathLike[str]
Inputs = PathName | np.ndarray | Tensor | Sequence[PathName] | Sequence[np.ndarray] | Sequence[Tensor]


@dataclass(frozen=True)
class Clip:
    name: str
    frames: Callable[[], Iterator[Frame]]
    """Decodes from the start, each time it is called."""
    length: int | None
    """For progress bars: a video's header can be wrong."""
    path: Path | None = None
    names: list[str] | None = None
    """The file names, if the frames are image files."""


def find_clips(inputs: Inputs) -> list[Clip]:
    """Each folder of images, video or animation is a clip, and a folder of those is one clip each.

    Image files given directly form one clip, and so do arrays or tensors.
    """
    if isinstance(inputs, np.ndarray | Tensor) and inputs.ndim != 4:
        raise CovisError(f"a stack of frames needs four axes, and this has the shape {tuple(inputs.shape)}")
    items = [inputs] if isinstance(inputs, str | PathLike) else list(inputs)
    if not items:
        raise CovisError("no input was given")
    arrays = [item for item in items if isinstance(item, np.ndarray | Tensor)]
    paths = [Path(item) for item in items if isinstance(item, str | PathLike)]
    if len(arrays) == len(items):
        return [Clip("frames", lambda: (as_frame(f"frame {i}", a) for i, a in enumerate(arrays)), len(arrays))]
    if len(paths) != len(items):
        raise CovisError("inputs must be all paths, or all arrays or tensors")

    if missing := [path for path in paths if not path.exists()]:
        raise CovisError(f"{missing[0]} does not exist")
    stills = [path for path in paths if _is_still(path)]
    clips = []
    for index, path in enumerate(paths):
        if stills and index == paths.index(stills[0]):
            clips.append(_from_stills(stills[0].name if len(stills) == 1 else "images", stills, None))
        elif path not in stills:
            found = _search(path, "", frozenset()) if path.is_dir() else [_from_file(path.name, path)]
            if not found:
                raise CovisError(f"{path} holds no images or videos")
            clips += found
    uses = Counter(clip.name for clip in clips)
    return [replace(clip, name=clip.path.as_posix()) if uses[clip.name] > 1 and clip.path else clip for clip in clips]


def _is_still(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.is_dir() and not is_animation(path)


def _from_stills(name: str, paths: list[Path], folder: Path | None) -> Clip:
    return Clip(name, lambda: map(read_image, paths), len(paths), folder, [path.name for path in paths])


def _from_file(name: str, path: Path) -> Clip:
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return Clip(name, lambda: read_animation(path), None, path)
    if path.suffix.lower() in VIDEO_SUFFIXES:
        return Clip(name, lambda: read_video(path), count_frames(path), path)
    raise CovisError(f"{path} is not an image, a video or a folder")


def _search(folder: Path, prefix: str, ancestors: frozenset[Path]) -> list[Clip]:
    """Subfolders of a folder of frames, such as its masks, are not searched. Nor is a lone picture beside clips."""
    if folder.resolve() in ancestors:
        return []
    stills = [path for path in list_images(folder) if _is_still(path)]
    clips = []
    taken = set(stills)
    for path in (path for path in list_folder(folder) if path not in taken):
        if path.is_dir():
            clips += _search(path, f"{prefix}{path.name}/", ancestors | {folder.resolve()}) if len(stills) < 2 else []
        elif path.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES:
            clips.append(_from_file(prefix + path.name, path))
    if len(stills) > 1 or (stills and not clips):
        clips.insert(0, _from_stills(prefix.rstrip("/") or folder.resolve().name, stills, folder))
    return clips
