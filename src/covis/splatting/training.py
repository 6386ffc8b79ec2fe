"""The one training loop."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from covis.formats.frames import Frame
from covis.formats.posed import View
from covis.geometry.gaussians import Gaussians
from covis.quality.ssim import photometric_loss
from covis.runtime.limits import MAX_GAUSSIANS, require_at_most
from covis.runtime.progress import track
from covis.splatting.evidence import Evidence
from covis.splatting.field import Field
from covis.splatting.recipe import Recipe, Step


@torch.enable_grad()
def train(evidence: Evidence, recipe: Recipe, seed: int = 0) -> Gaussians:
    random = np.random.default_rng(seed)
    start = recipe.start(evidence)
    require_at_most(len(start), MAX_GAUSSIANS, "Gaussians in the starting cloud")
    start = replace(start, sh_rest=torch.zeros(len(start), (recipe.sh_degree + 1) ** 2 - 1, 3))
    fields = [Field(start) for _ in range(recipe.fields)]
    terms, growth = [make(evidence, start) for make in recipe.terms], [make(evidence) for make in recipe.growth]
    full = [View(replace(view.frame, pixels=view.frame.image), view.camera) for view in evidence.views]
    coarse = [View(view.frame.scaled(0.5), view.camera) for view in full]

    for number, index in zip(track(range(1, recipe.steps + 1), "Training"), _shuffled(len(full), random), strict=False):
        share = number / recipe.steps
        view = (coarse if share <= recipe.coarse_share else full)[index]
        # Under a changing background, only empty space matches a transparent pixel.
        changing = recipe.random_background or view.frame.mask is not None
        background = torch.from_numpy(random.random(3, np.float32)) if changing else None
        sh_degree = min(int(share / recipe.sh_interval), recipe.sh_degree)
        step = Step(number, recipe.steps, index, view, fields, sh_degree, background, random)
        step.renderings = [
            step.render(f, view.camera, _dropout(len(f.gaussians), recipe.dropout, random)) for f in fields
        ]

        target = _over(view.frame, background)
        photometric = [photometric_loss(drawn.colour, target, recipe.ssim_share) for drawn in step.renderings]
        loss = torch.stack(photometric).sum() + sum(term(step) for term in terms)
        for strategy in growth:
            strategy.before_backward(step)
        loss.backward()
        for field in fields:
            field.step(
                {name: rate * recipe.final_rate_shares.get(name, 1) ** share for name, rate in recipe.rates.items()}
            )
        with torch.no_grad():
            for strategy in growth:
                strategy.after_update(step)
    return fields[0].gaussians.map(Tensor.detach)


def _shuffled(count: int, random: np.random.Generator) -> Iterator[int]:
    while True:
        yield from random.permutation(count).tolist()


def _dropout(count: int, share: float, random: np.random.Generator) -> Float[Tensor, " count"] | None:
    return torch.from_numpy((random.random(count, np.float32) >= share) / np.float32(1 - share)) if share else None


def _over(frame: Frame, background: Float[Tensor, "3"] | None) -> Float[Tensor, "3 height width"]:
    return (
        frame.pixels
        if frame.mask is None or background is None
        else frame.pixels.where(frame.mask, background[:, None, None])
    )
