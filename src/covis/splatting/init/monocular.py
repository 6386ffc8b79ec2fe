"""Bringing a depth model's output into the scene's units."""

import numpy as np
from scipy.optimize import least_squares

from covis.geometry.arrays import Plane

_SAMPLE = 5000


def align_depth(predicted: Plane, relative: bool, measured: Plane) -> Plane | None:
    """Depth from a robust scale and shift of `predicted`, fitted to the measured pixels; None if they disagree.

    A relative prediction is fitted to inverse depth. Only depth is fitted, so points stay on their pixels' rays.
    """
    target = 1 / measured if relative else measured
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
    return 1 / fitted if relative else fitted
