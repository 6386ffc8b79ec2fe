"""MEt3R's point renderer: its camera, and PyTorch3D's rasterising and compositing rules."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor

from covis.consistency.filters import Planes
from covis.networks.mast3r import PointMap

_CANDIDATES = 1 << 21  # Pairs of a point and a pixel that are held at once.


@dataclass(frozen=True)
class Raster:
    size: tuple[int, int] | None = None
    """Rows and columns; None for the size of the input."""
    radius: float = 0.01
    """In units in which the short side spans 2."""
    points_per_pixel: int = 10


def estimate_focal(first: PointMap, second: PointMap) -> Float[Tensor, "2"]:
    """Upstream's estimate, with its bias and its units: published scores rest on both."""
    weights = [found.confidence[..., None] - 0.999 for found in (first, second)]
    blend = (weights[0] * first.points + weights[1] * second.points) / (weights[0] + weights[1])
    size = blend.new_tensor([blend.shape[1], blend.shape[0]])
    offsets = (
        torch.stack(torch.meshgrid(*(torch.arange(side).to(blend) for side in blend.shape[1::-1]), indexing="xy"), -1)
        - size / 2
    )
    return 1 + (offsets * blend[..., 2:] / blend[..., :2]).flatten(0, 1).nanmedian(dim=0).values / size


def draw_points(
    points: Float[Tensor, "height width 3"], values: Planes, focal: Float[Tensor, "2"], raster: Raster
) -> tuple[Planes, Bool[Tensor, "rows columns"]]:
    """The drawing, with gradients to `values`, and which pixels any point covers."""
    rows, columns = raster.size or points.shape[:2]
    nearest, alphas, counts = _rasterise(points.flatten(0, 1), focal, rows, columns, raster)
    weights = alphas * F.pad((1 - alphas[:, :-1]).cumprod(1), (1, 0), value=1)
    used = torch.arange(raster.points_per_pixel, device=counts.device) < counts[:, None]
    table = values.movedim(0, -1).flatten(0, 1).contiguous()
    drawing = F.embedding_bag(
        nearest[used], table, counts.cumsum(0) - counts, mode="sum", per_sample_weights=weights[used]
    )
    return drawing.unflatten(0, (rows, columns)).movedim(-1, 0), counts.view(rows, columns) > 0


def _rasterise(
    points: Float[Tensor, "n 3"], focal: Float[Tensor, "2"], rows: int, columns: int, raster: Raster
) -> tuple[Int[Tensor, "pixels k"], Float[Tensor, "pixels k"], Int[Tensor, " pixels"]]:
    """Each pixel's nearest points, their alphas and their number. A point is tested only against the pixels near it."""
    places = focal * points[:, :2] / points[:, 2:]
    drawn = ((points[:, 2] >= 0) & places.isfinite().all(1)).nonzero()[:, 0]
    drawn = drawn[points[drawn, 2].argsort(stable=True)]
    size, short, limit = places.new_tensor([columns, rows]), min(rows, columns), raster.points_per_pixel
    reach = raster.radius * short / 2
    steps = torch.arange(min(math.floor(2 * reach + 1e-3) + 1, max(rows, columns))).to(places)[:, None]
    nearest, alphas = drawn.new_zeros(rows * columns, limit), places.new_zeros(rows * columns, limit)
    counts = drawn.new_zeros(rows * columns)
    for chunk in drawn.split(max(_CANDIDATES // len(steps) ** 2, 1)):
        place = places[chunk, None]
        cells = ((place * short + size - 1) / 2 - reach).ceil().clamp(min=0) + steps
        gaps = ((2 * cells + 1 - size) / short - place).square().masked_fill(cells >= size, torch.inf)
        squared = gaps[:, :, None, 1] + gaps[:, None, :, 0]
        point, y, x = (squared < raster.radius**2).nonzero().T
        pixel = cells[point, y, 1].int() * columns + cells[point, x, 0].int()
        room = (counts[pixel] < limit).nonzero()[:, 0]
        pixel, order = pixel[room].sort(stable=True)
        arrivals = pixel.bincount(minlength=rows * columns)
        rank = torch.arange(len(pixel), device=pixel.device) + (counts - arrivals.cumsum(0) + arrivals)[pixel]
        kept, slots = room[order[rank < limit]], (pixel[rank < limit], rank[rank < limit])
        nearest[slots] = chunk[point[kept]]
        alphas[slots] = 1 - squared[point[kept], y[kept], x[kept]] / raster.radius**2
        counts = (counts + arrivals).clamp(max=limit)
    return nearest, alphas, counts
