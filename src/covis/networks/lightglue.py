"""ALIKED keypoints (Zhao et al. 2023) and the LightGlue matcher (Lindenberger et al. 2023), as kornia builds them."""

import re

import torch
from torch import nn

from covis.networks.weights import Published, load_into, read_tensors

_ALIKED = Published(
    "kornia/aliked", sha256="5be8704840ed662d9d8c561bf7279c222092674e7eb05fd0feab94899e9d82f2", file="aliked-n16.pth"
)
_LIGHTGLUE = Published(
    "kornia/lightglue",
    sha256="d975e965b105311a6143194852297dff4f02aea5cc2e10cecfed966ca0e22503",
    file="aliked_lightglue.pth",
)


def load_aliked(keypoints: int, threshold: float) -> nn.Module:
    """It finds at most `keypoints`, each with a score above `threshold`."""
    path = _ALIKED.path()
    from kornia.feature import ALIKED

    with torch.random.fork_rng(devices=[]):
        network = ALIKED("aliked-n16", keypoints, threshold)
    return load_into(network, read_tensors(path), path)


def load_lightglue() -> nn.Module:
    """For ALIKED's descriptors."""
    path = _LIGHTGLUE.path()
    from kornia.feature import LightGlue

    with torch.random.fork_rng(devices=[]):
        network = LightGlue(None, input_dim=128)
    # The authors' first release named its layers otherwise, and neither stores the derived thresholds.
    tensors = {re.sub(r"^(\w+_attn)\.(\d+)", r"transformers.\2.\1", name): t for name, t in read_tensors(path).items()}
    return load_into(network, dict(network.named_buffers()) | tensors, path)
