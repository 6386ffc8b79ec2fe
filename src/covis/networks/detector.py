"""Things that move by themselves, as DETR finds them (Carion et al. 2020, Apache 2.0)."""

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from covis.geometry.arrays import Mask
from covis.networks.dino import normalise
from covis.networks.weights import model_folder
from covis.runtime.errors import CovisError, first_line, import_extra

_MODEL, _REVISION = "facebook/detr-resnet-50", "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"
_VEHICLES = "bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck", "boat"
_ANIMALS = "bird", "cat", "dog", "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe"
_SUBJECTS = "person", *_VEHICLES, *_ANIMALS
_SIDE = 480  # The shortest side that it was trained on.
_LIKELY = 0.5  # That a box holds any of the subjects.
_MARGIN = 0.03  # Round a box, in short sides: the score's windows reach beyond an outline.


class SubjectDetector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        transformers = import_extra("transformers", "detect", "ignoring subjects")
        logs = transformers.logging
        verbosity, bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
        try:
            logs.set_verbosity_error()  # It reports the checkpoint's unused counters at length.
            logs.disable_progress_bar()
            network = transformers.DetrForObjectDetection.from_pretrained(model_folder(_MODEL), revision=_REVISION)
        except Exception as error:  # A failed download and a missing backbone each raise their own.
            raise CovisError(f"cannot load the detector {_MODEL}: {first_line(error)}") from error
        finally:
            logs.set_verbosity(verbosity)
            if bars:
                logs.enable_progress_bar()
        self.network = network.eval().requires_grad_(False)
        self._classes = [int(index) for index, name in network.config.id2label.items() if name in _SUBJECTS]

    @torch.no_grad()
    def forward(self, image: Float[Tensor, "3 height width"]) -> Mask:
        """True in the boxes of people, animals and vehicles, for an image in [0, 1]."""
        height, width = image.shape[1:]
        pixels = F.interpolate(
            image[None].to(self.network.device), scale_factor=_SIDE / min(height, width), mode="bicubic"
        )
        found = self.network(pixel_values=normalise(pixels))
        likely = found.logits[0].softmax(-1)[:, self._classes].sum(-1) > _LIKELY
        mask = np.zeros((height, width), bool)
        for centre, size in found.pred_boxes[0, likely].cpu().numpy().reshape(-1, 2, 2) * [width, height]:
            reach = size / 2 + _MARGIN * min(height, width)
            (left, top), (right, bottom) = np.round([centre - reach, centre + reach]).clip(0).astype(int)
            mask[top:bottom, left:right] = True
        return mask
