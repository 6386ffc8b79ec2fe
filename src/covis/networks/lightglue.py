"""The LightGlue matcher (Lindenberger et al. 2023), as kornia builds it."""

import re
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from covis.networks.weights import Published, load_into, read_tensors
from covis.runtime.processor import has_instructions

PUBLISHED = Published(
    "kornia/lightglue",
    sha256="d975e965b105311a6143194852297dff4f02aea5cc2e10cecfed966ca0e22503",
    file="aliked_lightglue.pth",
)
Heads = Float[Tensor, "1 heads keypoints channels"]
_QUERIES = 256  # At a time, so that their weights stay in the cache.


def load_lightglue(device: torch.device) -> nn.Module:
    """For ALIKED's descriptors. On a CPU that has bfloat16, the transformer's products use it."""
    path = PUBLISHED.path()
    from kornia.feature import LightGlue

    with torch.random.fork_rng(devices=[]):
        network: Any = LightGlue(None, input_dim=128)
    # The authors' first release named its layers otherwise, and neither stores the derived thresholds.
    tensors = {re.sub(r"^(\w+_attn)\.(\d+)", r"transformers.\2.\1", name): t for name, t in read_tensors(path).items()}
    network = load_into(network, dict(network.named_buffers()) | tensors, path).to(device)
    for layer in network.transformers if device.type == "cpu" and has_instructions("avx512bf16") else []:
        layer.self_attn.inner_attn.forward = layer.cross_attn.inner_attn.forward = _attend
        layer.forward = _in_bfloat16(layer.forward)
    return network


def _in_bfloat16(forward: Any) -> Any:
    def call(*values: Any, **settings: Any) -> Any:
        with torch.autocast("cpu", torch.bfloat16):  # A new one each time: it holds the calling thread's state.
            return forward(*values, **settings)

    return call


def _attend(queries: Heads, keys: Heads, values: Heads, mask: None = None) -> Heads:
    """In bfloat16, plain products take half as long as PyTorch's fused attention."""
    scaled = queries * queries.shape[-1] ** -0.5
    heads = zip(*(part[0].bfloat16().contiguous() for part in (scaled, keys, values)), strict=True)
    return torch.stack([torch.cat([(few @ k.T).softmax(1) @ v for few in q.split(_QUERIES)]) for q, k, v in heads])[
        None
    ]
