"""Which frames of a video, or of a long run of photos, are worth placing."""

from collections.abc import Iterable

import cv2
import numpy as np

from covis.geometry.frame import Frame, to_bytes

GLANCE_SIDE = 240
_LEAST_STEP = 0.004  # In long sides. Frames closer than this show nothing new.


def key_frames(frames: Iterable[Frame], count: int) -> list[int]:
    """At most `count`, in even steps of motion so that a pause gets no more than a sweep: the sharpest of each step."""
    flow = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    moves, sharpness, previous, shape = [], [], None, None
    for frame in frames:
        shape = shape or tuple(
            max(round(GLANCE_SIDE * s / max(frame.width, frame.height)), 32) for s in (frame.width, frame.height)
        )
        grey = cv2.cvtColor(to_bytes(frame.resized(*shape).image), cv2.COLOR_RGB2GRAY)
        shifts = np.zeros((1, 2)) if previous is None else flow.calc(previous, grey, None)
        moves.append(np.linalg.norm(shifts, axis=-1).mean() / GLANCE_SIDE)
        sharpness.append(cv2.Laplacian(grey, cv2.CV_32F).std())
        previous = grey
    travelled = np.cumsum(moves)
    steps = np.linspace(0, travelled[-1], int(np.clip(travelled[-1] / _LEAST_STEP + 1, 2, count)))
    spacing, chosen = max(steps[1], 1e-9), set()
    for place in steps:
        gaps = np.abs(travelled - place)
        near = np.flatnonzero(gaps <= gaps.min() + 0.3 * spacing)
        chosen.add(int(near[np.argmax(np.take(sharpness, near))]))
    return sorted(chosen)
