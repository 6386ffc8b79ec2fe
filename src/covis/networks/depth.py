"""Depth from one image, by any depth model of the transformers library."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from covis.networks.weights import model_folder
from covis.runtime.device import upload
from covis.runtime.errors import CovisError, first_line, import_extra


class DepthModel:
    def __init__(self, name: str | Path, device: str | torch.device = "cpu") -> None:
        """`name` is a hub id or a folder, and the model runs on `device`. Code that comes with it is never run."""
        transformers = import_extra("transformers", "depth", "a depth model")
        try:
            source = model_folder(name)
            self._processor = transformers.AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
            network = transformers.AutoModelForDepthEstimation.from_pretrained(source, trust_remote_code=False)
        except Exception as error:  # A missing folder, a failed download and a wrong architecture each raise their own.
            raise CovisError(f"cannot load the depth model {name}: {first_line(error)}") from error
        self.name = str(name)
        self._input_sizes: dict[torch.Size, torch.Size] = {}
        self._network = network.to(device, torch.float32).eval().requires_grad_(False)
        default = "relative" if network.config.model_type in ("dpt", "depth_pro") else "metric"
        self.relative: bool = getattr(network.config, "depth_estimation_type", default) == "relative"
        """Relative models give inverse depth, up to a scale and a shift. So does Depth Pro, until its processor
        has divided by it. Other metric ones give depth."""

    def __call__(self, image: Float[Tensor, "3 height width"]) -> Float[Tensor, "height width"]:
        """The model's own output, with gradients. The processor has none, so only its size and statistics are used."""
        processor, size = self._processor, image.shape[1:]
        if size not in self._input_sizes:
            blank = np.zeros((*size, 3), np.uint8)
            self._input_sizes[size] = processor(images=blank, return_tensors="pt")["pixel_values"].shape[2:]
        pixels = F.interpolate(image[None].to(self._network.device), self._input_sizes[size], mode="bicubic")
        if getattr(processor, "do_normalize", False):
            mean, deviation = (
                upload(np.array(values, np.float32), pixels.device).view(-1, 1, 1)
                for values in (processor.image_mean, processor.image_std)
            )
            pixels = (pixels - mean) / deviation
        predicted = self._network(pixel_values=pixels).predicted_depth
        return F.interpolate(predicted[:, None], size, mode="bilinear")[0, 0].to(image.device)

    def inverse_depth(self, image: Float[Tensor, "3 height width"]) -> Float[Tensor, "height width"]:
        return self(image) if self.relative else 1 / self(image).clamp(min=1e-6)
