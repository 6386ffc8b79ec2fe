"""Where the middle one of three views should see its tracks, if all three are one pinhole camera's.

A projective camera would take much of a deformation for its own, and so would depths that the middle view had a say in.
"""

import cv2
import numpy as np
from jaxtyping import Float
from scipy.optimize import least_squares

from covis.consistency.three_views import Others, Tracks
from covis.geometry.camera import homogenise

_NOISE = 0.3  # Pixels. Tracks that miss by more count for less.
_LENS_PULL, _ZOOM_PULL = 1.0, 10.0  # Pixels of cost for each e-fold change of the focal length. Tracks overrule both.
_HEADINGS = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [0.7, 0.7, 0], [0.7, -0.7, 0]])
"""Directions of travel to start from: with little parallax, the fit has several minima."""
_TRIAL, _FINAL = 20, 30  # The most steps from each start, and then from the best.


def misses_of_outer_scene(tracks: Tracks, size: tuple[int, int]) -> Others:
    """By how many pixels the middle view, and then the last, miss the scene that the first and the last show.

    Args:
        tracks: In the middle view, the first and the last.
        size: The views' width and height.
    """
    middle, first, last = tracks - np.divide(size, 2)

    def misses(cameras: Float[np.ndarray, "15"]) -> Others:
        """Of the first view, the log focal length; of each other, the rotation, the translation and the log zoom."""
        focal = max(size) * np.exp(cameras[0])
        rays, found, inverse_depth = homogenise(first / focal), [], None
        for seen, camera in zip((last, middle), cameras[1:].reshape(2, 7), strict=True):
            turned, shift, zoomed = rays @ cv2.Rodrigues(camera[:3])[0].T, camera[3:6], focal * np.exp(camera[6])
            offsets, lines = seen * turned[:, 2:] - zoomed * turned[:, :2], zoomed * shift[:2] - seen * shift[2]
            if inverse_depth is None:
                inverse_depth = (offsets * lines).sum(1, keepdims=True) / ((lines**2).sum(1, keepdims=True) + 1e-9)
            found.append((offsets - inverse_depth * lines) / (turned[:, 2:] + inverse_depth * shift[2]))
        return np.stack(found[::-1])

    def residuals(cameras: Float[np.ndarray, "15"]) -> Float[np.ndarray, " residuals"]:
        priors = _LENS_PULL * cameras[0], *(_ZOOM_PULL * cameras[7::7]), np.linalg.norm(cameras[4:7]) - 1
        return np.append(misses(cameras), priors)

    def fitted(start: Float[np.ndarray, "15"], steps: int) -> tuple[float, Float[np.ndarray, "15"]]:
        fit = least_squares(residuals, start, loss="soft_l1", f_scale=_NOISE, max_nfev=steps)
        return fit.cost, fit.x

    trials = [fitted(np.r_[0, 0, 0, 0, heading, 0, 0, 0, 0, heading / 2, 0], _TRIAL) for heading in _HEADINGS]
    return misses(fitted(min(trials, key=lambda trial: trial[0])[1], _FINAL)[1])
