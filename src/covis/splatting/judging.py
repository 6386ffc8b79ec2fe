"""Holding photos against a draft splat. Too coarse to learn one photo's faults, it shows what most agree on."""

from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from covis.geometry.arrays import Mask, Plane
from covis.geometry.camera import inside, pixel_centres
from covis.geometry.frame import Frame
from covis.geometry.gaussians import Gaussians
from covis.geometry.sampling import sample
from covis.geometry.view import View
from covis.splatting.init.dense import DenseInit
from covis.splatting.raster.render import render
from covis.splatting.recipe import Recipe
from covis.splatting.recipes.fast import fast
from covis.splatting.training_data import TrainingData

Picture = Float[np.ndarray, "height width 3"]
Field = Float[np.ndarray, "height width 2"]
"""From each place in the straight picture to where the photo shows it, in shares of the width and the height."""
Knots = Float[np.ndarray, "knots 2"]
Basis = Float[np.ndarray, "pixels knots"]

_KNOTS = 7  # Along each side. A finer field would follow the draft's own errors of depth.
_STIFFNESS = 1e-5  # Keeps the field near zero where there is no texture.
_ROUNDS, _STRIDE = 4, 2
_CLOSE = 0.5  # In pixels: flow that is further from the field counts for less.
_NOISE = 0.01  # In grey, by which a photo differs from the draft even where it is in place.
_GLOSS = 3.0  # Pixels. Wider changes of brightness say nothing of place.
_SOLID = 0.9
_DARK = 0.02  # Added to colours before they are divided.
_SURE, _LIKELY = 0.1, 0.04  # Differences in colour at which a region is blamed, and to which it then grows.
_SPECK, _GAP, _FRINGE = 3, 7, 2  # Radii in pixels: of what is ignored, of holes that are closed, and of a safe border.
_SUSPECT = 1 / 3  # Of a region.
_DOUBTED = 0.1  # The weight of flow in a blamed region, which may only be out of place.
_AROUND = np.ones((3, 3), np.uint8)


def draft_recipe(data: TrainingData) -> Recipe:
    """With no view-dependent colour and no splitting."""
    recipe = fast(data, ("detail", "edge-fill", "magnification"))
    steps = 150 + 10 * min(len(data.views), 48)
    return replace(recipe, init=DenseInit(20_000), steps=steps, sh_degree=0, coarse_share=0)


@dataclass(frozen=True)
class Judgement:
    """Of one view, at the draft's size."""

    photo: Picture
    """Softened, as the draft is."""
    expected: Picture
    """The draft's picture, at the photo's exposure."""
    covered: Mask
    """Where there is both photo and draft."""

    @staticmethod
    def of(view: View, draft: Gaussians) -> "Judgement":
        drawn = render(draft, view.camera, background=torch.ones(3))
        photo = cv2.GaussianBlur(view.frame.array(), (3, 3), 0)
        expected = drawn.colour.clamp(0, 1).movedim(0, -1).contiguous().numpy()
        covered = (drawn.alpha.numpy() > _SOLID) & view.frame.content
        if covered.any():
            expected *= np.median((photo[covered] + _DARK) / (expected[covered] + _DARK), axis=0)
        return Judgement(photo, expected.clip(max=1), covered)

    def mismatch(self) -> float:
        """The median difference in colour, where the draft has texture."""
        texture = cv2.morphologyEx(self.expected, cv2.MORPH_GRADIENT, _AROUND).mean(-1)
        counted = self.covered & (texture >= np.median(texture))
        return float(np.median(np.abs(self.expected - self.photo).mean(-1)[counted])) if counted.any() else np.inf

    def blamed(self, suspected: Mask | bool = True) -> Mask:
        """The regions whose colours lie outside those that the draft has within a pixel. One that differs no more than
        gloss does, which the draft lacks, must also be `suspected` on other grounds."""
        expected, photo = self.expected, self.photo
        beyond = np.maximum(cv2.erode(expected, _AROUND) - photo, photo - cv2.dilate(expected, _AROUND))
        differences = cv2.blur(beyond.max(-1).clip(min=0) * self.covered, (5, 5))
        sure = cv2.erode((differences > _SURE).view(np.uint8), _AROUND, iterations=_SPECK).view(bool)
        labels = cv2.connectedComponents((differences > _LIKELY).view(np.uint8))[1]
        grown = cv2.dilate(np.isin(labels, labels[sure]).view(np.uint8), _AROUND, iterations=_GAP + _FRINGE)
        regions = cv2.connectedComponents(cv2.erode(grown, _AROUND, iterations=_GAP))[1]
        suspicion = np.broadcast_to(suspected, regions.shape)
        area, difference, suspect = (
            np.bincount(regions.ravel(), w) for w in (None, differences.ravel(), suspicion.ravel())
        )
        return (regions > 0) & ((difference > _SURE * area) | (suspect > _SUSPECT * area))[regions]

    def warped(self, field: Field) -> "Judgement":
        shape = self.covered.shape
        return replace(self, photo=sample(self.photo, pixel_centres(*shape) + field * shape[::-1]))

    def deformation(self) -> Field:
        """A smooth field from the draft to the photo. Optical flow finds it, and the colours then make it exact: along
        a straight edge, flow is only a guess."""
        shape, thinned = self.covered.shape, np.s_[::_STRIDE, ::_STRIDE]
        down, across = map(_bells, shape)
        basis = np.einsum("ia,jb->ijab", down[::_STRIDE], across[::_STRIDE]).reshape(-1, _KNOTS**2)

        def field_of(knots: Knots) -> Field:
            grid = knots.reshape(_KNOTS, _KNOTS, 2) / shape[::-1]
            return np.einsum("ia,abc,jb->ijc", down, grid, across, optimize=True).astype(np.float32, order="C")

        wanted, knots = _grey(self.expected), np.zeros((_KNOTS**2, 2))
        slopes = cv2.blur(np.hypot(*np.gradient(wanted.astype(np.float32))), (5, 5))
        slopes = slopes.clip(max=np.quantile(slopes, 0.8)) * self.covered
        flow: Any = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
        flow.setFinestScale(0)
        for _ in range(_ROUNDS):
            current = self.warped(field := field_of(knots))
            found = (field * shape[::-1] + flow.calc(wanted, _grey(current.photo), None))[thinned].reshape(-1, 2)
            knots = _fitted(basis, found, (slopes * np.where(current.blamed(), _DOUBTED, 1))[thinned].ravel())
        sound, detail = self.covered & ~self.warped(field_of(knots)).blamed(), _detail(self.expected)
        for _ in range(2 * _ROUNDS):
            knots = _nearer(basis, knots, detail, _detail(self.warped(field_of(knots)).photo), sound)
        return field_of(knots)


