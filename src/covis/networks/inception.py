"""FID's network: TensorFlow's Inception-v3 of 2015-12-05, as torch-fidelity ports it."""

import io
from pathlib import Path

import torch
from torch import nn

from covis.networks.weights import Published, read_tensors
from covis.runtime.errors import import_extra, reading

SIDE = 299
_PUBLISHED = Published(
    "https://github.com/toshas/torch-fidelity/releases/download/v0.2.0/weights-inception-2015-12-05-6726825d.pth",
    sha256="6726825d",
    local_copy="pass a local copy with --inception-weights",
)


def load_inception(local: Path | None = None) -> nn.Module:
    """From 299×299 images, as (value − 128) ÷ 128, to 2,048 pooled features."""
    port = import_extra("torch_fidelity.feature_extractor_inceptionv3", "fid", "Inception")
    path, checked = _PUBLISHED.path(local), io.BytesIO()
    torch.save(read_tensors(path), checked)  # torch-fidelity would unpickle anything that the file holds.
    checked.seek(0)
    with reading(path, "the weights of FID's Inception-v3"), torch.random.fork_rng(devices=[]):
        network = port.FeatureExtractorInceptionV3("inception", ["2048"], feature_extractor_weights_path=checked)
    # Its own forward pass takes only bytes, and resizes them with aliasing.
    return nn.Sequential(*(layer for layer in network.children() if layer is not network.fc), nn.Flatten())
