"""One sequence for a page: its timeline, its faults with their pictures, and its frames under their error maps."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from covis.consistency.results import Header, PairScore, SequenceScore
from covis.data.scene import Scene
from covis.formats.mp4 import write_mp4
from covis.geometry.arrays import RgbImage
from covis.geometry.frame import to_bytes
from covis.report.error_maps import ErrorMaps, Levels, carried, directions, overlaid
from covis.report.faults import Fault, find_faults, telling_pairs
from covis.report.pictures import data_url, reduced
from covis.report.tables import figure
from covis.runtime.limits import MAX_FPS
from covis.runtime.progress import track

_VIDEO_SIDE, _PAGE_SIDE = 640, 400
_PAGE_STOPS, _STOPS = 480, (8, 60)  # Frames in all of a page's scrubbers, and the least and most in one.
_STOPS_A_FAULT = 2  # So many times fewer faults have pictures.
_CLIP_FRAMES, _PHOTO_FPS = 8, 2  # Fewer photos get no video, and the rest are shown at this rate.
_TICKS = 4
_UNMATCHED = 198, 40, 40


@dataclass(frozen=True)
class Timeline:
    """What can be said of a sequence without its pictures."""

    sequence: SequenceScore
    header: Header
    times: Sequence[float] | None

    @cached_property
    def faults(self) -> list[Fault]:
        return find_faults(self.sequence, self.header)

    def label(self, index: int) -> str:
        return f"{self.times[index]:.2f} s" if self.times else self.sequence.frames[index]

    def name(self, index: int) -> str:
        """A video's frame has its time, and the number that the result files know it by."""
        own = self.sequence.frames[index]
        return f"{self.label(index)} (frame {own})" if self.times else f"frame {own}" if own.isdecimal() else own

    def percent(self, index: float) -> float:
        return round(100 * index / (len(self.sequence.frames) - 1), 2)

    @property
    def ticks(self) -> list[int]:
        """Evenly spaced frames."""
        last = len(self.sequence.frames) - 1
        return list(range(0, last + 1, -(-last // (_TICKS - 1))))

    @property
    def blamed(self) -> list[int]:
        return sorted({frame for fault in self.faults for frame in fault.blamed})


@dataclass
class Replay:
    timeline: Timeline
    stops: dict[int, tuple[str, str, str | None]] = field(default_factory=dict)
    """By frame: a caption, and the data addresses of the frame and of any overlay."""
    exhibits: dict[PairScore, list[str]] = field(default_factory=dict)
    """For the first faults, or else the worst pair: both frames, and then their overlays."""
    video: str | None = None


def replay(timeline: Timeline, scene: Scene, maps: ErrorMaps, folder: Path, video: str, sharing: int) -> Replay:
    """Go through the frames once.

    Args:
        timeline: Of the scored sequence.
        scene: Its frames.
        maps: Of its pairs.
        folder: That of the page.
        video: The name there for a video of the overlay. A few photos get none.
        sharing: How many sequences the page replays.
    """
    sequence, stops = timeline.sequence, int(np.clip(_PAGE_STOPS // sharing, *_STOPS))
    matched = [pair for pair in sequence.pairs if pair.status == "ok"]
    worst = sorted(matched, key=lambda pair: -timeline.header.badness(pair.counted_score))[:1]
    shown = [fault.pair for fault in timeline.faults[: stops // _STOPS_A_FAULT]] or worst
    held: dict[int, RgbImage] = {}
    wanted = {frame for pair in shown for frame in (pair.first, pair.second)}
    at_stops = wanted | set(np.linspace(0, len(sequence.frames) - 1, stops).round().astype(int).tolist())
    result = Replay(timeline)

    def pictures() -> Iterator[RgbImage]:
        for index, (plain, marked, caption) in enumerate(_frames(timeline, scene, maps)):
            if index in at_stops:
                result.stops[index] = caption, _address(plain), None if marked is None else _address(marked)
            if index in wanted:
                held[index] = reduced(plain, _PAGE_SIDE)
            yield _captioned(plain if marked is None else marked, caption)

    frames = pictures()
    if scene.is_video or len(sequence.frames) >= _CLIP_FRAMES:
        first, times, result.video = next(frames), timeline.times, video
        size, fps = (
            (first.shape[1], first.shape[0]),
            (len(times) - 1) / max(times[-1] - times[0], 1e-3) if times else _PHOTO_FPS,
        )
        fitted = (np.asarray(ImageOps.pad(Image.fromarray(picture), size)) for picture in chain([first], frames))
        (folder / video).parent.mkdir(parents=True, exist_ok=True)
        write_mp4(folder / video, fitted, *size, int(np.clip(round(fps), 1, MAX_FPS)))
    else:
        list(frames)
    for pair in shown:
        found = [(held[own], maps.get(own, other)) for own, other in directions(pair)]
        overlays = [overlaid(picture, levels) for picture, levels in found if levels is not None]
        result.exhibits[pair] = list(map(data_url, [picture for picture, _ in found] + overlays))
    return result


def _frames(timeline: Timeline, scene: Scene, maps: ErrorMaps) -> Iterator[tuple[RgbImage, RgbImage | None, str]]:
    """Each frame, its overlay and a caption. Between the ends of a pair, the first's map moves with the picture."""
    sequence, chosen = timeline.sequence, _chosen_pairs(timeline)
    by_motion = [pair for pair in sequence.pairs if sequence.pairing == "motion"]
    starts: dict[int, RgbImage] = {}
    read = track(scene.read(long_side=_VIDEO_SIDE), f"Drawing the errors of {scene.name}", len(scene))
    for index, frame in zip(range(len(sequence.frames)), read, strict=False):
        plain, name = (
            to_bytes((frame if timeline.header.preset == "rigid" else frame.centre_square()).image),
            timeline.name(index),
        )
        if any(pair.first == index for pair in by_motion):
            starts[index] = plain
        pair = chosen.get(index) or next((p for p in reversed(by_motion) if p.first < index < p.second), None)
        levels: Levels | None = None
        if pair is None:
            caption = f"{name}: not scored"
        elif index in (pair.first, pair.second):
            other = pair.first + pair.second - index
            levels, caption = maps.get(index, other), f"{name} against {timeline.name(other)}: {outcome(pair)}"
        else:
            levels = maps.get(pair.first, pair.second)
            levels = None if levels is None else carried(levels, starts[pair.first], plain)
            caption = f"{name}, with the result of {timeline.name(pair.first)}: {outcome(pair)}"
        if pair and pair.score is None:
            yield (
                plain,
                cv2.rectangle(plain.copy(), (0, 0), plain.shape[1::-1], _UNMATCHED, len(plain) // 16 + 1),
                caption,
            )
        else:
            yield plain, None if levels is None else overlaid(plain, levels), caption


def outcome(pair: PairScore) -> str:
    return figure(pair.counted_score) if pair.status == "ok" else pair.status


def _chosen_pairs(timeline: Timeline) -> dict[int, PairScore]:
    """Each frame shows its worst pair, but not one for which only the other frame is blamed if it has another."""
    blamed = {fault.pair: fault.blamed for fault in timeline.faults}
    telling, own = set(telling_pairs(timeline.sequence)), defaultdict(list)
    for pair in timeline.sequence.pairs:
        for frame in (pair.first, pair.second):
            is_own = frame in (blamed.get(pair) or [frame])
            own[frame].append(
                ((pair in telling, is_own, pair.score is None, timeline.header.badness(pair.counted_score)), pair)
            )
    return {frame: max(pairs, key=lambda each: each[0])[1] for frame, pairs in own.items()}


def _address(picture: RgbImage) -> str:
    return data_url(reduced(picture, _PAGE_SIDE))


def _captioned(picture: RgbImage, caption: str) -> RgbImage:
    """With a strip of text below."""
    strip, font = np.zeros((24, picture.shape[1], 3), np.uint8), cv2.FONT_HERSHEY_SIMPLEX
    text = caption.encode("ascii", "replace").decode()
    size = min(0.5, (picture.shape[1] - 8) / cv2.getTextSize(text, font, 1, 1)[0][0])
    return np.vstack([picture, cv2.putText(strip, text, (4, 17), font, size, (255, 255, 255), 1, cv2.LINE_AA)])
