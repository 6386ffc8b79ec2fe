"""A scene: frames in order, with whatever is known about them. Every command reads its input as one."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from torch import Tensor

from covis.data.lenses import pinhole_camera, pinhole_view
from covis.data.maps import MapSource, read_depth, read_mask
from covis.formats.cameras.entry import CameraEntry
from covis.formats.images import ImageHeader, image_header, read_animation, read_image
from covis.formats.listing import VIDEO_SUFFIXES
from covis.formats.video import DamagedVideo, read_video, whole_frames
from covis.geometry.arrays import Vector
from covis.geometry.camera import Camera, same_shape
from covis.geometry.frame import Frame, as_frame
from covis.geometry.view import View
from covis.runtime.device import threaded_map
from covis.runtime.errors import listed


@dataclass(frozen=True, eq=False)
class LazyFrame:
    """A frame that has not been read yet."""

    name: str
    source: Path | int | np.ndarray | Tensor | Frame
    """An image file, a position in the scene's video, or pixels."""
    entry: CameraEntry | None = None
    mask: MapSource | None = None
    depth: MapSource | None = None
    mask_as_stored: bool = False
    """Whether the mask goes with a camera file, and so lies on the pixels as they are stored."""

    @cached_property
    def _header(self) -> ImageHeader | None:
        return image_header(self.source) if isinstance(self.source, Path) else None

    @property
    def _turns(self) -> int:
        """From the pixels that the camera describes to upright ones. Those are the stored ones if their shape fits."""
        header, camera = self._header, self.entry and self.entry.camera
        return header.turns if header and camera and same_shape(header.size, (camera.width, camera.height)) else 0

    @property
    def camera(self) -> Camera:
        """A pinhole camera for the upright picture, at the size that its file states."""
        assert self.entry
        return pinhole_camera(self.entry).turned(self._turns)

    def read(self, long_side: int | None, profile: bool) -> Frame:
        if isinstance(self.source, Path):
            # Pictures that EXIF calls mirrored stay as their cameras saw them.
            stored = self.entry and self._header and self._turns == self._header.turns
            frame = read_image(self.source, upright=not stored, long_side=long_side, profile=profile)
            return self.finished(frame.turned(self._turns), long_side)
        assert not isinstance(self.source, int)
        frame = self.source if isinstance(self.source, Frame) else as_frame(self.name, self.source)
        return self.finished(frame.map(lambda plane: plane.detach().to("cpu", copy=plane.is_inference())), long_side)

    def finished(self, frame: Frame, long_side: int | None) -> Frame:
        """The upright picture with its maps, and without distortion."""
        frame = replace(frame.within(long_side) if long_side else frame, name=self.name)
        keep = None if self.mask is None else self._upright(read_mask(self.mask), frame, self.mask_as_stored)
        depth = None if self.depth is None else self._upright(read_depth(self.depth), frame, False)
        frame = frame.with_maps(keep, depth)
        return pinhole_view(frame.turned(-self._turns), self.entry).frame.turned(self._turns) if self.entry else frame

    def _upright(self, values: np.ndarray, frame: Frame, as_stored: bool) -> np.ndarray:
        """A map lies on the stored pixels or on the upright ones. Its shape decides, where it can."""
        if not self._header or values.ndim != 2 or not values.size:
            return values
        size = values.shape[1], values.shape[0]
        stored = same_shape(size, self._header.size) and (as_stored or not frame.has_shape_of(*size))
        return np.rot90(values, self._header.turns) if stored else values


@dataclass(frozen=True, eq=False)
class Scene:
    """Frames are upright, in sRGB, and without lens distortion if they have cameras. `load_scene` makes one."""

    name: str
    path: Path | None
    """Its folder or video."""
    frames: Sequence[LazyFrame]
    camera_files: Sequence[Path] = ()
    offset: Vector = field(default_factory=lambda: np.zeros(3))
    """Where the cameras' origin lies in the coordinates that they were given in."""
    notes: Sequence[str] = ()
    """What the user should be told about how the scene was read."""
    damage: str | None = None
    """If this is set, the frames are not read unless the scene is `salvaged`."""
    profiles: bool = True
    """Whether embedded colour profiles are applied."""
    mask_video: Path | None = None

    def __len__(self) -> int:
        return len(self.frames)

    @property
    def names(self) -> list[str]:
        return [frame.name for frame in self.frames]

    @property
    def labels(self) -> list[str]:
        """What scores call the frames: their files' names, or else their positions."""
        return [
            f.name if isinstance(f.source, Path) else str(f.source if isinstance(f.source, int) else index)
            for index, f in enumerate(self.frames)
        ]

    @property
    def is_video(self) -> bool:
        return any(isinstance(frame.source, int) for frame in self.frames[:1])

    @property
    def is_posed(self) -> bool:
        return any(frame.entry for frame in self.frames)

    @property
    def cameras(self) -> list[Camera]:
        """Of a scene in which every frame has one: see `posed`."""
        return [frame.camera for frame in self.frames]

    @property
    def files(self) -> list[Path]:
        """All that it is read from."""
        parts = [self.path] * self.is_video + [part for f in self.frames for part in (f.source, f.mask, f.depth)]
        return [
            *(part for part in parts if isinstance(part, Path)),
            *self.camera_files,
            *filter(None, [self.mask_video]),
        ]

    def select(self, indices: Iterable[int]) -> "Scene":
        return replace(self, frames=[self.frames[index] for index in indices])

    def posed(self) -> "Scene":
        """Without the frames that have no camera, if any has one."""
        if not self.is_posed or not (lacking := [frame.name for frame in self.frames if not frame.entry]):
            return self
        notes = [*self.notes, f"There is no camera for {listed(lacking)}: left out."]
        return replace(self, frames=[frame for frame in self.frames if frame.entry], notes=notes)

    def salvaged(self) -> "Scene":
        """The frames of a damaged video that are whole."""
        assert self.path
        whole = set(whole_frames(self.path))
        return replace(self, frames=[frame for frame in self.frames if frame.source in whole], damage=None)

    def read(self, indices: Iterable[int] | None = None, long_side: int | None = None) -> Iterator[Frame]:
        """Decode all the frames, or those at these indices, one at a time and no larger than `long_side`.

        For a video the indices must rise.
        """
        frames = self.frames if indices is None else self.select(indices).frames
        if self.is_video:
            return self._read_video(frames, long_side, every=indices is None)
        return threaded_map(lambda frame: frame.read(long_side, self.profiles), frames, 2)

    def views(self, indices: Iterable[int] | None = None, long_side: int | None = None) -> list[View]:
        """The frames that `read` gives, with their cameras."""
        chosen = self if indices is None else self.select(indices)
        return list(map(View, chosen.read(range(len(chosen)), long_side), chosen.cameras))

    def _read_video(self, frames: Sequence[LazyFrame], long_side: int | None, every: bool) -> Iterator[Frame]:
        assert self.path
        if self.damage:
            raise DamagedVideo(self.damage)
        wanted = {frame.source for frame in frames if isinstance(frame.source, int)}
        if self.path.suffix.lower() in VIDEO_SUFFIXES:
            decoded = read_video(self.path, wanted, long_side)
        else:
            decoded = (frame for index, frame in enumerate(read_animation(self.path)) if index in wanted)
        for lazy in frames:
            if (frame := next(decoded, None)) is not None:
                yield lazy.finished(frame, long_side)
            elif not every or lazy.entry:  # A trimmed video can hold packets that never show.
                raise DamagedVideo(f"{self.path} is damaged: frame {lazy.source} cannot be decoded")
