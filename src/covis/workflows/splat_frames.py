"""The frames of a scene that a splat is built from and tested on."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, count, islice, takewhile
from pathlib import Path

from covis.data.scene import Scene
from covis.data.splits import benchmark_split, key_views
from covis.formats.video import DamagedVideo
from covis.geometry.camera import Camera
from covis.geometry.frame import Frame
from covis.matching.key_frames import TRACKING_SIDE, every_frame, key_frames
from covis.matching.keypoints import Matches, Pair
from covis.matching.matchers import MATCHING_SIDE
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
from covis.workflows.command import say

_KEY_VIEWS, _MOST_KEY_FRAMES = 24, 48  # With no cameras, frames are added where the key views are weakly linked.
_AHEAD = 8  # Frames that are decoded at a time.


@dataclass(frozen=True)
class SplatFrames:
    frames: list[Frame]
    """The training frames, and then the test frames."""
    cameras: list[Camera] | None
    tests: int
    own_pictures: bool
    """Whether the cameras will describe pictures that the user does not have as files."""
    tracks: dict[Pair, Matches] = field(default_factory=dict)
    """Corners that were tracked from one of `frames` to another, in shares of the width and the height."""

    def saved_name(self, frame: Frame) -> str:
        """A name that its picture can be saved with."""
        fits = Path(frame.name).suffix.lower() in ({".png", ".jpg", ".jpeg"} if frame.alpha is None else {".png"})
        return frame.name if fits or not self.own_pictures else f"{frame.name}.png"


def read_splat_frames(scene: Scene, views: int | None, all_views: bool, size: int) -> SplatFrames:
    """`views` applies the benchmark split. Otherwise every frame trains, or 24 key views unless `all_views`."""
    try:
        return _read(scene, views, all_views, size)
    except DamagedVideo as error:
        whole = scene.salvaged()
        if len(whole) < 2:
            raise
        say([f"{error}. Using the {len(whole)} frames that are whole."])
        return _read(whole, views, all_views, size)


def _read_ahead(frames: Iterator[Frame]) -> Iterator[Frame]:
    """The frames, decoded on another thread while the earlier ones are tracked."""
    return chain.from_iterable(takewhile(bool, threaded_map(lambda _: list(islice(frames, _AHEAD)), count(), 1)))


def _read(scene: Scene, views: int | None, all_views: bool, size: int) -> SplatFrames:
    require_at_least(len(scene), 2, "the number of images")
    require_at_most(len(scene) * (scene.is_video or not scene.is_posed), MAX_CAPTURE_FRAMES, f"frames in {scene.name}")
    chosen, held_out = list(range(len(scene))), list[int]()
    tracks: dict[Pair, Matches] = {}
    if views is not None:
        chosen, held_out = benchmark_split(len(scene), views)
    elif len(scene) > _KEY_VIEWS and not all_views:
        if scene.is_posed:
            chosen = key_views(scene.cameras, _KEY_VIEWS)
        else:
            stream = track(_read_ahead(scene.read(long_side=TRACKING_SIDE)), "Choosing frames", len(scene))
            chosen, tracks = key_frames(stream, _KEY_VIEWS, _MOST_KEY_FRAMES)
        if len(chosen) < len(scene):
            say([f"Using {len(chosen)} key views of the {len(scene)} images. Pass --all-views to use all."])
    wanted = sorted(chosen + held_out)
    require_at_most(len(chosen), MAX_SPLAT_VIEWS, "training views")
    require_at_most(0 if scene.is_posed else len(wanted), MAX_PLACED_PHOTOS, "photos with no cameras")

    size = size if scene.is_posed else max(size, MATCHING_SIDE)
    read = dict(zip(wanted, track(scene.read(wanted, size), "Reading images", len(wanted)), strict=True))
    frames = [read[index] for index in chosen + held_out]
    for frame in frames:
        require_at_least(min(frame.width, frame.height), MIN_SIDE, f"the short side of {frame.name}")
    name, uses = Counter(frame.name for frame in frames).most_common(1)[0]
    if uses > 1:
        raise CovisError(f"{uses} views are named {name!r}: each needs a name of its own")
    if scene.is_video and not scene.is_posed and len(chosen) == len(scene):
        tracks = tracks or every_frame(frames).tracks
    cameras = scene.select(chosen + held_out).cameras if scene.is_posed else None
    users_have = isinstance(scene.frames[0].source, Path | Frame)
    return SplatFrames(frames, cameras, len(held_out), not (cameras and users_have), tracks)
