"""A splat as the page's textures, in blocks that are read one at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from einops import rearrange
from jaxtyping import Float
from scipy.special import expit

from covis.formats.splats.packing import nearest_bytes
from covis.geometry.gaussians import SH_DC, Gaussians
from covis.splatting.coverage import Support
from covis.viewer.stage import Stage

_TEXTURE_WIDTH, _BLOCK_ROWS = 2048, 64
_LOG_SCALE_REACH = 7
_LARGEST_COLOUR = 3
_SAMPLE = 50_000


def pack(stage: Stage) -> tuple[dict[str, Any], list[bytes]]:
    """The description and the blocks.

    A block is whole rows of texels: the centres in float32, then layers of four bytes a Gaussian, each channel with
    its own range.
    """
    description = stage.description() | {"width": _TEXTURE_WIDTH, "layers": 3 + stage.gaussians.sh_rest.shape[1]}
    if not len(stage.gaussians):
        return description | {"blockRows": []}, []
    ranges = np.array([(layers.min(-1), layers.max(-1)) for _, layers in _blocks(stage)])
    low, high = ranges[:, 0].min(0)[..., None], ranges[:, 1].max(0)[..., None]
    blocks, rows = [], []
    for gaussians, layers in _blocks(stage):
        padding = (0, -len(gaussians) % _TEXTURE_WIDTH)
        levels = nearest_bytes((layers - low) * (255 / (high - low).clip(1e-30))).mT
        centres = gaussians.means.numpy().astype("<f4")
        blocks.append(
            np.pad(centres, [padding, (0, 0)]).tobytes() + np.pad(levels, [(0, 0), padding, (0, 0)]).tobytes()
        )
        rows.append(-(-len(gaussians) // _TEXTURE_WIDTH))
    return description | {"blockRows": rows, "low": low.ravel().tolist(), "span": (high - low).ravel().tolist()}, blocks


def _blocks(stage: Stage) -> Iterator[tuple[Gaussians, Float[np.ndarray, "layers 4 n"]]]:
    """Log scales with opacity, the rotation, the base colour with the support, and then each band of SH."""
    count, size = len(stage.gaussians), _TEXTURE_WIDTH * _BLOCK_ROWS
    typical = float(stage.in_page_units(slice(0, count, count // _SAMPLE + 1)).log_scales.amax(1).median())
    for rows in (slice(start, start + size) for start in range(0, count, size)):
        gaussians = stage.in_page_units(rows)
        _, log_scales, quaternions, logits, sh_dc, sh_rest = gaussians.arrays()
        layers = np.zeros((3 + sh_rest.shape[1], 4, len(gaussians)), np.float32)
        layers[0] = [*log_scales.clip(typical - _LOG_SCALE_REACH, typical + 2 * _LOG_SCALE_REACH).T, expit(logits)]
        layers[1], layers[2, :3] = quaternions.T, 0.5 + SH_DC * sh_dc.T
        layers[3:, :3] = rearrange(sh_rest, "n band colour -> band colour n")
        layers[2:].clip(-_LARGEST_COLOUR, _LARGEST_COLOUR, out=layers[2:])
        layers[2, 3] = Support.CONFIRMED if stage.support is None else stage.support[rows]
        yield gaussians, layers
