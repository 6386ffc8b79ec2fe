"""Writing video that ordinary players open: H.264 in 4:2:0, with even sides."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from covis.geometry.arrays import RgbImage
from covis.runtime.device import threaded_map


def write_mp4(path: Path, pictures: Iterable[RgbImage], width: int, height: int, fps: int) -> None:
    """Encodes on other threads while `pictures` are made. An odd side gains a copy of its last row or column."""
    import av
    from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, VideoReformatter

    with av.open(str(path.resolve()), "w", "mp4", {"movflags": "+faststart"}) as file:
        stream = file.add_stream("libx264", rate=fps, options={"crf": "18", "preset": "veryfast"})
        codec, converter = stream.codec_context, VideoReformatter()
        codec.width, codec.height, codec.pix_fmt = width + width % 2, height + height % 2, "yuv420p"
        # Players guess the colours of an untagged video from its size.
        codec.colorspace, codec.color_range = Colorspace.ITU709, ColorRange.MPEG
        codec.color_primaries, codec.color_trc = ColorPrimaries.BT709, ColorTrc.IEC61966_2_1
        codec.thread_type = "FRAME"

        def encode(picture: RgbImage) -> list[av.Packet]:
            even = np.pad(picture, [(0, height % 2), (0, width % 2), (0, 0)], mode="edge")
            frame = av.VideoFrame.from_ndarray(even, format="rgb24")
            return stream.encode(
                converter.reformat(
                    frame, format="yuv420p", dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG
                )
            )

        for packets in threaded_map(encode, pictures, workers=1):
            file.mux(packets)
        file.mux(stream.encode())
