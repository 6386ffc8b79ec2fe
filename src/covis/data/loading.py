"""From whatever a user gives to a `Scene`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from torch import Tensor

from covis.data.camera_arrays import as_cameras
from covis.data.clips import PROTOCOL_SIDE, Clip, find_clip, find_clips, image_copies, image_folder
from covis.data.scene import LazyFrame, Scene
from covis.data.tying import tie_cameras, tie_maps
from covis.formats.cameras.entry import CameraEntry
from covis.formats.cameras.files import camera_files, find_cameras, locate_cameras, read_cameras
from covis.formats.cameras.re10k import is_re10k
from covis.formats.images import count_frames, image_header
from covis.formats.listing import VIDEO_SUFFIXES, list_folder, list_images, natural_order, nothing_to_read, split_masks
from covis.formats.predictions import read_predicted_depths
from covis.formats.video import video_header
from covis.geometry.camera import Camera, same_shape
from covis.geometry.distortion import Distortion
from covis.geometry.view import View
from covis.runtime.errors import CovisError, listed
from covis.runtime.files import PathName

Inputs = PathName | np.ndarray | Tensor | Sequence[PathName] | Sequence[np.ndarray] | Sequence[Tensor] | Sequence[View]
Cameras = PathName | Sequence[Camera] | np.ndarray | Tensor
Maps = PathName | np.ndarray | Tensor | Sequence[np.ndarray] | Sequence[Tensor]

_MASK_VIDEO_SIDE = 640  # All its frames are held.
_FAR = 1000
"""Cameras this many times their spread from the origin get a new one, or float32 would blur the scene."""


def find_scenes(inputs: Inputs, **options: Any) -> list[Scene]:
    """Each sequence in `inputs`. `options` are those of `load_scene`."""
    paths, items = _parsed(inputs)
    sources: Sequence[Clip | Inputs] = find_clips(paths) if paths else [items]
    if len(sources) > 1 and any(options.get(name) is not None for name in ("cameras", "depths", "masks")):
        raise CovisError(f"cameras, depths and masks describe one sequence, and there are {len(sources)}")
    return [load_scene(source, **options) for source in sources]


def load_scene(
    source: Inputs | Clip,
    *,
    images: PathName | None = None,
    cameras: Cameras | None = None,
    intrinsics: np.ndarray | Tensor | None = None,
    masks: Maps | None = None,
    depths: Maps | None = None,
    any_scale: bool = False,
    long_side: int = PROTOCOL_SIDE,
    own_cameras: bool = True,
    protocol: bool = False,
) -> Scene:
    """Find a scene's frames, and tie its cameras, masks and depths to them. No picture is decoded.

    Args:
        source: A folder, a video, image files, arrays, tensors or posed views.
        images: The folder of images, if it is not the scene's own.
        cameras: A camera file, a scene folder, `Camera`s, or T × 4 × 4 world-to-camera matrices.
        intrinsics: With matrices: 3 × 3 or T × 3 × 3, in the frames' pixels.
        masks: A folder, a video, an array for each frame, or one image or array for all. By default the scene's own.
        depths: A folder of .npy files, or an array for each frame.
        any_scale: Whether depths need not be in the cameras' units. They may then also be 16-bit PNG files, or a
            results.npz.
        long_side: The size that the frames will be used at, to choose among a dataset's copies of them.
        own_cameras: Whether to take the cameras that are stored with the frames, if none are given.
        protocol: Read as the splatting benchmarks do: in the plain order of the names, from the copy of about 500
            pixels, and ignoring lens distortion and colour profiles.
    """
    paths, items = ([], []) if isinstance(source, Clip) else _parsed(source)
    clip = source if isinstance(source, Clip) else None
    if images is not None and len(paths) == 1 and paths[0].is_dir():
        clip = Clip(paths[0].resolve().name, "scene", paths[0])
    elif paths:
        clip = find_clip(paths, posed=isinstance(cameras, str | PathLike))

    # The camera file comes first, as it may say where the images and the masks are.
    file, entries = locate_cameras(Path(cameras)) if isinstance(cameras, str | PathLike) else None, list[CameraEntry]()
    with suppress(*[CovisError] * (file is None and (cameras is not None or not own_cameras))):
        file = file or (_own_cameras(clip) if clip else None)
        nested = clip and clip.kind == "scene" and clip.path and not list_images(image_folder(clip.path, long_side))
        if file and (cameras is not None or own_cameras or nested or file.suffix == ".json"):
            entries = read_cameras(file)

    aspect = 1.0
    if clip is None:
        scene = Scene("frames", None, [_in_memory(index, item) for index, item in enumerate(items)])
    elif clip.kind == "video":
        scene, aspect = _video(clip)
    else:
        folder = None if images is None else Path(images)
        scene = _photos(clip, folder, entries, cameras is None, PROTOCOL_SIDE if protocol else long_side, protocol)

    if file and isinstance(cameras, str | PathLike | None) and (cameras is not None or own_cameras):
        tied, notes = tie_cameras(scene.names, entries, file, files=bool(clip) and not scene.is_video)
        scene = replace(_with(scene, "entry", tied, notes), camera_files=camera_files(file))
    elif cameras is not None:
        size = cache(partial(_size, scene))
        given = as_cameras(cameras, intrinsics, lambda index: size(0 if scene.is_video else index))
        scene = _with(scene, "entry", [CameraEntry(None, camera) for camera in given], what="cameras")
    scene = _with_depths(scene, depths, any_scale)
    scene = _with_masks(scene, masks) if masks is not None else _own_masks(scene, entries, file)
    return _with_usable_cameras(replace(scene, profiles=not protocol), aspect, protocol)


def load_cameras(source: Cameras, intrinsics: np.ndarray | Tensor | None = None) -> tuple[Scene, list[str | None]]:
    """Every camera of a file, for drawing from. The cameras of a scene's images are those that `load_scene` gives.

    The frames of the result are not for reading, as some may have no image. It comes with the names that the file has.
    """
    if not isinstance(source, str | PathLike):
        entries, file = [CameraEntry(None, camera) for camera in as_cameras(source, intrinsics, None)], None
    else:
        entries = read_cameras(file := locate_cameras(Path(source)))
    frames = {id(entry): LazyFrame(entry.name or "", index, entry) for index, entry in enumerate(entries)}
    with suppress(CovisError):
        if file and (entries[0].folder or find_cameras(_scene_of(file)) == file):
            photos = _photos(Clip("", "scene", _scene_of(file)), None, entries, True, PROTOCOL_SIDE, False)
            tied = tie_cameras(photos.names, entries, file, files=True)[0]
            frames |= {id(frame.entry): frame for frame in _with(photos, "entry", tied).frames if frame.entry}
    ordered = list(frames.values())
    if entries and not entries[0].name:
        ordered.sort(key=lambda frame: natural_order(frame.name) if frame.name else ([], ""))
    scene = Scene("cameras", None, ordered, camera_files(file) if file else ())
    return _with_usable_cameras(scene, 1.0, False), [frame.entry.name for frame in ordered if frame.entry]


def _parsed(inputs: Inputs) -> tuple[list[Path], list[Any]]:
    """The paths, or else the things in memory."""
    if isinstance(inputs, np.ndarray | Tensor) and inputs.ndim != 4:
        raise CovisError(f"a stack of frames needs four axes, and this has the shape {tuple(inputs.shape)}")
    items: list[Any] = [inputs] if isinstance(inputs, str | PathLike) else list(inputs)
    if not items:
        raise CovisError("no input was given")
    if all(isinstance(item, str | PathLike) for item in items):
        return list(map(Path, items)), []
    if not any(all(isinstance(item, kind) for item in items) for kind in (np.ndarray | Tensor, View)):
        raise CovisError("inputs must be all paths, all arrays or tensors, or all views")
    return [], items


def _frame_name(position: int) -> str:
    return f"frame-{position:06d}.png"


def _in_memory(position: int, item: np.ndarray | Tensor | View) -> LazyFrame:
    if isinstance(item, View):
        return LazyFrame(item.frame.name, item.frame, CameraEntry(None, item.camera))
    return LazyFrame(_frame_name(position), item)


def _video(clip: Clip) -> tuple[Scene, float]:
    """Also the shape of its pixels."""
    assert clip.path
    header = video_header(clip.path) if clip.path.suffix.lower() in VIDEO_SUFFIXES else None
    frames = [LazyFrame(_frame_name(i), i) for i in range(header.length if header else count_frames(clip.path))]
    damage, aspect = (header.damage, header.pixel_aspect) if header else (None, 1.0)
    return Scene(clip.name, clip.path, frames, damage=damage), aspect


def _photos(clip: Clip, folder: Path | None, entries: list[CameraEntry], own: bool, side: int, plain: bool) -> Scene:
    """`own` says that the cameras are the scene's own, so their word on where the images are counts."""
    files, notes = clip.stills, []
    if clip.kind == "scene":
        assert clip.path
        named = entries[0].folder if entries else None
        if folder is None and named and named.is_dir() and (own or not image_copies(clip.path)):
            folder = image_folder(named.parent, side) if named.name == "images" else named
        folder = folder or image_folder(clip.path, side)
        if len(loose := list_images(clip.path)) > 1 and folder.resolve() != clip.path.resolve():
            notes = [f"Reading the images in {folder}, and not {listed([path.name for path in loose], 3)} beside it."]
    elif clip.path and clip.path.is_dir():
        folder = clip.path
    if folder:  # A camera file may name images in subfolders.
        inner = {PurePosixPath(entry.name or "").parent for entry in entries} - {PurePosixPath()}
        subfolders = [folder / sub for sub in inner if not sub.is_absolute() and ".." not in sub.parts]
        files = [*(files or list_images(folder)), *(f for sub in subfolders if sub.is_dir() for f in list_images(sub))]
        if not files:
            raise nothing_to_read(folder, "holds no images")
    photos, beside = split_masks(files)
    frames = [LazyFrame(f.relative_to(folder or f.parent).as_posix(), f, mask=beside.get(f)) for f in photos]
    if folder:
        frames.sort(key=lambda frame: ([], frame.name) if plain else natural_order(frame.name))
    return Scene(clip.name, clip.path, frames, notes=notes)


