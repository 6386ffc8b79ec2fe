"""A sequence's error maps, small enough to keep them all, and drawn over its frames."""

import base64
from dataclasses import dataclass, field

import cv2
import numpy as np
from jaxtyping import UInt8

from covis.consistency.results import PairScore
from covis.geometry.arrays import RgbImage
from covis.geometry.camera import pixel_centres
from covis.geometry.sampling import sample
from covis.report.pictures import HEAT, NOT_COMPARED, reduced

Levels = UInt8[np.ndarray, "height width"]
"""0 where nothing was compared, and then the error from 0 to 1."""
_SIDE, _STEPS = 192, 32
_ERRORS = np.linspace(0, 1, _STEPS + 1)
# Consistent pixels stay clear, so the dark end of the heat colours is not needed.
COLOURS = np.vstack([NOT_COMPARED, HEAT[np.interp(_ERRORS, [0, 1], [110, 255]).astype(int)]]).astype(np.uint8)
OPACITIES = np.array([0.6, *np.interp(_ERRORS, [0.03, 0.4], [0, 0.85])], np.float32)


@dataclass(frozen=True)
class ErrorMaps:
    pictures: dict[str, str] = field(default_factory=dict)
    """PNG files in base64, so that they can be stored as JSON."""

    def add(self, pair: PairScore) -> None:
        for (own, other), found in zip(directions(pair), pair.maps, strict=False):
            levels = ((1 + _STEPS * found.error.clip(0, 1)).round() * found.overlap).astype(np.uint8)
            self.pictures[f"{own}-{other}"] = base64.b64encode(cv2.imencode(".png", reduced(levels, _SIDE))[1]).decode()

    def get(self, own: int, other: int) -> Levels | None:
        """The error in frame `own` against frame `other`."""
        text = self.pictures.get(f"{own}-{other}")
        return (
            None
            if text is None
            else cv2.imdecode(np.frombuffer(base64.b64decode(text), np.uint8), cv2.IMREAD_GRAYSCALE)
        )


def directions(pair: PairScore) -> list[tuple[int, int]]:
    """The frame that each of a pair's maps lies on, and the other."""
    return [(pair.first, pair.second), (pair.second, pair.first)]


def overlaid(picture: RgbImage, levels: Levels) -> RgbImage:
    colours, opacities = (cv2.resize(table[levels], picture.shape[1::-1]) for table in (COLOURS, OPACITIES))
    return cv2.blendLinear(colours, picture, opacities, 1 - opacities)


def carried(levels: Levels, source: RgbImage, target: RgbImage) -> Levels:
    """A map of `source`, moved by optical flow to the nearby frame `target`."""
    height, width = levels.shape
    greys = (cv2.cvtColor(cv2.resize(picture, (_SIDE, _SIDE)), cv2.COLOR_RGB2GRAY) for picture in (target, source))
    flow = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_FAST).calc(*greys, None)
    moves = cv2.resize(flow, (width, height)) * np.array([width, height]) / _SIDE
    return sample(levels, pixel_centres(height, width) + moves, nearest=True)
