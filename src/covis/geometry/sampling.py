"""Reading an image at arbitrary positions."""

import cv2
import numpy as np
from jaxtyping import Float, Shaped


def sample(
    image: Shaped[np.ndarray, "height width *channels"],
    positions: Float[np.ndarray, "rows columns 2"],
    *,
    nearest: bool = False,
) -> Shaped[np.ndarray, "rows columns *channels"]:
    """Bilinear unless `nearest`. Positions outside the image read its edge."""
    if image.dtype == bool:
        return sample(image.view(np.uint8), positions, nearest=True).view(bool)
    grid = np.clip(positions - 0.5, -1, max(image.shape[:2]), dtype=np.float32)
    return cv2.remap(
        image, grid, None, cv2.INTER_NEAREST if nearest else cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )


def distance(
    first: Float[np.ndarray, "*batch 2"], second: Float[np.ndarray, "*batch 2"]
) -> Float[np.ndarray, "*batch"]:
    offset = first - second
    return np.sqrt(offset[..., 0] ** 2 + offset[..., 1] ** 2)
