"""Video files, decoded one frame at a time. PyAV is imported on first use: work on images does not need it."""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from covis.geometry.arrays import RgbImage
from covis.geometry.frame import Frame, as_frame
from covis.runtime.errors import CovisError, reading
from covis.runtime.limits import MAX_IMAGE_PIXELS, require_at_most

if TYPE_CHECKING:
    import av
    from av.video.reformatter import VideoReformatter

_EXACT_DURATIONS = "mov", "matroska"  # Other containers' durations may be estimates.
_SLACK_FRAMES = 2.5  # Muxers round the duration, and some count the decoder's delay in it.


class DamagedVideo(CovisError):
    """Some of its frames may still be whole: see `whole_frames`."""


@dataclass(frozen=True)
class VideoHeader:
    length: int
    """The frames that the file really holds."""
    pixel_aspect: float
    damage: str | None
    """What can be seen without decoding."""


def _open(path: Path) -> "av.container.InputContainer":
    import av

    # A playlist saved under a video's name must not reach the network.
    container = av.open(str(path.resolve()), options={"protocol_whitelist": "file"})
    if not container.streams.video:
        container.close()
        raise CovisError(f"{path} holds no video")
    return container


def require_video(path: Path) -> None:
    with reading(path, "a video"):
        _open(path).close()


def video_header(path: Path) -> VideoHeader:
    import av

    with reading(path, "a video"), _open(path) as container:
        stream, length, end = container.streams.video[0], 0, 0.0
        require_at_most(
            stream.codec_context.width * stream.codec_context.height, MAX_IMAGE_PIXELS, f"pixels in a frame of {path}"
        )
        for packet in container.demux():  # The sound may be the longer.
            length += packet.stream is stream and packet.size > 0 and not packet.is_discard
            if packet.pts is not None and packet.time_base:
                end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        stated, slack = (container.duration or 0) / av.time_base, _SLACK_FRAMES / float(stream.average_rate or 1)
        short = container.format.name.startswith(_EXACT_DURATIONS) and end < stated - slack
        damage = f"{path} is cut short: it holds {end:.2f} s of the {stated:.2f} s that it states" if short else None
        return VideoHeader(length, float(stream.sample_aspect_ratio or 1), damage)


def video_times(path: Path) -> list[float]:
    """When each frame is shown, in seconds from the first."""
    with reading(path, "a video"), _open(path) as container:
        packets = (packet for packet in container.demux(video=0) if packet.size and not packet.is_discard)
        times = sorted(float(p.pts * p.time_base) for p in packets if p.pts is not None and p.time_base)
        return [time - times[0] for time in times]


def read_video(path: Path, wanted: Container[int] | None = None, long_side: int | None = None) -> Iterator[Frame]:
    """Frames as a player shows them, in sRGB. Only the `wanted` ones are converted, and no larger than `long_side`."""
    from av.video.reformatter import VideoReformatter

    with reading(path, "a video"), _open(path) as container:
        converter, aspect = VideoReformatter(), float(container.streams.video[0].sample_aspect_ratio or 1)
        for index, (frame, whole) in enumerate(_decoded(container)):
            if wanted is None or index in wanted:
                if not whole:
                    raise DamagedVideo(f"{path} is damaged: frame {index} cannot be decoded whole")
                yield as_frame(str(index), _shown(frame, converter, aspect, long_side))


def whole_frames(path: Path) -> list[int]:
    with reading(path, "a video"), _open(path) as container:
        return [index for index, (_, whole) in enumerate(_decoded(container)) if whole]


def _decoded(container: "av.container.InputContainer") -> Iterator[tuple[Any, bool]]:
    """Each frame, and whether it is whole. A decoder hides damage, which then spreads until the next key frame."""
    import av

    stream, whole = container.streams.video[0], True
    stream.codec_context.thread_type = "FRAME"  # With slices on threads, H.264's decoder reports no damage.
    for packet in container.demux(stream):
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            whole = False
            yield None, whole
            continue
        for frame in frames:
            whole = (whole or frame.key_frame) and not frame.is_corrupt
            yield frame, whole


def _shown(frame: "av.VideoFrame", converter: "VideoReformatter", aspect: float, long_side: int | None) -> RgbImage:
    from av.sidedata.sidedata import Type as SideData
    from av.video.reformatter import ColorPrimaries, ColorTrc

    sides = np.array([frame.width * aspect, frame.height])
    width, height = (max(round(side), 1) for side in sides * min((long_side or np.inf) / sides.max(), 1))
    options: dict[str, Any] = {}
    if (width, height) != (frame.width, frame.height):
        options |= {"width": width, "height": height, "interpolation": "BICUBIC"}
    hdr = frame.color_trc in (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
    wide_gamut = frame.color_primaries in (ColorPrimaries.BT2020, ColorPrimaries.SMPTE431, ColorPrimaries.SMPTE432)
    if hdr or wide_gamut:
        options |= {"dst_color_trc": ColorTrc.IEC61966_2_1, "dst_color_primaries": ColorPrimaries.BT709}
    pixels = converter.reformat(frame, format="rgb24", **options).to_ndarray()
    if (matrix := frame.side_data.get(SideData.DISPLAYMATRIX)) is None:
        return pixels
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()  # (x, y) is shown at (ax + cy, bx + dy).
    pixels, across, down = (pixels.swapaxes(0, 1), c, b) if abs(b) > abs(a) else (pixels, a, d)
    return pixels[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]
