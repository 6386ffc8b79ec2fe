"""Keeping guesses out of the way: from no view near the capture may one stand in front of what was seen."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from covis.data.splits import key_views
from covis.geometry.arrays import Points
from covis.geometry.camera import Camera
from covis.geometry.capture import Capture
from covis.geometry.gaussians import Gaussians

_TURNS, _RISES = (-45, -22, 0, 22, 45), (-15, 0, 28)  # Degrees round the subject, from each of a few cameras.
_CAMERAS = 4
_CELLS, _SAMPLES = 20, 8000  # Along a lookout's long side; and points of the scene, which give a cell about 25.
_IN_FRONT = 0.9  # Of the depth of the nearest thing seen. A floor that runs on past the frames is not in the way.
_PUSH, _PUSHES = 1.35, 8


SUBJECT = 0.3
"""The radius of an orbit's subject, as a share of the cameras' distance."""
_BEYOND = 1.5  # In those distances: how far back from the subject a viewer may stand.

Blocks = Callable[[Float[Tensor, "n 3"], Float[Tensor, " n"]], Bool[Tensor, " n"]]
"""Which balls are in the way, from their centres and radii."""


def before_the_subject(capture: Capture) -> Blocks:
    """In an orbit, between the subject and any place on the cameras' arc, or a little past or above it."""
    centre, axes = np.median(capture.targets, axis=0), torch.tensor(capture.level_axes, dtype=torch.float32)

    def spherical(points: Float[Tensor, "n 3"]) -> tuple[Tensor, Tensor, Tensor]:
        """Bearing and elevation in degrees, and distance as a share of the cameras'."""
        right, down, forward = axes @ (points - torch.from_numpy(centre)).T.float() / capture.distance
        level = right.hypot(forward)
        return right.atan2(forward).rad2deg(), (-down).atan2(level).rad2deg(), level.hypot(down)

    bearings, elevations, _ = (part[:, None] for part in spherical(torch.from_numpy(capture.positions)))

    def blocks(points: Float[Tensor, "n 3"], radii: Float[Tensor, " n"]) -> Bool[Tensor, " n"]:
        bearing, elevation, distance = spherical(points)
        slack = ((SUBJECT * (1 - distance).clamp(min=0) + radii / capture.distance) / distance).rad2deg()
        turn, rise = ((bearing - bearings + 180) % 360 - 180).abs(), elevation - elevations
        # Less slack below, where the ground is.
        near = (turn < _TURNS[-1] + slack) & (rise > _RISES[0] - slack / 2) & (rise < _RISES[-1] + slack)
        return near.any(0) & (distance > SUBJECT) & (distance < _BEYOND) & (capture.motion == "orbit")

    return blocks


def before_anything(capture: Capture, seen: Points) -> Blocks:
    """Before the subject, or nearer than the seen points from one of some lookouts round the cameras."""
    chosen = product(key_views(capture.cameras, min(len(capture.cameras), _CAMERAS)), _TURNS, _RISES)
    lookouts = [capture.orbiting(*choice).resized(_CELLS, _CELLS) for choice in chosen]
    projections = torch.tensor(np.array([c.intrinsics @ c.world_to_camera[:3] for c in lookouts])).float()
    focal, subject = max(max(c.fx, c.fy) for c in lookouts), before_the_subject(capture)

    def look(points: Float[Tensor, "n 3"], radii: Float[Tensor, " n"]) -> tuple[Tensor, Float[Tensor, "lookouts n"]]:
        """The cell that each ball is in or nearest to, and its depth if it reaches into the frame."""
        x, y, z = (projections[..., :3] @ points.T + projections[..., 3:]).unbind(1)
        half = _CELLS / 2 * z
        within = (z > 0) & (torch.maximum((x - half).abs(), (y - half).abs()) < half + focal * radii)
        column, row = ((part / z).nan_to_num().clamp(0, _CELLS - 1).long() for part in (x, y))
        return row * _CELLS + column, z.where(within, torch.inf)

    sample = torch.tensor(seen[:: len(seen) // _SAMPLES + 1], dtype=torch.float32)
    nearest = torch.full((len(lookouts), _CELLS**2), torch.inf)
    nearest = nearest.scatter_reduce_(1, *look(sample, torch.zeros(1)), "amin").nan_to_num(posinf=0)

    def blocks(points: Float[Tensor, "n 3"], radii: Float[Tensor, " n"]) -> Bool[Tensor, " n"]:
        cells, depths = look(points, radii)
        return (depths < _IN_FRONT * nearest.gather(1, cells)).any(0) | subject(points, radii)

    return blocks


def cleared(guesses: Gaussians, camera: Camera, blocks: Blocks) -> Gaussians:
    """Those in the way move back along the camera's rays and grow, so that they look the same from it. Any that are
    still in the way are dropped."""
    origin, factors = torch.tensor(camera.position, dtype=torch.float32), torch.ones(len(guesses), 1)
    centred, blocking = replace(guesses, means=guesses.means - origin), torch.arange(len(guesses))
    radii = 2 * guesses.log_scales.amax(1).exp()
    for _ in range(_PUSHES):
        points = origin + centred.means[blocking] * factors[blocking]
        blocking = blocking[blocks(points, radii[blocking] * factors[blocking, 0])]
        factors[blocking] *= _PUSH
    moved, kept = centred.scaled(factors), torch.ones(len(guesses), dtype=torch.bool).index_fill_(0, blocking, False)
    return replace(moved, means=moved.means + origin).map(lambda tensor: tensor[kept])
