"""Any vision transformer of the timm library, as a map of patch tokens."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from covis.runtime.errors import CovisError, first_line, import_extra


class TimmVit(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        timm = import_extra("timm", "met3r", f"the feature network {name}")
        try:
            with torch.random.fork_rng(devices=[]):
                self.network = timm.create_model(name, pretrained=True, dynamic_img_size=True, num_classes=0)
            self.patch: int = self.network.patch_embed.patch_size[0]
        except Exception as error:  # An unknown name, another architecture and a failed download each raise their own.
            raise CovisError(f"cannot load {name} as a timm vision transformer: {first_line(error)}") from error
        self.eval().requires_grad_(False)

    def forward(self, images: Float[Tensor, "batch 3 height width"]) -> Float[Tensor, "batch channels rows columns"]:
        size = [max(round(side / self.patch), 1) * self.patch for side in images.shape[2:]]
        mean, deviation = (
            images.new_tensor(self.network.pretrained_cfg[key])[:, None, None] for key in ("mean", "std")
        )
        images = (F.interpolate(images, size, mode="bilinear") - mean) / deviation
        return self.network.forward_intermediates(images, 1, norm=True, intermediates_only=True)[0]
