"""The one training loop."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import cv2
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
from covis.splatting.recipe import PERIOD, Recipe, Step


@dataclass
class Journal:
    """How far a run has come. Training goes on from here, exactly as if it had not stopped."""

    losses: list[float] = field(default_factory=list)
    """The photometric loss of each finished step."""
    fields: list[Field] = field(default_factory=list)


@torch.enable_grad()
def train(
    evidence: Evidence,
    recipe: Recipe,
    seed: int = 0,
    journal: Journal | None = None,
    keep: Callable[[Journal], None] = lambda journal: None,
    device: str | torch.device = "cpu",
) -> Gaussians:
    """`journal` is kept up to date, and passed to `keep` at each step from which training can go on."""
    start, journal = recipe.start(evidence), journal or Journal()
    require_at_most(len(start), MAX_GAUSSIANS, "Gaussians in the starting cloud")
    start = replace(start, sh_rest=torch.zeros(len(start), (recipe.sh_degree + 1) ** 2 - 1, 3))
    start = start.map(lambda tensor: tensor.to(device))
    fields = journal.fields = journal.fields or [Field(start) for _ in range(recipe.fields)]
    terms, growth = [make(evidence, start) for make in recipe.terms], [make(evidence) for make in recipe.growth]
    full = [View(replace(view.frame, pixels=view.frame.image), view.camera) for view in evidence.views]
    coarse = [View(view.frame.scaled(0.5).to(device), view.camera) for view in full]
    full = [View(view.frame.to(device), view.camera) for view in full]

    for number in track(range(len(journal.losses) + 1, recipe.steps + 1), "Training"):
        random, index = np.random.default_rng([seed, 0, number]), _view_of_step(number, len(full), seed)
        share = number / recipe.steps
        view = (coarse if share <= recipe.coarse_share else full)[index]
        # Under a changing background, only empty space matches a transparent pixel.
        changing = recipe.random_background or view.frame.mask is not None
        background = torch.from_numpy(random.random(3, np.float32)).to(device) if changing else None
        sh_degree = min(int(share / recipe.sh_interval), recipe.sh_degree)
        step = Step(number, recipe.steps, index, view, fields, sh_degree, background, random)
        step.renderings = [
            step.render(f, view.camera, _dropout(len(f.gaussians), recipe.dropout[share > 0.5], random)) for f in fields
        ]

        target = _over(view.frame, background)
        colours = [drawn.colour for drawn in step.renderings]
        if evidence.weights is not None and (weights := evidence.weights[index]).min() < 1:
            weights = cv2.resize(weights, (view.frame.width, view.frame.height), interpolation=cv2.INTER_AREA)
            colours = [target.lerp(colour, torch.from_numpy(weights).to(device)) for colour in colours]
        photometric = [photometric_loss(colour, target, recipe.ssim_share) for colour in colours]
        loss = torch.stack(photometric).sum() + sum(term(step) for term in terms)
        for strategy in growth:
            strategy.before_backward(step)
        loss.backward()
        rates = {name: rate * recipe.final_rate_shares.get(name, 1) ** share for name, rate in recipe.rates.items()}
        for trained in fields:
            trained.step(rates)
        with torch.no_grad():
            for strategy in growth:
                strategy.after_update(step)
        journal.losses.append(photometric[0].item())
        if number % PERIOD == 0:
            keep(journal)
    result = fields[0].gaussians.map(lambda tensor: tensor.detach().cpu())
    return recipe.finish(evidence, result) if recipe.finish else result


def _view_of_step(number: int, views: int, seed: int) -> int:
    """Each view has its turn in every round, in a new order."""
    done, turn = divmod(number - 1, views)
    return int(np.random.default_rng([seed, 1, done]).permutation(views)[turn])


def _dropout(count: int, share: float, random: np.random.Generator) -> Float[Tensor, " count"] | None:
    return torch.from_numpy((random.random(count, np.float32) >= share) / np.float32(1 - share)) if share else None


def _over(frame: Frame, background: Float[Tensor, "3"] | None) -> Float[Tensor, "3 height width"]:
    return (
        frame.pixels
        if frame.mask is None or background is None
        else frame.pixels.where(frame.mask, background[:, None, None])
    )
