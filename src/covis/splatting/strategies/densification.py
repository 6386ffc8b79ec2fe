"""The adaptive density control of 3DGS, with the additions of FSGS."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool
from torch import Tensor

from covis.geometry.gaussians import Gaussians
from covis.runtime.limits import MAX_GAUSSIANS
from covis.splatting.init.clouds import nearest_three
from covis.splatting.model import GaussianModel
from covis.splatting.recipe import PERIOD, Step, Strategy

_RESET_EVERY, _RECOVERY = 3000, 400
_FAINT = 0.005


@dataclass(frozen=True)
class Densification(Strategy):
    """Times are shares of the run, so that a shortened run keeps its phases. Lengths are in scene extents."""

    threshold: float
    begins: float
    ends: float
    first_reset: float
    reset_cap: float
    delete_large_after: float = math.inf
    """In steps: a sparse start needs that many rounds of splitting first, or all of it would go."""
    split_isolated: bool = False
    unpool_until: float = 0.0

    def before_backward(self, step: Step) -> None:
        for drawn in step.renderings:
            drawn.screen.retain_grad()

    def after_backward(self, step: Step) -> None:
        camera = step.view.camera
        for model, drawn in zip(step.models, step.renderings, strict=True) if step.share < self.ends else ():
            assert drawn.screen.grad is not None
            pulls = torch.hypot(
                drawn.screen.grad[:, 0] * (camera.width / 2), drawn.screen.grad[:, 1] * (camera.height / 2)
            )
            model.gather(f"pulls for {self}", torch.stack([pulls, drawn.visible], dim=1))

    def after_update(self, step: Step) -> None:
        since_reset = step.number - round(self.first_reset * step.total)
        for model in step.models if step.share < self.ends else ():
            if step.share > self.begins and step.number % PERIOD == 0:
                pulls, sightings = model.statistics.pop(f"pulls for {self}").T
                self._grow(model, pulls >= self.threshold * sightings.clamp(min=1), step)
            if since_reset >= 0 and since_reset % _RESET_EVERY == 0 and step.total - step.number >= _RECOVERY:
                model.cap_opacity(self.reset_cap)

    def _grow(self, model: GaussianModel, pulled: Bool[Tensor, " n"], step: Step) -> None:
        old, extent = model.gaussians, step.data.extent
        sizes = old.log_scales.amax(1).exp() / extent
        pulled &= len(old) + pulled.cumsum(0) <= MAX_GAUSSIANS
        split = pulled & (sizes > 0.01)
        new = [old.map(lambda tensor: tensor[pulled & ~split])]
        huge = (sizes > 1).nonzero()[:, 0]
        if len(huge) and self.split_isolated:
            # Published as 10 and 5 extents in COLMAP's units, in which an extent is about 5, against a squared length.
            centres = old.means.detach().cpu().numpy()
            found = nearest_three(centres, centres[huge.tolist()])
            squared, neighbours = (torch.from_numpy(array).to(huge.device) for array in found)
            split[huge[squared > 2 * extent**2]] = True
            if step.share < self.unpool_until:
                lonely = squared > extent**2
                new.append(_unpooled(old, huge[lonely], neighbours[lonely]))
        new += [halves(old.map(lambda tensor: tensor[split]), step.random)]
        model.edit(~split, Gaussians.join(*new))

        keep = model.gaussians.opacity_logits.sigmoid() >= _FAINT
        if step.number > self.delete_large_after:
            keep &= model.gaussians.log_scales.amax(1).exp() <= 0.1 * extent
        model.edit(keep)


def halves(parents: Gaussians, random: np.random.Generator) -> Gaussians:
    """Two smaller Gaussians for each, at places drawn from it."""
    children = Gaussians.join(parents, parents)
    offsets = children.means.new_tensor(random.normal(size=(len(children), 3))) * children.log_scales.exp()
    w, axis = F.normalize(children.quaternions, dim=1).split([1, 3], dim=1)
    offsets += 2 * torch.linalg.cross(axis, torch.linalg.cross(axis, offsets) + w * offsets)
    return replace(children, means=children.means + offsets, log_scales=children.log_scales - math.log(1.6))


def _unpooled(old: Gaussians, sources: Tensor, neighbours: Tensor) -> Gaussians:
    """A grey, unrotated copy of each neighbour, halfway to it."""
    copies = old.map(lambda tensor: tensor[neighbours.flatten()])
    return replace(
        copies,
        means=(copies.means + old.means[sources.repeat_interleave(3)]) / 2,
        quaternions=copies.means.new_tensor([1, 0, 0, 0]).repeat(len(copies), 1),
        sh_dc=0 * copies.sh_dc,
        sh_rest=0 * copies.sh_rest,
    )
