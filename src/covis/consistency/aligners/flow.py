"""Alignment by RAFT's optical flow (Teed and Deng 2020). Flow is not rigid, so it hides deformation."""

from pathlib import Path

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from covis.consistency.aligners.interface import Aligned
from covis.consistency.aligners.learned import Held, LearnedAligner
from covis.consistency.filters import read_at, resize
from covis.geometry.camera import pixel_centres
from covis.geometry.frame import Frame
from covis.networks.weights import Published, read_tensors
from covis.runtime.errors import import_extra, reading

Signed = Float[Tensor, "1 3 height width"]
_STRIDE, _SMALLEST = 8, 128


class FlowAligner(LearnedAligner[Signed]):
    def __init__(self, weights: Path | None, symmetric: bool, measure_motion: bool) -> None:
        super().__init__(symmetric, measure_motion)
        models = import_extra("torchvision.models.optical_flow", "met3r", "the raft backbone")
        address = "https://download.pytorch.org/models/raft_large_C_T_SKHT_V2-ff5fadd5.pth"
        path = Published(address, sha256="ff5fadd5", local_copy="pass a local copy with --stereo-weights").path(weights)
        with torch.random.fork_rng(devices=[]), reading(path, "RAFT's weights"):
            self.network = models.raft_large()
            self.network.load_state_dict(read_tensors(path))
        self.network.requires_grad_(False)

    def prepare(self, frame: Frame) -> Signed:
        right, bottom = (max(-side % _STRIDE, _SMALLEST - side) for side in (frame.width, frame.height))
        return F.pad(2 * frame.image.detach() - 1, (0, right, 0, bottom), mode="replicate")[None].contiguous()

    def towards(self, own: Held[Signed], other: Held[Signed]) -> Aligned:
        height, width = size = own.observation.frame.height, own.observation.frame.width
        flow = self.network.eval()(own.geometry[0], other.geometry[0])[-1][0, :, :height, :width].movedim(0, -1)
        places = (flow + flow.new_tensor(pixel_centres(height, width))) / flow.new_tensor([width, height])
        mask = ((places >= 0) & (places < 1)).all(-1)
        here, there = (resize(encoded.features.maps[0], size) for encoded in (own, other))
        return Aligned((here,), (read_at(there, places),), mask, float(mask.float().mean()))
