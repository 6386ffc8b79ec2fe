"""One picture, whether it came from a file, an array or a tensor."""

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Bool, Float, Shaped
from torch import Tensor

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
    def content(self) -> Bool[np.ndarray, "height width"]:
        return (
            np.ones((self.height, self.width), bool) if self.mask is None else np.ascontiguousarray(self.mask.numpy())
        )

    def has_shape_of(self, width: int, height: int) -> bool:
        """Whether a picture of that size could be this one resized."""
        return abs(self.width * height / (self.height * width) - 1) <= 0.02 + 1 / min(
            self.width, self.height, width, height
        )

    def array(self) -> Float[np.ndarray, "height width 3"]:
        return rearrange(self.image.detach(), "c h w -> h w c").contiguous().cpu().numpy()

    def resized(self, width: int, height: int) -> "Frame":
        """With Pillow's bicubic filter, and gradients."""
        if (width, height) == (self.width, self.height):
            return self
        pixels = F.interpolate(self.pixels[None], (height, width), mode="bicubic", antialias=True)[0]
        if self.mask is None:
            return replace(self, pixels=pixels)
        mask = F.interpolate(self.mask[None, None].float(), (height, width), mode="area")[0, 0] > 0.5
        return replace(self, pixels=pixels, mask=mask)

    def to(self, device: str | torch.device) -> "Frame":
        return replace(self, pixels=self.pixels.to(device), mask=None if self.mask is None else self.mask.to(device))

    def centre_square(self) -> "Frame":
        side = min(self.width, self.height)
        top, left = (self.height - side) // 2, (self.width - side) // 2
        window = np.s_[..., top : top + side, left : left + side]
        return Frame(self.name, self.pixels[window], None if self.mask is None else self.mask[window])

    def scaled(self, factor: float) -> "Frame":
        return self.resized(max(round(self.width * factor), 1), max(round(self.height * factor), 1))

    def within(self, long_side: int) -> "Frame":
        return self.scaled(min(long_side / max(self.width, self.height), 1))


def as_frame(name: str, data: np.ndarray | Tensor) -> Frame:
    """Arrays are height × width × channels and tensors are channels × height × width, with 1, 3 or 4 channels.

    Values are uint8, or floats in [0, 1]. A fourth channel is alpha: it becomes the mask, and shows white.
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
    return Frame(name, data[:3] / full * alpha + (1 - alpha), (alpha > 0.5).cpu())


def to_bytes(image: Float[Tensor, "channels height width"]) -> Shaped[np.ndarray, "height width channels"]:
    return rearrange(image.detach().clamp(0, 1).mul(255).round().byte(), "c h w -> h w c").contiguous().cpu().numpy()
