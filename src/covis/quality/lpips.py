"""LPIPS (Zhang et al. 2018), with the linear weights that torchmetrics ships."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from covis.networks.weights import Published, read_tensors, under
from covis.runtime.errors import reading

Image = Float[Tensor, "3 height width"]
_SHIFT, _SCALE = (-0.030, -0.088, -0.188), (0.458, 0.448, 0.450)


@dataclass(frozen=True)
class _Stage:
    layers: tuple[int, ...]
    pool: int = 0
    """The window of a max-pool of stride 2 before the layers."""
    stride: int = 1


_VGG = _Stage((0, 2)), _Stage((5, 7), 2), _Stage((10, 12, 14), 2), _Stage((17, 19, 21), 2), _Stage((24, 26, 28), 2)
_ALEXNET = _Stage((0,), stride=4), _Stage((3,), 3), _Stage((6,), 3), _Stage((8,)), _Stage((10,))
_VGG_WEIGHTS = Published(
    "timm/vgg16.tv_in1k",
    "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
    "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
)


class Lpips:
    """It runs on the device of the images, which it takes to be in [−1, 1]."""

    def __init__(self, name: str, stages: Sequence[_Stage], path: Path) -> None:
        shipped = distribution("torchmetrics").locate_file(f"torchmetrics/functional/image/lpips_models/{name}.pth")
        features, linear = under("features.", read_tensors(path)), read_tensors(Path(str(shipped)))
        self._stages = stages
        with reading(path, f"the weights of {name}"):
            self._layers = {i: (features[f"{i}.weight"], features[f"{i}.bias"]) for s in stages for i in s.layers}
        self._weights = [linear[f"lin{index}.model.1.weight"] for index in range(len(stages))]

    @staticmethod
    def vgg() -> "Lpips":
        return Lpips("vgg", _VGG, _VGG_WEIGHTS.path())

    @staticmethod
    def alexnet(local: Path | None) -> "Lpips":
        address = "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth"
        return Lpips(
            "alex",
            _ALEXNET,
            Published(address, sha256="7be5be79", local_copy="pass a local copy with --lpips-weights").path(local),
        )

    def __call__(self, image: Image, reference: Image) -> Float[Tensor, ""]:
        return torch.stack([layer.mean() for layer in self._differences(image, reference)]).sum()

    def map(self, image: Image, reference: Image) -> Float[Tensor, "1 height width"]:
        layers = self._differences(image, reference)
        return torch.cat([F.interpolate(layer, image.shape[1:], mode="bilinear") for layer in layers]).sum(0)

    def _differences(self, image: Image, reference: Image) -> Iterator[Float[Tensor, "1 1 rows columns"]]:
        shift, scale = image.new_tensor([_SHIFT, _SCALE])[..., None, None]
        maps = ((torch.stack([image, reference]) - shift) / scale).contiguous(memory_format=torch.channels_last)
        for stage, weights in zip(self._stages, self._weights, strict=True):
            maps = F.max_pool2d(maps, stage.pool, stride=2) if stage.pool else maps
            for layer in stage.layers:
                kernel, bias = (tensor.to(maps) for tensor in self._layers[layer])
                maps = F.conv2d(maps, kernel, bias, stage.stride, padding=min(kernel.shape[-1] // 2, 2)).relu_()
            first, second = F.normalize(maps, dim=1, eps=1e-10).split(1)
            yield F.conv2d((first - second).square(), weights.to(maps))
