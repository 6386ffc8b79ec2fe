"""A splat in other axes, view-dependent colour included."""

from dataclasses import replace
from math import factorial

import numpy as np
import torch
from jaxtyping import Float
from scipy.spatial.transform import Rotation
from scipy.special import lpmv

from covis.geometry.arrays import Points, Vector
from covis.geometry.capture import unit
from covis.geometry.gaussians import Gaussians

_EXACT_DIGITS = 12  # Rounding here keeps zeros at zero, so that half turns lose nothing.


def turned(gaussians: Gaussians, rotation: Float[np.ndarray, "3 3"], origin: Vector | None = None) -> Gaussians:
    """In axes that are the rows of `rotation`, about `origin`."""
    # Each degree turns linearly, so a fit on enough directions is exact.
    directions, bands = unit(np.random.default_rng(0).normal(size=(64, 3))), gaussians.sh_rest.shape[1]
    mixing = np.linalg.pinv(_harmonics(directions @ rotation.T)) @ _harmonics(directions)
    w, x, y, z = Rotation.from_matrix(rotation).as_quat(scalar_first=True)
    product = np.array([[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]])
    if np.array_equal(np.abs(rotation), np.eye(3)):  # Other tools only flip signs, which gives the same Gaussians.
        product = np.diag([1, *rotation.diagonal()])
    offsets = gaussians.means - torch.from_numpy(np.zeros(3) if origin is None else origin)
    return replace(
        gaussians,
        means=(offsets @ torch.tensor(rotation.T, dtype=torch.float64)).float(),
        quaternions=gaussians.quaternions @ torch.from_numpy(product.T).float(),
        sh_rest=torch.from_numpy(mixing[:bands, :bands].round(_EXACT_DIGITS)).float() @ gaussians.sh_rest,
    )


def transformed(gaussians: Gaussians, matrix: Float[np.ndarray, "4 4"]) -> Gaussians:
    """Moved by an affine `matrix` that does not mirror."""
    left, gains, right = np.linalg.svd(matrix[:3, :3])
    gaussians = turned(gaussians, right * np.linalg.det(right))
    gaussians = gaussians.scaled(float(gains[0])) if np.allclose(gains, gains[0]) else _stretched(gaussians, gains)
    gaussians = turned(gaussians, left * np.linalg.det(left))
    return replace(gaussians, means=gaussians.means + torch.from_numpy(matrix[:3, 3]).float())


def _stretched(gaussians: Gaussians, gains: Vector) -> Gaussians:
    axes = Rotation.from_quat(gaussians.quaternions.numpy(), scalar_first=True).as_matrix()
    turns, scales, _ = np.linalg.svd(gains[:, None] * axes * gaussians.log_scales.exp().numpy()[:, None])
    quaternions = Rotation.from_matrix(turns * np.linalg.det(turns)[:, None, None]).as_quat(scalar_first=True)
    return replace(
        gaussians,
        means=gaussians.means * torch.from_numpy(gains).float(),
        log_scales=torch.from_numpy(np.log(scales)).float(),
        quaternions=torch.from_numpy(quaternions).float(),
    )


def _harmonics(directions: Points) -> Float[np.ndarray, "n 15"]:
    """The real ones of degrees 1 to 3, in 3DGS's order and with its signs, up to a factor for each degree."""
    bearings, columns = np.arctan2(directions[:, 1], directions[:, 0]), []
    for degree in (1, 2, 3):
        for order in range(-degree, degree + 1):
            m = abs(order)
            norm = np.sqrt((2 if m else 1) * factorial(degree - m) / factorial(degree + m))
            wave = np.sin(m * bearings) if order < 0 else np.cos(m * bearings)
            columns.append(norm * lpmv(m, degree, directions[:, 2].clip(-1, 1)) * wave)
    return np.column_stack(columns)
