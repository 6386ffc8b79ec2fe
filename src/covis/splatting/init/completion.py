"""Depth for the pixels that no second view confirms."""

import logging
from functools import partial

import numpy as np
from jaxtyping import Float

from covis.geometry.arrays import Plane
from covis.geometry.camera import pixel_centres
from covis.runtime.device import threaded_map
from covis.splatting.init.monocular import align_depth
from covis.splatting.training_data import BELIEVED, TrainingData
from covis.stereo.filling import smooth


def complete_depths(data: TrainingData) -> list[Plane]:
    """From the depth model, or else from the surfaces around. NaN for a view with no measured depth."""
    return list(threaded_map(partial(_complete, data), range(len(data.views))))


def _complete(data: TrainingData, index: int) -> Plane:
    frame, measured, model = data.views[index].frame, data.depths[index].depth, data.depth_model
    known = np.isfinite(measured)
    if not known.any():
        return measured
    guess = None if model is None else align_depth(model(frame.image).numpy(), model.relative, measured)
    if guess is None:
        if model:
            logging.getLogger("covis").warning(
                f"The depth model disagrees with the stereo in {frame.name}, so it is not used there."
            )
        guess = 1 / _continue_surfaces(1 / measured, frame.array())
    depth = np.where(known, measured, guess)
    return depth if data.weights is None else np.where(data.weights[index] < BELIEVED, np.nan, depth)


def _continue_surfaces(inverse_depth: Plane, image: Float[np.ndarray, "height width 3"]) -> Plane:
    """The nearby value, carried along the slope of a plane fitted to a wider neighbourhood."""
    known = np.isfinite(inverse_depth)
    usual = smooth(inverse_depth, known, image, reach=20, edge=0.02)
    weights = known / (1 + (np.nan_to_num(inverse_depth / usual - 1) / 0.03) ** 2)
    near, wide = (partial(smooth, weights=weights, guide=image, reach=r, edge=e) for r, e in ((40, 0.02), (150, 0.05)))
    x, y = np.moveaxis(pixel_centres(*known.shape) / max(known.shape), -1, 0)
    mean_x, mean_y, mean_z = wide(x), wide(y), wide(inverse_depth)
    xx, xy, yy = wide(x * x) - mean_x**2 + 1e-3, wide(x * y) - mean_x * mean_y, wide(y * y) - mean_y**2 + 1e-3
    xz, yz = wide(x * inverse_depth) - mean_x * mean_z, wide(y * inverse_depth) - mean_y * mean_z
    rise = ((yy * xz - xy * yz) * (x - near(x)) + (xx * yz - xy * xz) * (y - near(y))) / (xx * yy - xy * xy)
    low, high = np.quantile(inverse_depth[known], [0.01, 0.99])
    return (near(inverse_depth) + rise).clip(0.8 * low, 1.5 * high).astype(np.float32)