def _fitted(basis: Basis, flow: Float[np.ndarray, "pixels 2"], weights: Float[np.ndarray, " pixels"]) -> Knots:
    robust = weights = weights / max(weights.sum(), 1e-9)
    for _ in range(_ROUNDS):
        weighted = basis.T * robust
        knots = np.linalg.solve(weighted @ basis + _STIFFNESS * np.eye(_KNOTS**2), weighted @ flow)
        robust = weights / (1 + ((basis @ knots - flow) ** 2).sum(1) / _CLOSE**2)
    return knots


def _nearer(basis: Basis, knots: Knots, wanted: Plane, seen: Plane, sound: Mask) -> Knots:
    """One robust Gauss-Newton step that brings `seen` towards `wanted`."""
    thinned = np.s_[::_STRIDE, ::_STRIDE]
    slopes = np.dstack(np.gradient((wanted + seen) / 2)[::-1])[thinned].reshape(-1, 2)
    errors, steepness = (wanted - seen)[thinned].ravel(), (slopes**2).sum(1)
    weights = sound[thinned].ravel() / (_NOISE**2 + _CLOSE**2 * steepness + errors**2)
    rows = (basis[:, :, None] * slopes[:, None]).reshape(len(basis), -1)
    weighted = rows.T * (weights / max(weights @ steepness, 1e-9))
    normal = weighted @ rows + _STIFFNESS * np.eye(knots.size)
    return knots + np.linalg.solve(normal, weighted @ errors - _STIFFNESS * knots.ravel()).reshape(knots.shape)


def _detail(picture: Picture) -> Plane:
    grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
    return grey - cv2.GaussianBlur(grey, (0, 0), _GLOSS)


def straightened(frame: Frame, field: Field) -> tuple[Frame, Mask]:
    """And which of its pixels the photo holds."""
    size = frame.width, frame.height
    places = pixel_centres(frame.height, frame.width) + cv2.resize(field, size) * size
    grid = torch.from_numpy(2 * places / size - 1).float()[None]

    def warp(plane: Tensor) -> Tensor:
        if plane.ndim == 3:
            return F.grid_sample(plane[None], grid, "bicubic", "border", align_corners=False)[0].clamp(0, 1)
        return F.grid_sample(plane[None, None].float(), grid, "nearest", "border", False)[0, 0].to(plane.dtype)

    return replace(frame, pixels=frame.image).map(warp), inside(places, frame.height, frame.width)


def _grey(picture: Picture) -> np.ndarray:
    return cv2.convertScaleAbs(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), alpha=255)


def _bells(count: int) -> Float[np.ndarray, "count knots"]:
    """Overlapping weights for each knot, which sum to 1 at every place."""
    bells = np.exp(-((np.linspace(0.5, _KNOTS - 1.5, count)[:, None] - np.arange(_KNOTS)) ** 2) / (2 * 0.7**2))
    return bells / bells.sum(1, keepdims=True)
