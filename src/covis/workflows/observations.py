"""A clip's frames, joined with the cameras, depths and masks that the user has for them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from covis.consistency.observation import Observation
from covis.data.clips import Clip
from covis.data.scenes import lens_positions, read_cameras, tie_to_images, undistorted
from covis.formats.cameras.entry import CameraEntry
from covis.formats.images import list_folder, list_images, read_image
from covis.geometry.camera import Camera
from covis.geometry.sampling import sample
from covis.runtime.errors import CovisError, reading
from covis.runtime.files import PathName

Maps = PathName | np.ndarray | Tensor | Sequence[np.ndarray] | Sequence[Tensor]
"""A folder with one file for each frame, in natural order, or one height × width array for each frame."""
Cameras = PathName | Sequence[Camera] | Sequence[CameraEntry]


@dataclass(frozen=True)
class Known:
    cameras: Cameras | None = None
    depths: Maps | None = None
    masks: Maps | None = None

    def __bool__(self) -> bool:
        return any(value is not None for value in vars(self).values())


def observe(clip: Clip, known: Known) -> Iterator[Observation]:
    lists = {
        "cameras": camera_entries(known.cameras, clip),
        "depths": _entries(known.depths, lambda folder: [p for p in list_folder(folder) if p.suffix.lower() == ".npy"]),
        "masks": _entries(known.masks, list_images),
    }
    given = {kind: entries for kind, entries in lists.items() if entries is not None}
    if given:
        length = len(clip.names) if clip.names else sum(1 for _ in clip.frames())
        for kind, entries in given.items():
            if len(entries) != length:
                raise CovisError(f"{clip.name} has {length} frames, but there are {len(entries)} {kind}")
    for frame, entry, depth, mask in zip_longest(clip.frames(), *(entries or () for entries in lists.values())):
        maps = [None if source is None else read(source) for read, source in ((_read_depth, depth), (_read_mask, mask))]
        frame = replace(frame, pixels=frame.pixels.detach())
        if entry and entry.distortion:
            frame = undistorted(frame, entry)
            maps = [
                m if m is None or m.ndim != 2 else sample(m, lens_positions(entry, *m.shape), nearest=True)
                for m in maps
            ]
        yield Observation(frame, entry and entry.camera, *maps)


def camera_entries(cameras: Cameras | None, clip: Clip) -> list[CameraEntry] | None:
    if cameras is None:
        return None
    if not isinstance(cameras, str | PathLike):
        return [CameraEntry(None, camera) if isinstance(camera, Camera) else camera for camera in cameras]
    entries = read_cameras(Path(cameras))
    if clip.names is None:
        return entries
    tied = tie_to_images(entries, sorted(clip.names), str(cameras))
    if missing := [name for name in clip.names if name not in tied]:
        raise CovisError(f"{cameras} has no camera for {missing[0]}")
    return [tied[name] for name in clip.names]


def _entries(maps: Maps | None, files: Callable[[Path], list[Path]]) -> list[Any] | None:
    if maps is None:
        return None
    return files(Path(maps)) if isinstance(maps, str | PathLike) else list(maps)


def _as_array(values: np.ndarray | Tensor) -> np.ndarray:
    return values.detach().float().cpu().numpy() if isinstance(values, Tensor) else np.array(values, np.float32)


def _read_depth(source: Path | np.ndarray | Tensor) -> np.ndarray:
    if not isinstance(source, Path):
        return _as_array(source)
    with reading(source, "a depth map"):
        return _as_array(np.load(source, mmap_mode="r").squeeze())


def _read_mask(source: Path | np.ndarray | Tensor) -> np.ndarray:
    """Masks are saved as 0 and 255, as 0 and 1, or as transparency."""
    if isinstance(source, Path):
        frame = read_image(source)
        source = frame.image.amax(0) if frame.mask is None else frame.mask
    values = _as_array(source)
    return values > values.max() / 2
