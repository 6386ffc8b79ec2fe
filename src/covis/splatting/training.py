"""The one training loop."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import cv2
import numpy as np
import torch
from torch import Tensor

from covis.geometry.gaussians import Gaussians
from covis.geometry.view import View
from covis.quality.ssim import photometric_loss
from covis.runtime.device import upload
from covis.runtime.limits import MAX_GAUSSIANS, require_at_most
from covis.runtime.progress import track
from covis.splatting.dropout import dropout_gains
from covis.splatting.exposure import Exposure, evened, learn_exposure, matched_exposures
from covis.splatting.model import GaussianModel
from covis.splatting.recipe import PERIOD, Recipe, Step, default_rates
from covis.splatting.training_data import TrainingData

_SMALL_SIDE = 512
_EXACT_FROM = 0.9


@dataclass
class TrainState:
    """How far a run has come. Training goes on from here, exactly as if it had not stopped."""

    losses: list[float] = field(default_factory=list)
    """The photometric loss of each finished step."""
    models: list[GaussianModel] = field(default_factory=list)
    exposures: dict[int, Exposure] = field(default_factory=dict)
    """By their indices, of the views whose exposure is learned."""


@torch.enable_grad()
def train(
    data: TrainingData,
    recipe: Recipe,
    seed: int = 0,
    state: TrainState | None = None,
    keep: Callable[[TrainState], None] = lambda state: None,
    device: str | torch.device = "cpu",
    task: str = "Training",
) -> Gaussians:
    """`state` is brought up to date at each step from which training can go on, and then passed to `keep`."""
    start, state = recipe.init(data), state or TrainState()
    require_at_most(len(start), MAX_GAUSSIANS, "Gaussians in the starting cloud")
    start = replace(start, sh_rest=torch.zeros(len(start), (recipe.sh_degree + 1) ** 2 - 1, 3))
    start = start.map(lambda tensor: tensor.to(device))
    models = state.models = state.models or [GaussianModel(start) for _ in range(recipe.models)]
    if recipe.exposure and not state.exposures:
        state.exposures = {index: gains.to(device) for index, gains in matched_exposures(data).items()}
    losses, strategies = [make(data, start) for make in recipe.losses], recipe.strategies
    first_rates = {**default_rates(data), **recipe.rates}
    full = [View(replace(view.frame, pixels=view.frame.image), view.camera) for view in data.views]
    coarse = [View(view.frame.scaled(0.5).to(device), view.camera) for view in full]
    full = [View(view.frame.to(device), view.camera) for view in full]
    small = [
        view if (frame := view.frame.within(_SMALL_SIDE)) is view.frame else View(frame, view.camera) for view in full
    ]

    unread: list[Tensor] = []  # To read each loss at once would be to wait for the GPU.
    for number in track(range(len(state.losses) + 1, recipe.steps + 1), task):
        random, index = np.random.default_rng([seed, 0, number]), _view_of_step(number, len(full), seed)
        share = number / recipe.steps
        is_small = recipe.small_every and number % recipe.small_every == 1
        view = (coarse if share <= recipe.coarse_share else small if is_small else full)[index]
        # Under a changing background, only empty space matches a transparent pixel.
        changing = recipe.random_background or view.frame.mask is not None
        background = upload(random.random(3, np.float32), device) if changing else None
        sh_degree = min(int(share / recipe.sh_interval), recipe.sh_degree)
        step = Step(data, number, recipe.steps, index, view, models, sh_degree, background, random)
        if share <= _EXACT_FROM:
            step.cutoff = recipe.cutoff
        for model in models:
            model.gaussians.sh_rest.requires_grad_(sh_degree > 0 and number % recipe.sh_every == 0)
        step.gains = [dropout_gains(recipe, step, model) for model in models]
        step.renderings = [
            step.render(model, view.camera, gains) for model, gains in zip(models, step.gains, strict=True)
        ]

        target = view.frame.pixels if background is None else view.frame.over(background)
        colours = [drawn.colour for drawn in step.renderings]
        if (exposure := state.exposures.get(index)) is not None:
            target = evened(view.frame, target, colours[0].detach(), exposure)
        if (weights := data.beliefs[index]) is not None:
            weights = cv2.resize(weights, (view.frame.width, view.frame.height), interpolation=cv2.INTER_AREA)
            colours = [target.lerp(colour, upload(weights, device)) for colour in colours]
        photometric = [photometric_loss(colour, target, recipe.ssim_share) for colour in colours]
        loss = torch.stack(photometric).sum() + sum(extra(step) for extra in losses)
        for strategy in strategies:
            strategy.before_backward(step)
        loss.backward()
        rates = {name: rate * recipe.final_rate_shares.get(name, 1) ** share for name, rate in first_rates.items()}
        with torch.no_grad():
            if exposure is not None:
                learn_exposure(exposure, target, colours[0])
            for strategy in strategies:
                strategy.after_backward(step)
            for trained in models:
                trained.step(rates, recipe.betas)
            for strategy in strategies:
                strategy.after_update(step)
        unread.append(photometric[0].detach())
        if number % PERIOD == 0 or number == recipe.steps:
            state.losses += torch.stack(unread).tolist()
            unread.clear()
        if number % PERIOD == 0:
            keep(state)
    result = models[0].gaussians.map(lambda tensor: tensor.detach().cpu())
    return recipe.finish(data, result) if recipe.finish else result


def _view_of_step(number: int, views: int, seed: int) -> int:
    """Each view has its turn in every round, in a new order."""
    done, turn = divmod(number - 1, views)
    return int(np.random.default_rng([seed, 1, done]).permutation(views)[turn])
