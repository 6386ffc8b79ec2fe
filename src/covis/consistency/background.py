"""Finding a plain background, such as the white behind a rendered object."""

from dataclasses import replace

import cv2
import numpy as np
import torch

from covis.geometry.frame import Frame

_PLAIN = 3 / 255
_BORDER_SHARE = 0.4
_TOLERANCE = 12 / 255


def without_background(frame: Frame) -> Frame:
    """Mask one flat colour that runs along much of the border, unless the frame has a mask already."""
    if frame.mask is not None:
        return frame
    image = frame.array()
    border = _border(image)
    colour = np.quantile(border, 0.5, axis=0, method="nearest")
    if (np.abs(border - colour).max(1) < _PLAIN).mean() < _BORDER_SHARE:
        return frame
    count, labels = cv2.connectedComponents(
        cv2.inRange(image, colour - _TOLERANCE, colour + _TOLERANCE), connectivity=4
    )
    outside = np.isin(np.arange(count), _border(labels))
    outside[0] = False
    return replace(frame, mask=torch.from_numpy(~outside[labels]))


def _border(image: np.ndarray) -> np.ndarray:
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])
