"""Rendered depth as numbers and as pictures."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

from covis.geometry.arrays import RgbImage
from covis.report.pictures import HEAT
from covis.splatting.raster.render import Rendering

_DARKEST = 40  # Black is kept for empty pixels.


def expected_depth(drawn: Rendering) -> Float[np.ndarray, "height width"]:
    """Along the optical axis, in the scene's units. It is 0 where the splat covers under half of the pixel."""
    return (drawn.depth / drawn.alpha).where(drawn.alpha >= 0.5, 0).numpy()


def depth_range(renderings: Iterable[Rendering]) -> tuple[float, float]:
    """Near and far, without outliers."""
    depths = np.concatenate([expected_depth(drawn)[::4, ::4].ravel() for drawn in renderings])
    near, far = np.quantile(depths[depths > 0], [0.01, 0.99]).tolist() if depths.any() else (1, 1)
    return near, max(far, 1.01 * near)


def depth_picture(drawn: Rendering, limits: tuple[float, float]) -> RgbImage:
    """Near is pale yellow and far is dark purple, evenly in log depth."""
    depth, (near, far) = expected_depth(drawn), limits
    nearness = np.log(far / depth.clip(near, far)) / np.log(far / near)
    return HEAT[np.where(depth > 0, _DARKEST + (255 - _DARKEST) * nearness, 0).astype(np.uint8)]
