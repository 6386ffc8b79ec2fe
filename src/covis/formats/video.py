"""Video files, decoded one frame at a time."""

from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np

from covis.geometry.frame import Frame, as_frame
from covis.runtime.errors import CovisError, reading
from covis.runtime.limits import MAX_IMAGE_PIXELS, require_at_most

VIDEO_SUFFIXES = frozenset({".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ogv", ".webm", ".wmv"})


def _open(path: Path) -> av.container.InputContainer:
    # A playlist saved under a video's name must not reach the network.
    container = av.open(str(path.resolve()), options={"protocol_whitelist": "file"})
    if not container.streams.video:
        container.close()
        raise CovisError(f"{path} holds no video")
    return container


def count_frames(path: Path) -> int | None:
    """As the header states it, if it does."""
    with reading(path, "a video"), _open(path) as container:
        return container.streams.video[0].frames or None


def count_packets(path: Path) -> int:
    """The number of frames that the file really holds, without decoding them."""
    with reading(path, "a video"), _open(path) as container:
        return sum(packet.size > 0 and not packet.is_discard for packet in container.demux(video=0))


def read_video(path: Path, wanted: Container[int] | None = None, long_side: int | None = None) -> Iterator[Frame]:
    """Frames as a player shows them: upright. Only the `wanted` ones are converted, and no larger than `long_side`."""
    with reading(path, "a video"), _open(path) as container:
        stream = container.streams.video[0]
        codec = stream.codec_context
        require_at_most(codec.width * codec.height, MAX_IMAGE_PIXELS, f"pixels in a frame of {path}")
        for index, frame in enumerate(container.decode(stream)):
            if wanted is None or index in wanted:
                size: dict[str, Any] = {}
                if long_side and (factor := long_side / max(frame.width, frame.height)) < 1:
                    width, height = (max(round(factor * side), 1) for side in (frame.width, frame.height))
                    size = {"width": width, "height": height, "interpolation": "BICUBIC"}
                pixels = frame.to_ndarray(format="rgb24", **size)
                yield as_frame(str(index), np.rot90(pixels, round(frame.rotation / 90)))