def _own_cameras(clip: Clip) -> Path | None:
    """Those in a clip's folder, or beside it. Beside an `images` folder, they are not for the loose pictures."""
    if clip.path is None or (clip.kind == "stills" and image_copies(clip.path)):
        return None
    beside = clip.path.parent / f"{clip.path.name}.txt"
    return beside if is_re10k(beside) else find_cameras(clip.path)


def _scene_of(cameras: Path) -> Path:
    """The folder of the scene that a camera file or a COLMAP model belongs to."""
    if not cameras.is_dir():
        return cameras.parent
    return next((up.parent for up in (cameras, cameras.parent) if up.name == "sparse"), cameras)


def _size(scene: Scene, index: int) -> tuple[int, int]:
    if index >= len(scene):
        raise CovisError(f"{scene.name} has {len(scene)} frames, but there are more cameras")
    source = scene.frames[index].source
    if isinstance(source, Path):
        header = image_header(source)
        return header.size[::-1] if header.turns % 2 else header.size
    (frame,) = scene.read([index])
    return frame.width, frame.height


def _with(scene: Scene, part: str, values: Sequence[Any], notes: Sequence[str] = (), what: str = "") -> Scene:
    if len(values) != len(scene):
        raise CovisError(f"{scene.name} has {len(scene)} frames, but there are {len(values)} {what}")
    frames = [replace(frame, **{part: value}) for frame, value in zip(scene.frames, values, strict=True)]
    return replace(scene, frames=frames, notes=[*scene.notes, *notes])


