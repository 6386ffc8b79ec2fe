"""Which sequences of frames a user's paths stand for. Nothing is decoded here."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from covis.formats.cameras.files import find_cameras, read_cameras
from covis.formats.images import image_header, is_animation
from covis.formats.listing import IMAGE_SUFFIXES, VIDEO_SUFFIXES, list_folder, list_images, nothing_to_read, split_masks
from covis.formats.video import require_video
from covis.runtime.errors import CovisError

PROTOCOL_SIDE = 500
"""Of a dataset's copies of its images, benchmarks use the smallest with this long side."""
_PROBED = 200  # Of more pictures than this, the first says whether any may be animated: opening each takes long.


@dataclass(frozen=True)
class Clip:
    name: str
    kind: Literal["stills", "video", "scene"]
    """An animation counts as a video. A scene is a folder that keeps its frames in a subfolder."""
    path: Path | None
    """None for image files that were given one by one."""
    stills: list[Path] = field(default_factory=list)
    """With any masks that lie beside them."""


@dataclass(frozen=True)
class BrokenClip:
    name: str
    path: Path
    error: CovisError


def find_clips(paths: Sequence[Path]) -> list[Clip]:
    """Each folder of images, scene, video or animation is a clip, and a folder of those is one clip each.

    Image files given directly form one.
    """
    if missing := [path for path in paths if not path.exists()]:
        raise CovisError(f"{missing[0]} does not exist")
    stills = _stills([path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES and not path.is_dir()])
    clips, taken, placed = [], set(stills), False
    for path in paths:
        if path not in taken:
            if not (found := search_clips(path)):
                raise nothing_to_read(path, "holds no images or videos")
            for clip in found:
                if isinstance(clip, BrokenClip):
                    raise clip.error
                clips.append(clip)
        elif not placed:
            placed = True
            clips.append(Clip(path.name if len(stills) == 1 else "images", "stills", None, stills))
    uses = Counter(clip.name for clip in clips)
    return [replace(clip, name=clip.path.as_posix()) if uses[clip.name] > 1 and clip.path else clip for clip in clips]


def find_clip(paths: Sequence[Path], posed: bool) -> Clip:
    """The one clip that the paths stand for. A phone keeps short videos beside its photos: the photos are meant.

    `posed` says that a camera file is given, which may name images in subfolders.
    """
    if len(paths) == 1 and (folder := paths[0]).is_dir():
        stills = _stills(list_images(folder))
        bare = not any(map(is_clip_file, list_folder(folder))) and (posed or find_cameras(folder))
        if bare or _is_scene(folder, stills) or (image_copies(folder) and len(stills) < 2):
            return Clip(_folder_name(folder, ""), "scene", folder)
        if len(stills) > 1:
            return Clip(_folder_name(folder, ""), "stills", folder, stills)
    first, *others = find_clips(paths)
    if others:
        raise CovisError(f"a scene is one set of photos or one video, not {first.name} and {others[0].name}")
    return first


def search_clips(path: Path, prefix: str = "", ancestors: frozenset[Path] = frozenset()) -> list[Clip | BrokenClip]:
    """The clips in a file or folder, with those that cannot be opened. Their names start with `prefix`."""
    try:
        return _search(path, prefix, ancestors) if path.is_dir() else [_from_file(prefix + path.name, path)]
    except CovisError as error:
        return [BrokenClip(_folder_name(path, prefix) if path.is_dir() else prefix + path.name, path, error)]


def is_clip_file(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES and not path.is_dir()


def image_copies(scene: Path, name: str = "images") -> list[Path]:
    """Datasets ship several sizes: images, images_4, and so on."""
    folders = (path for path in scene.glob(f"{name}*") if path.name.rstrip("_0123456789") == name)
    return sorted(filter(Path.is_dir, folders))


def image_folder(scene: Path, long_side: int) -> Path:
    """The smallest copy of the scene's images that is large enough, or else the largest."""
    folders = image_copies(scene)
    if len(folders) < 2:
        return folders[0] if folders else scene
    sides = {folder: max(image_header(files[0]).size) for folder in folders if (files := list_images(folder))}
    return min(sides, key=lambda f: (sides[f] < long_side, abs(sides[f] - long_side)), default=folders[0])


def _from_file(name: str, path: Path) -> Clip:
    if path.suffix.lower() in IMAGE_SUFFIXES and not is_animation(path):
        return Clip(name, "stills", path, [path])
    if not is_clip_file(path):
        raise nothing_to_read(path, "is not an image, a video or a folder")
    if path.suffix.lower() in VIDEO_SUFFIXES:
        require_video(path)
    return Clip(name, "video", path)


def _folder_name(folder: Path, prefix: str) -> str:
    return prefix.rstrip("/") or folder.resolve().name


def _search(folder: Path, prefix: str, ancestors: frozenset[Path]) -> list[Clip | BrokenClip]:
    """Subfolders of a folder of frames, such as its masks, are not searched. Nor is a lone picture beside clips."""
    if folder.resolve() in ancestors:
        return []
    stills = _stills(list_images(folder))
    if _is_scene(folder, stills):
        return [Clip(_folder_name(folder, prefix), "scene", folder)]
    clips: list[Clip | BrokenClip] = []
    taken = set(stills)
    for path in (path for path in list_folder(folder) if path not in taken):
        if path.is_dir() and len(stills) < 2:
            clips += search_clips(path, f"{prefix}{path.name}/", ancestors | {folder.resolve()})
        elif is_clip_file(path):
            clips += search_clips(path, prefix)
    if len(stills) > 1 or (stills and not clips):
        clips.insert(0, Clip(_folder_name(folder, prefix), "stills", folder, stills))
    return clips


def _is_scene(folder: Path, loose: list[Path]) -> bool:
    """Whether the frames are in a subfolder, and any loose pictures are only previews."""
    if not (copies := image_copies(folder)):
        with suppress(CovisError):
            file = find_cameras(folder) if len(loose) < 2 and any(folder.glob("transforms*.json")) else None
            named = read_cameras(file)[0].folder if file else None
            return named is not None and named != folder.resolve() and bool(list_images(named))
        return False
    inner = list_images(copies[0]) if len(loose) > 1 else []
    if (folder / "metrics.json").is_file() and {p.name for p in loose} & {n for p in inner for n in (p.name, p.stem)}:
        return False  # A splat was saved beside its photos: `images` holds its copies of those there were then.
    masked = bool(image_copies(folder, "masks")) and len(loose) < 2
    return masked or len(inner) > len(loose) or find_cameras(folder) is not None


def _stills(images: list[Path]) -> list[Path]:
    """A file that cannot be opened spoils the frames, unless they are animations."""
    photos = split_masks(images)[0]
    if len(photos) > _PROBED and not is_animation(photos[0]):
        return [path for path in images if path.suffix.lower() != ".gif" or not is_animation(path)]
    stills, animated, errors = [], {".gif"}, {}
    for path in images:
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
