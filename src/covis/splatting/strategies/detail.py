"""Late splitting. A dense start has the surfaces in place, and then lacks only fine detail."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from covis.splatting.recipe import PERIOD, Step, Strategy
from covis.splatting.strategies.densification import halves
from covis.splatting.training_data import TrainingData

_WATCHED = 50  # Steps before each split.


@dataclass(frozen=True)
class Detail:
    """At each of `rounds` periods from the share `begins`, split the `share` of Gaussians that are pulled hardest."""

    share: float
    begins: float
    rounds: int
    most: int
    """Gaussians in all."""

    def __call__(self, data: TrainingData) -> Strategy:
        return _Splitter(self)


class _Splitter(Strategy):
    def __init__(self, settings: Detail) -> None:
        self._settings = settings
        self._pulls: Float[Tensor, " n"] | float = 0.0

    def _watches(self, step: Step) -> bool:
        first = -(-round(self._settings.begins * step.total) // PERIOD) * PERIOD
        due = -(-step.number // PERIOD) * PERIOD
        in_season = first <= due < first + self._settings.rounds * PERIOD and due + PERIOD <= step.total
        return in_season and due - step.number < _WATCHED

    def before_backward(self, step: Step) -> None:
        if self._watches(step):
            step.renderings[0].screen.retain_grad()

    def after_update(self, step: Step) -> None:
        if not self._watches(step):
            return
        model, gradient = step.models[0], step.renderings[0].screen.grad
        assert gradient is not None
        pulls = self._pulls = self._pulls + torch.hypot(gradient[:, 0], gradient[:, 1])
        if step.number % PERIOD == 0:
            count = min(round(self._settings.share * len(pulls)), max(self._settings.most - len(pulls), 0))
            split = torch.zeros_like(pulls, dtype=torch.bool).index_fill_(0, pulls.topk(count).indices, True)
            model.edit(~split, halves(model.gaussians.map(lambda tensor: tensor[split]), step.random))
            self._pulls = 0.0