def _with_maps(scene: Scene, part: str, maps: Maps | None, list_files: Callable[[Path], list[Path]]) -> Scene:
    if maps is None:
        return scene
    if not isinstance(maps, str | PathLike):
        return _with(scene, part, list(maps), what=f"{part}s")
    folder = Path(maps)
    subfolders = sorted({folder / PurePosixPath(name).parent for name in scene.names} - {folder})
    files = [file for sub in (folder, *filter(Path.is_dir, subfolders)) for file in list_files(sub)]
    return _with(scene, part, *tie_maps(scene.names, files, folder, f"{part}s"))


def _with_depths(scene: Scene, depths: Maps | None, any_scale: bool) -> Scene:
    if any_scale and isinstance(depths, str | PathLike) and (file := Path(depths)).suffix.lower() == ".npz":
        maps = list(read_predicted_depths(file))
        if len(maps) == len(scene):  # Its program, like LLFF's, sorts the images' names as plain strings.
            maps = [maps[place] for place in np.argsort(np.argsort(scene.names, kind="stable"))]
        return replace(_with(scene, "depth", maps, what=f"depths in {file}"), camera_files=[*scene.camera_files, file])
    endings = (".npy", ".png") if any_scale else (".npy",)

    def files(folder: Path) -> list[Path]:
        """Of one kind, as a program may save a picture beside each array."""
        kinds = ([path for path in list_folder(folder) if path.suffix.lower() == ending] for ending in endings)
        return next(filter(None, kinds), [])

    return _with_maps(scene, "depth", depths, files)


