"""One picture, whether it came from a file, an array or a tensor."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Bool, Float, Shaped
from torch import Tensor

from covis.geometry.arrays import Mask, Plane
from covis.geometry.camera import same_shape
from covis.runtime.errors import CovisError

_OVERSHOOT = 0.25  # Decoders and resampling filters leave [0, 1] a little; [−1, 1] and [0, 255] leave it a lot.


@dataclass(frozen=True, eq=False)
class Frame:
    name: str
    pixels: Shaped[Tensor, "3 height width"]
    """uint8, or float in [0, 1]."""
    mask: Bool[Tensor, "height width"] | None = None
    """True on the content; false on background or transparency."""
    focal: float | None = None
    """In long sides, if the file states it."""
    alpha: Float[Tensor, "height width"] | None = None
    """The opacity, if the frame has transparency. `pixels` show it over white."""
    keep: Mask | None = None
    """False where the user says to ignore the picture. Unlike transparency, that says nothing of what is there."""
    depth: Plane | None = None
    """Camera z, if the user has it; zero or NaN where unknown."""

    @property
    def height(self) -> int:
        return self.pixels.shape[1]

    @property
    def width(self) -> int:
        return self.pixels.shape[2]

    @property
    def image(self) -> Float[Tensor, "3 height width"]:
        return (self.pixels.float() if self.pixels.is_floating_point() else self.pixels / 255).contiguous()

    @property
    def content(self) -> Mask:
        """What is neither background nor ignored."""
        solid = np.ones((self.height, self.width), bool) if self.mask is None else self.mask.numpy()
        return np.ascontiguousarray(solid if self.keep is None else solid & self.keep)

    @property
    def is_cut_out(self) -> bool:
        """Whether it shows a subject alone: it has a background, or most of its border is ignored."""
        keep = self.keep
        return self.mask is not None or (keep is not None and np.r_[*keep[[0, -1]], *keep.T[[0, -1]]].mean() < 0.5)

    def over(self, background: Float[Tensor, "3"]) -> Float[Tensor, "3 height width"]:
        """With this colour in place of white behind it."""
        alpha = self.mask if self.alpha is None else self.alpha
        return self.image if alpha is None else self.image + (1 - alpha.float()) * (background[:, None, None] - 1)

    def has_shape_of(self, width: int, height: int) -> bool:
        return same_shape((self.width, self.height), (width, height))

    def with_maps(self, keep: np.ndarray | None = None, depth: np.ndarray | None = None) -> "Frame":
        """With a user's mask or depth, of any size in the frame's proportions."""
        for kind, values in (("mask", keep), ("depth", depth)):
            if values is not None and (values.ndim != 2 or not values.size or not self.has_shape_of(*values.T.shape)):
                raise CovisError(
                    f"the {kind} of {self.name} has the shape {values.shape}: it must be height × width, like the frame"
                )
        return self._with_stretched(keep, depth)

    def _with_stretched(self, keep: np.ndarray | None, depth: np.ndarray | None) -> "Frame":
        size = self.width, self.height
        return replace(
            self,
            keep=self.keep if keep is None else _nearest(keep, size) > 0.5,
            depth=self.depth if depth is None else _nearest(depth, size),
        )

    def array(self) -> Float[np.ndarray, "height width 3"]:
        return rearrange(self.image.detach(), "c h w -> h w c").contiguous().cpu().numpy()

    def resized(self, width: int, height: int) -> "Frame":
        """With Pillow's bicubic filter, and gradients."""
        if (width, height) == (self.width, self.height):
            return self

        def smooth(planes: Tensor) -> Tensor:
            return F.interpolate(planes[None], (height, width), mode="bicubic", antialias=True)[0]

        mask = None if self.mask is None else F.interpolate(self.mask[None, None].float(), (height, width), mode="area")
        return replace(
            self,
            pixels=smooth(self.pixels),
            mask=None if mask is None else mask[0, 0] > 0.5,
            alpha=None if self.alpha is None else smooth(self.alpha[None])[0].clamp(0, 1),
        )._with_stretched(self.keep, self.depth)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Frame":
        """With each of its planes put through `function`, as a tensor whose last axes are height and width."""
        planes: dict[str, Any] = {name: getattr(self, name) for name in ("pixels", "mask", "alpha", "keep", "depth")}
        for name, plane in planes.items():
            if isinstance(plane, np.ndarray):
                planes[name] = np.ascontiguousarray(function(torch.from_numpy(plane)).cpu().numpy())
            elif plane is not None:
                planes[name] = function(plane)
        return replace(self, **planes)

    def to(self, device: str | torch.device) -> "Frame":
        return self.map(lambda plane: plane.to(device))

    def turned(self, quarters: int) -> "Frame":
        """Anticlockwise, as by `np.rot90`."""
        return self.map(lambda plane: plane.rot90(quarters, (-2, -1))) if quarters % 4 else self

    def centre_square(self) -> "Frame":
        side = min(self.width, self.height)
        top, left = (self.height - side) // 2, (self.width - side) // 2
        return replace(self.map(lambda plane: plane[..., top : top + side, left : left + side]), focal=None)

    def scaled(self, factor: float) -> "Frame":
        return self.resized(max(round(self.width * factor), 1), max(round(self.height * factor), 1))

    def within(self, long_side: int) -> "Frame":
        return self.scaled(min(long_side / max(self.width, self.height), 1))


def as_frame(name: str, data: np.ndarray | Tensor) -> Frame:
    """Arrays are height × width × channels and tensors are channels × height × width, with 1, 3 or 4 channels.

    Values are uint8, or floats in [0, 1]. A fourth channel is alpha: transparency is background, and shows white.
    """
    layout = "a tensor must be channels × height × width"
    shape = tuple(data.shape)
    if isinstance(data, np.ndarray):
        layout = "an array must be height × width × channels"
        data = torch.from_numpy(np.array(np.atleast_3d(data), order="C")).movedim(-1, 0)
    if data.ndim != 3 or len(data) not in (1, 3, 4) or not data.numel():
        raise CovisError(f"{name} has the shape {shape}: {layout}, with 1, 3 or 4 channels")
    if data.is_floating_point():
        data = data.float()
        low, high = (value.item() for value in data.detach().aminmax())
        if not -_OVERSHOOT <= low <= high <= 1 + _OVERSHOOT:
            raise CovisError(f"{name} has values from {low:.3g} to {high:.3g}: floats must be in [0, 1]")
    elif data.dtype != torch.uint8:
        raise CovisError(f"{name} has the type {data.dtype}: use uint8, or floats in [0, 1]")
    else:
        data = data.cpu()
    if len(data) < 4:
        return Frame(name, data.expand(3, -1, -1))
    full = 1 if data.is_floating_point() else 255
    if bool((data[3] == full).all()):
        return Frame(name, data[:3])
    alpha = data[3] / full
    return Frame(name, data[:3] / full * alpha + (1 - alpha), (alpha > 0.5).cpu(), alpha=alpha)


def _nearest(values: np.ndarray, size: tuple[int, int]) -> Plane:
    return cv2.resize(values.astype(np.float32), size, interpolation=cv2.INTER_NEAREST_EXACT)


def to_bytes(image: Float[Tensor, "channels height width"]) -> Shaped[np.ndarray, "height width channels"]:
    return rearrange(image.detach().clamp(0, 1).mul(255).round().byte(), "c h w -> h w c").contiguous().cpu().numpy()
