"""Lens distortion, for COLMAP's camera models and nerfstudio's."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from numpy.polynomial.polynomial import polyval

Rays = Float[np.ndarray, "*batch 2"]
"""x and y at a depth of 1."""


@dataclass(frozen=True)
class Distortion:
    """Each model sets some of these terms. The default is no distortion."""

    fisheye: bool = False
    """The terms apply to the angle from the axis, not to its tangent."""
    radial: tuple[float, ...] = ()
    """Of r², r⁴, and so on."""
    divisor: tuple[float, ...] = ()
    """The same, below the line of OpenCV's rational model."""
    tangential: tuple[float, float] = 0.0, 0.0
    prism: tuple[tuple[float, ...], tuple[float, ...]] = (), ()
    """Of r² and r⁴, added to x and to y."""
    chained: bool = False
    """The tangential and prism terms see the result of the radial ones, as in Project Aria's lenses."""
    omega: float = 0.0
    """The field-of-view model's angle (Devernay and Faugeras 2001)."""
    division: float = 0.0
    """The division model's term (Fitzgibbon 2001)."""
    unified: tuple[float, float] = 0.0, 1.0
    """α and β of the enhanced unified model (Khomutenko et al. 2016)."""

    def __bool__(self) -> bool:
        terms = *self.radial, *self.divisor, *self.tangential, *self.prism[0], *self.prism[1]
        return any((*terms, self.fisheye, self.omega, self.division, self.unified[0]))

    def __call__(self, rays: Rays) -> Rays:
        """Where the real lens puts these rays."""
        radius, (alpha, beta) = np.linalg.norm(rays, axis=-1, keepdims=True).clip(1e-12), self.unified
        if self.fisheye:
            rays = rays * np.arctan(radius) / radius
        elif self.omega:
            rays = rays * np.arctan(2 * radius * np.tan(self.omega / 2)) / (radius * self.omega)
        elif self.division:
            rays = rays * 2 / (1 + np.sqrt((1 - 4 * self.division * radius**2).clip(0)))
        elif alpha:
            rays = rays / (alpha * np.sqrt(beta * radius**2 + 1) + 1 - alpha)
        squared = (rays**2).sum(-1, keepdims=True)
        bent = rays * polyval(squared, (1, *self.radial)) / polyval(squared, (1, *self.divisor))
        x, y = np.moveaxis(bent if self.chained else rays, -1, 0)
        squared, (p1, p2) = x * x + y * y, self.tangential
        skew = 2 * p1 * x * y + p2 * (squared + 2 * x * x), 2 * p2 * x * y + p1 * (squared + 2 * y * y)
        return bent + np.stack([a + polyval(squared, (0, *b)) for a, b in zip(skew, self.prism, strict=True)], -1)
