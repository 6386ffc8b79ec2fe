"""ALIKED (Zhao et al. 2023): keypoints and their descriptors, from kornia's layers.

Its own forward pass enlarges four levels of features to the photo's size and joins them, which takes a gigabyte and
most of the time. Enlarging commutes with the first layer of the score head, and descriptors read the features only
round the keypoints, so here the levels stay at their own sizes.
"""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from covis.networks.weights import Published, load_into, read_tensors

PUBLISHED = Published(
    "kornia/aliked", sha256="5be8704840ed662d9d8c561bf7279c222092674e7eb05fd0feab94899e9d82f2", file="aliked-n16.pth"
)
_COARSEST = 32  # Pixels to a feature of the last level.
_RADIUS, _TEMPERATURE = 2, 0.1  # Of the window in which a keypoint is the best, and of the softmax that places it.
_BATCH = 256  # Keypoints that are described at a time, so that their features stay in the cache.
_CACHED = 1 << 17  # Values that fit there, twice over.
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


@dataclass(frozen=True)
class Features:
    levels: list[Float[Tensor, "rows columns channels"]]
    """Of the padded photo, the finest first."""
    padding: Float[Tensor, "2"]
    """On the left and at the top."""
    scores: Float[Tensor, "height width"]

    def keypoints(self, least: float) -> tuple[Float[Tensor, "n 2"], Float[Tensor, " n"]]:
        """The scores' peaks above `least`, as x and y with the first pixel's centre at 0, and their scores."""
        scores, side = self.scores, 2 * _RADIUS + 1
        peaks = scores.unfold(0, side, 1).amax(-1).unfold(1, side, 1).amax(-1)
        inner = scores[_RADIUS:-_RADIUS, _RADIUS:-_RADIUS]
        rows, columns = ((inner == peaks) & (inner > least)).nonzero().T
        windows = scores.unfold(0, side, 1).unfold(1, side, 1)[rows, columns].flatten(1)
        places = (windows / _TEMPERATURE).softmax(1) @ _square(side, scores.device)
        return torch.stack([columns, rows], dim=1) + places, inner[rows, columns]

    def at(self, positions: Float[Tensor, "n samples 2"]) -> Float[Tensor, "n samples channels"]:
        """The joined features, of unit length within the photo and zero outside it."""
        last = positions.new_tensor(self.levels[0].shape[1::-1]) - 1
        shares = ((positions.flatten(0, 1) + self.padding) / last).clamp(0, 1)
        joined = torch.cat([_bilinear(level, shares) for level in self.levels], dim=1).unflatten(0, positions.shape[:2])
        margins = torch.minimum(positions + 1, positions.new_tensor(self.scores.shape[::-1]) - positions)
        return joined.mul_(margins.clamp(0, 1).prod(-1, keepdim=True) / joined.norm(dim=-1, keepdim=True))


class Aliked:
    def __init__(self, device: torch.device) -> None:
        path = PUBLISHED.path()
        from kornia.feature import ALIKED

        with torch.random.fork_rng(devices=[]):
            network = ALIKED("aliked-n16")
        net: Any = load_into(network, read_tensors(path), path).to(device)
        for block in (net.block1, net.block2):
            block.conv1, block.bn1 = fuse_conv_bn_eval(block.conv1, block.bn1), nn.Identity()
            block.conv2, block.bn2 = fuse_conv_bn_eval(block.conv2, block.bn2), nn.Identity()
        net.gate.forward = _selu  # All the layers share it.
        self.network = net

    def features(self, image: Float[Tensor, "3 height width"]) -> Features:
        net, (height, width) = self.network, image.shape[1:]
        (top, bottom), (left, right) = ((-n % _COARSEST // 2, (-n % _COARSEST + 1) // 2) for n in (height, width))
        x = F.pad(image[None], (left, right, top, bottom), mode="replicate")
        size, levels, logits = x.shape[2:], [], []
        blocks = (1, net.block1, net.conv1), (2, net.block2, net.conv2), (4, net.block3, net.conv3)
        for (step, block, narrow), weight in zip(
            (*blocks, (4, net.block4, net.conv4)), net.score_head[0].weight.chunk(4, dim=1), strict=True
        ):
            x = block((F.avg_pool2d(x, step) if step > 1 else x).contiguous(memory_format=torch.channels_last))
            levels.append(_selu(F.linear(x[0].permute(1, 2, 0), narrow.weight.flatten(1))))
            logits.append(F.linear(levels[-1], weight.flatten(1))[None].permute(0, 3, 1, 2))
        for coarse in logits[1:]:
            logits[0] += F.interpolate(coarse, size, mode="bilinear", align_corners=True)
        scores = net.score_head[1:](logits[0])[0, 0, top : top + height, left : left + width].sigmoid()
        return Features(levels, image.new_tensor([left, top]), scores)

    def describe(self, features: Features, positions: Float[Tensor, "n 2"]) -> Float[Tensor, "n 128"]:
        """The features round each keypoint say where sixteen more are read, and those make its descriptor."""
        head, described = self.network.desc_head, []
        first, _, second = head.offset_conv
        around, reach = _square(3, positions.device) - 1, max(features.scores.shape) / 4
        by_place = first.weight.permute(0, 2, 3, 1).flatten(1)
        for some in positions.split(_BATCH):
            patches = features.at(some.floor()[:, None] + around).flatten(1)
            offsets = F.linear(_selu(F.linear(patches, by_place, first.bias)), second.weight.flatten(1), second.bias)
            read = features.at(some[:, None] + offsets.clamp(-reach, reach).unflatten(1, (2, -1)).mT)
            read = _selu(F.linear(read, head.sf_conv.weight.flatten(1)))
            described.append(read.flatten(1) @ head.agg_weights.flatten(0, 1))
        return F.normalize(torch.cat(described), dim=1)


def _selu(values: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
    """In place. PyTorch's own takes longer than all the convolutions, for a precision near zero that is not needed."""
    flat = values.permute(*values.dim_order()).view(-1)
    for part in flat.split(_CACHED) if values.is_cpu else [flat]:
        below = part.clamp(max=0).exp_().sub_(1)
        part.relu_().add_(below, alpha=_SELU_ALPHA).mul_(_SELU_SCALE)
    return values


def _square(side: int, device: torch.device) -> Float[Tensor, "pixels 2"]:
    """The x and y of a square's pixels, row by row."""
    steps = torch.arange(side, dtype=torch.float32, device=device)
    return torch.cartesian_prod(steps, steps).flip(1)


def _bilinear(
    level: Float[Tensor, "rows columns channels"], shares: Float[Tensor, "n 2"]
) -> Float[Tensor, "n channels"]:
    """At shares of the way from its first pixel to its last. `grid_sample` takes several times as long."""
    rows, columns = level.shape[:2]
    places = shares * shares.new_tensor([columns - 1, rows - 1])
    (left, top), (x, y) = places.long().T, places.frac().T
    first, right, down = top * columns + left, (left < columns - 1).long(), (top < rows - 1) * columns
    corners = torch.stack([first, first + right, first + down, first + right + down], dim=1)
    weights = torch.stack([(1 - x) * (1 - y), x * (1 - y), (1 - x) * y, x * y], dim=1)
    return F.embedding_bag(corners, level.flatten(0, 1), mode="sum", per_sample_weights=weights)
