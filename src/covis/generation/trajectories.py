"""Camera paths that start at the input, in the model's units."""

import numpy as np
from scipy.spatial.transform import Rotation

from covis.geometry.camera import Camera
from covis.runtime.errors import CovisError

FIELD_OF_VIEW = 60.0
"""About that of RealEstate10K's frames, across their short side."""
_AMOUNTS = {"orbit": 15.0, "dolly": 1.0, "pan": 30.0}
_ORBIT_RADIUS = 4.0  # So that the default orbit is one unit long, as a window of training frames is.


def named_path(kind: str, frames: int, amount: float | None, field_of_view: float) -> list[Camera]:
    """The input's camera, at the origin, and `frames` more. `amount` is in degrees to the right, or units forward."""
    if not 1 <= field_of_view <= 170:
        raise CovisError(f"the field of view must be from 1 to 170 degrees, not {field_of_view}")
    if not np.isfinite(amount or 0):
        raise CovisError(f"the amount must be a finite number, not {amount}")
    focal = 1 / np.tan(np.radians(field_of_view) / 2)
    lens, forward = Camera(2, 2, focal, focal, 1, 1), np.array([0.0, 0, 1])

    def camera(done: float) -> Camera:
        if kind == "dolly":
            return lens.placed(np.eye(3), done * forward)
        turn = Rotation.from_euler("y", done, degrees=True).as_matrix()
        if kind == "pan":
            return lens.placed(turn.T, np.zeros(3))
        return lens.placed(turn, _ORBIT_RADIUS * (forward - turn[2]))

    return [camera(done) for done in np.linspace(0, _AMOUNTS[kind] if amount is None else amount, frames + 1)]
