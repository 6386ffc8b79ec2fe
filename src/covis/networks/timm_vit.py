"""Any vision transformer of the timm library, as a map of patch tokens."""

from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from covis.networks.weights import Published
from covis.runtime.errors import CovisError, first_line, import_extra


def _fetched(timm: Any, name: str) -> dict[str, Any] | None:
    """Points timm at weights that are fetched as all others are. An unusual source is left to it."""
    listed = timm.models.get_pretrained_cfg(name)
    if not listed or not listed.hf_hub_id or listed.hf_hub_filename:
        return None
    return {"file": str(Published(listed.hf_hub_id).path()), "custom_load": False}


class TimmVit(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        timm = import_extra("timm", "met3r", f"the feature network {name}")
        try:
            with torch.random.fork_rng(devices=[]):
                self.network = timm.create_model(
                    name, True, pretrained_cfg_overlay=_fetched(timm, name), dynamic_img_size=True, num_classes=0
                )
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
