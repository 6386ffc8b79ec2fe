"""The frames that a splat is built from, and their cameras if the user has them."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from os import PathLike
from pathlib import Path

from covis.data.clips import Clip, Inputs, find_clips
from covis.data.scenes import Photo, find_cameras, find_photos, image_folder, read_cameras, tie_to_images
from covis.data.splits import benchmark_split, key_views
from covis.formats.cameras.entry import CameraEntry
from covis.formats.images import list_images, read_image
from covis.formats.video import VIDEO_SUFFIXES, count_packets, read_video
from covis.geometry.frame import Frame
from covis.geometry.view import View
from covis.matching.key_frames import GLANCE_SIDE, key_frames
from covis.matching.links import MATCHING_SIDE
from covis.runtime.device import threaded_map
from covis.runtime.errors import CovisError
from covis.runtime.limits import (
    MAX_CAPTURE_FRAMES,
    MAX_PLACED_PHOTOS,
    MAX_SPLAT_VIEWS,
    MIN_SIDE,
    require_at_least,
    require_at_most,
)
from covis.runtime.progress import track

Scene = Inputs | Sequence[View]
_KEY_VIEWS = 24
_log = logging.getLogger("covis")


@dataclass(frozen=True)
class SplatFrames:
    frames: list[Frame]
    """The training frames and then the test frames, as the lens saw them."""
    entries: list[CameraEntry] | None
    tests: int
    files: list[Path]
    """What the frames were read from."""
    own_pictures: bool
    """Whether the cameras describe pictures that the user does not have as files."""


@dataclass(frozen=True)
class _Source:
    length: int
    entries: list[CameraEntry] | None
    read: Callable[[Sequence[int], int], Iterable[Frame]]
    """The frames at these rising indices, within a long side."""
    files: list[Path]
    is_video: bool = False


def read_splat_frames(
    scene: Scene, images: Path | None, cameras: Path | None, views: int | None, all_views: bool, size: int
) -> SplatFrames:
    source = _find_source(scene, images, cameras, by_protocol=views is not None)
    require_at_least(source.length, 2, "the number of images")
    chosen, held_out = list(range(source.length)), list[int]()
    if views is not None:
        chosen, held_out = benchmark_split(source.length, views)
    elif source.length > _KEY_VIEWS and not all_views:
        if source.entries:
            chosen = key_views([entry.camera for entry in source.entries], _KEY_VIEWS)
        else:
            chosen = key_frames(track(source.read(chosen, GLANCE_SIDE), "Choosing frames", len(chosen)), _KEY_VIEWS)
        _log.warning(f"Training on {len(chosen)} key views of the {source.length} images. Pass --all-views to use all.")
    wanted = sorted(chosen + held_out)
    require_at_most(len(chosen), MAX_SPLAT_VIEWS, "training views")
    require_at_most(0 if source.entries else len(wanted), MAX_PLACED_PHOTOS, "photos with no cameras")

    size = size if source.entries else max(size, MATCHING_SIDE)
    read = dict(zip(wanted, track(source.read(wanted, size), "Reading images", len(wanted)), strict=True))
    frames = [read[index] for index in chosen + held_out]
    for frame in frames:
        require_at_least(min(frame.width, frame.height), MIN_SIDE, f"the short side of {frame.name}")
    name, uses = Counter(frame.name for frame in frames).most_common(1)[0]
    if uses > 1:
        raise CovisError(f"{uses} views are named {name!r}: each needs a name of its own")
    entries = source.entries and [source.entries[index] for index in chosen + held_out]
    if entries and views is not None:  # The benchmark protocol ignores lens distortion.
        entries = [replace(entry, distortion=None) for entry in entries]
    return SplatFrames(frames, entries, len(held_out), source.files, source.is_video or not entries)


def _find_source(scene: Scene, images: Path | None, cameras: Path | None, by_protocol: bool) -> _Source:
    items: list = [scene] if isinstance(scene, str | PathLike) else list(scene)
    if items and all(isinstance(item, View) for item in items):
        entries = [CameraEntry(None, view.camera) for view in items]
        return _Source(len(items), entries, lambda wanted, side: (items[i].frame.within(side) for i in wanted), [])
    path = Path(items[0]) if len(items) == 1 and isinstance(items[0], str | PathLike) else None
    if path and not cameras and (cameras := find_cameras(path)) and not path.is_dir():
        _log.warning(f"Using the cameras in {cameras}.")
    if path and path.is_dir():
        if cameras:
            return _from_photos(find_photos(path, images, cameras))
        # A phone keeps short videos beside its photos.
        stills = list_images(images or image_folder(path))
        items = sorted(stills) if by_protocol else stills
        items = items if len(items) > 1 else [path]
    clips = find_clips(items)
    if len(clips) > 1:
        raise CovisError(
            f"a splat is built from one set of photos or one video, not {clips[0].name} and {clips[1].name}"
        )
    (clip,) = clips
    if clip.names is None:
        return _from_video(clip, cameras)
    return _from_files([clip.path / name for name in clip.names] if clip.path else list(map(Path, items)), cameras)


def _from_photos(photos: list[Photo]) -> _Source:
    def read(wanted: Sequence[int], side: int) -> Iterator[Frame]:
        return threaded_map(lambda index: photos[index].read(side), wanted, 2)

    return _Source(len(photos), [photo.entry for photo in photos], read, [photo.path for photo in photos])


def _from_files(paths: list[Path], cameras: Path | None) -> _Source:
    if cameras:
        by_name = {path.name: path for path in paths}
        tied = tie_to_images(read_cameras(cameras), sorted(by_name), str(cameras))
        return _from_photos([Photo(name, by_name[name], entry) for name, entry in tied.items()])
    require_at_most(len(paths), MAX_CAPTURE_FRAMES, "images")

    def read(wanted: Sequence[int], side: int) -> Iterator[Frame]:
        return threaded_map(lambda index: read_image(paths[index], long_side=side), wanted, 2)

    return _Source(len(paths), None, read, paths)


def _from_video(clip: Clip, cameras: Path | None) -> _Source:
    """Also an animation, or arrays."""
    video = clip.path if clip.path and clip.path.suffix.lower() in VIDEO_SUFFIXES else None
    length = count_packets(video) if video else sum(1 for _ in islice(clip.frames(), MAX_CAPTURE_FRAMES + 1))
    require_at_most(length, MAX_CAPTURE_FRAMES, f"frames in {clip.name}")
    entries = read_cameras(cameras) if cameras else None
    if entries and len(entries) != length:
        raise CovisError(f"{clip.name} has {length} frames, but {cameras} has {len(entries)} cameras")

    def read(wanted: Sequence[int], side: int) -> Iterator[Frame]:
        kept = set(wanted)
        frames = read_video(video, kept, side) if video else (f for i, f in enumerate(clip.frames()) if i in kept)
        for index in wanted:
            if frame := next(frames, None):
                yield replace(frame.within(side), name=f"frame-{index:06d}.png")
            elif side != GLANCE_SIDE:  # A cut leaves packets that never show, and key frames can do without them.
                raise CovisError(f"{clip.name} is damaged: frame {index} cannot be decoded")

    return _Source(length, entries, read, [clip.path] if clip.path else [], is_video=True)
