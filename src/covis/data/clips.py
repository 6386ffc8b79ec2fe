"""Which sequences of frames a user's inputs stand for."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path

import numpy as np
from torch import Tensor

from covis.data.scenes import find_cameras, image_folder
from covis.formats.images import IMAGE_SUFFIXES, is_animation, list_folder, list_images, read_animation, read_image
from covis.formats.video import VIDEO_SUFFIXES, count_frames, read_video
from covis.geometry.frame import Frame, as_frame
from covis.runtime.errors import CovisError
from covis.runtime.files import PathName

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
    files: list[Path] = field(default_factory=list)
    """What the frames are decoded from."""


@dataclass(frozen=True)
class BrokenClip:
    name: str
    path: Path
    error: CovisError


def find_clips(inputs: Inputs) -> list[Clip]:
    """Each folder of images, video or animation is a clip, and a folder of those is one clip each.

    A posed scene is one clip. Image files given directly form one, and so do arrays or tensors.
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
            found = search_clips(path)
            if not found:
                raise CovisError(f"{path} holds no images or videos")
            for clip in found:
                if isinstance(clip, BrokenClip):
                    raise clip.error
                clips.append(clip)
    uses = Counter(clip.name for clip in clips)
    return [replace(clip, name=clip.path.as_posix()) if uses[clip.name] > 1 and clip.path else clip for clip in clips]


def search_clips(path: Path, prefix: str = "", ancestors: frozenset[Path] = frozenset()) -> list[Clip | BrokenClip]:
    """The clips in a file or folder, with those that cannot be opened. Their names start with `prefix`."""
    try:
        return _search(path, prefix, ancestors) if path.is_dir() else [_from_file(prefix + path.name, path)]
    except CovisError as error:
        return [BrokenClip(_folder_name(path, prefix) if path.is_dir() else prefix + path.name, path, error)]


def is_clip_file(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES and not path.is_dir()


def _is_still(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.is_dir() and not is_animation(path)


def _from_stills(name: str, paths: list[Path], folder: Path | None) -> Clip:
    return Clip(name, lambda: map(read_image, paths), len(paths), folder, [path.name for path in paths], paths)


def _from_file(name: str, path: Path) -> Clip:
    if path.suffix.lower() in IMAGE_SUFFIXES:
        if not is_animation(path):
            return _from_stills(name, [path], path)
        return Clip(name, lambda: read_animation(path), None, path, files=[path])
    if path.suffix.lower() in VIDEO_SUFFIXES:
        return Clip(name, lambda: read_video(path), count_frames(path), path, files=[path])
    raise CovisError(f"{path} is not an image, a video or a folder")


def _folder_name(folder: Path, prefix: str) -> str:
    return prefix.rstrip("/") or folder.resolve().name


def _search(folder: Path, prefix: str, ancestors: frozenset[Path]) -> list[Clip | BrokenClip]:
    """Subfolders of a folder of frames, such as its masks, are not searched. Nor is a lone picture beside clips."""
    if folder.resolve() in ancestors:
        return []
    stills = _stills(folder)
    if len(stills) < 2 and (frames := _scene_frames(folder)):
        return [_from_stills(_folder_name(folder, prefix), frames, folder)]
    clips = []
    taken = set(stills)
    for path in (path for path in list_folder(folder) if path not in taken):
        if path.is_dir() and len(stills) < 2:
            clips += search_clips(path, f"{prefix}{path.name}/", ancestors | {folder.resolve()})
        elif is_clip_file(path):
            clips += search_clips(path, prefix)
    if len(stills) > 1 or (stills and not clips):
        clips.insert(0, _from_stills(_folder_name(folder, prefix), stills, folder))
    return clips


def _scene_frames(folder: Path) -> list[Path]:
    """The frames of a posed scene that keeps them in a subfolder."""
    images = image_folder(folder)
    return _stills(images) if images != folder and find_cameras(folder) else []


def _stills(folder: Path) -> list[Path]:
    """A file that cannot be opened spoils the folder's frames, unless the folder is one of animations."""
    stills, animated, errors = [], {".gif"}, {}
    for path in list_images(folder):
        try:
            if is_animation(path):
                animated.add(path.suffix.lower())
            else:
                stills.append(path)
        except CovisError as error:
            errors[path] = error
    animated -= {path.suffix.lower() for path in stills if len(stills) > 1}
    if spoilt := [error for path, error in errors.items() if path.suffix.lower() not in animated]:
        raise spoilt[0]
    return stills