def _with_masks(scene: Scene, masks: Maps) -> Scene:
    if isinstance(masks, np.ndarray | Tensor) and masks.ndim == 2:
        return _with(scene, "mask", [masks] * len(scene))
    if not isinstance(masks, str | PathLike) or not (file := Path(masks)).is_file():
        return _with_maps(scene, "mask", masks, list_images)
    if (clip := find_clips([file])[0]).kind != "video":
        return _with(scene, "mask", [file] * len(scene))
    frames = _video(clip)[0].read(long_side=_MASK_VIDEO_SIDE)
    keeps = [(frame.image.amax(0) > 0.5 if frame.mask is None else frame.mask).numpy() for frame in frames]
    return replace(_with(scene, "mask", keeps, what=f"in the mask video {file}"), mask_video=file)


def _own_masks(scene: Scene, entries: list[CameraEntry], file: Path | None) -> Scene:
    """Those that the camera file names, or that lie beside the photos, or else in the scene's `masks` folder."""
    if file and any(entry.mask for entry in entries):
        tied = tie_cameras(scene.names, entries, file, files=not scene.is_video)[0]
        scene = _with(scene, "mask", [entry and entry.mask for entry in tied])
    elif scene.path and scene.path.is_dir() and not any(frame.mask for frame in scene.frames):
        within = file and scene.path.resolve().parent == _scene_of(file).resolve()
        if folders := image_copies(_scene_of(file) if file and within else scene.path, "masks"):
            try:
                scene = _with_maps(scene, "mask", folders[0], list_images)
            except CovisError as error:
                return replace(scene, notes=[*scene.notes, f"The masks are not used: {error}."])
    # A mask with an orientation of its own has been turned already.
    return _with(scene, "mask_as_stored", [bool(file and f.mask and not _is_turned(f.mask)) for f in scene.frames])


def _is_turned(mask: Any) -> bool:
    return mask.suffix.lower() != ".png" and image_header(mask).turns > 0


def _with_usable_cameras(scene: Scene, pixel_aspect: float, protocol: bool) -> Scene:
    """Near the origin, and with square pixels where they describe a video's stored ones."""
    if not (entries := [frame.entry for frame in scene.frames if frame.entry]):
        return scene
    # Stored rotations are orthonormal only to about 1e-7, which is a metre at the distances of map coordinates.
    positions = np.array([np.linalg.solve(entry.camera.rotation, -entry.camera.translation) for entry in entries])
    centre, spread = positions.mean(0), np.linalg.norm(positions.std(0))
    far = _FAR * spread < np.linalg.norm(centre) < 1e12 * spread
    offset = centre.round(-int(np.floor(np.log10(spread)))) if far else np.zeros(3)
    shown = _size(_with(scene, "entry", [None] * len(scene)), 0) if pixel_aspect != 1 else None

    def usable(entry: CameraEntry) -> CameraEntry:
        camera = entry.camera.shifted(offset)
        if shown and same_shape((camera.width * pixel_aspect, camera.height), shown):
            camera = camera.resized(*shown)
        return replace(entry, camera=camera, distortion=Distortion() if protocol else entry.distortion)

    return replace(
        _with(scene, "entry", [frame.entry and usable(frame.entry) for frame in scene.frames]), offset=offset
    )
