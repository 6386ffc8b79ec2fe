"""Bringing a depth map of unknown scale into the scene's units."""

from collections.abc import Collection

import numpy as np
from scipy.optimize import least_squares

from covis.geometry.arrays import Plane
from covis.stereo.filling import smooth

_SAMPLE = 5000
_CLOSE = 0.03  # A measured depth that is further than this from the prediction may be the wrong one.
_REACH = 0.08  # Of the long side: a model's errors change slowly across a picture.


def align_depth(predicted: Plane, measured: Plane, inverse: Collection[bool] = (False, True)) -> Plane | None:
    """Depth from `predicted`, fitted to the measured pixels; None if they disagree. NaN is unknown in all three.

    A robust scale and shift come first, and then a smooth correction. `inverse` says whether the prediction is inverse
    depth, and with both values the better fit is taken. Only depth is fitted, so points stay on their pixels' rays.
    """
    fits = [fit for kind in inverse if (fit := _scaled_and_shifted(predicted, measured, kind)) is not None]
    if not fits:
        return None
    errors = [np.log(measured / fit) for fit in fits]
    fit, error = min(zip(fits, errors, strict=True), key=lambda pair: np.nanmedian(np.abs(pair[1])))
    correction = np.zeros_like(fit)
    for close in (3 * _CLOSE, _CLOSE):
        weights = np.nan_to_num(1 / (1 + ((error - correction) / close) ** 2) ** 2)
        correction = smooth(error, weights, None, _REACH * max(fit.shape))
    return fit * np.exp(correction)


def _scaled_and_shifted(predicted: Plane, measured: Plane, inverse: bool) -> Plane | None:
    target = 1 / measured if inverse else measured
    known = np.flatnonzero(np.isfinite(target) & np.isfinite(predicted))
    x, y = (values.ravel()[known[:: len(known) // _SAMPLE + 1]].astype(np.float64) for values in (predicted, target))
    if len(x) < 20 or not x.std():
        return None
    centre, spread, unit = np.median(x), x.std(), np.median(y)
    x, y = (x - centre) / spread, y / unit
    scale, shift = least_squares(lambda line: (line[0] * x + line[1]) / y - 1, [0, 1], loss="soft_l1", f_scale=0.01).x
    if scale <= 0:
        return None
    low, high = np.quantile(y, [0.01, 0.99])
    fitted = (unit * (scale * (predicted - centre) / spread + shift).clip(low / 4, high * 4)).astype(np.float32)
    return 1 / fitted if inverse else fitted
