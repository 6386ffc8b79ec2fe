"""Late splitting. A dense start has the surfaces in place, and then lacks only fine detail."""

from dataclasses import dataclass

import torch

from covis.splatting.confirmation import by_confirmation
from covis.splatting.recipe import Step, Strategy
from covis.splatting.strategies.densification import halves

_WATCHED, _SETTLING = 24, 100  # Steps before each split, and the fewest that must follow it.


@dataclass(frozen=True)
class Detail(Strategy):
    """At each of `rounds` periods from the share `begins`, split the `share` of Gaussians that are pulled hardest."""

    share: float
    begins: float
    rounds: int
    most: int
    """Gaussians in all."""
    every: int = 50
    unconfirmed: float = 1.0
    """How much a pull counts away from the measured surfaces, where detail would be in the wrong place."""

    def _watches(self, step: Step) -> bool:
        first = -(-round(self.begins * step.total) // self.every) * self.every
        due = -(-step.number // self.every) * self.every
        in_season = first <= due < first + self.rounds * self.every and due + _SETTLING <= step.total
        return in_season and due - step.number < max(_WATCHED, len(step.data.views))

    def before_backward(self, step: Step) -> None:
        if self._watches(step):
            step.renderings[0].screen.retain_grad()

    def after_backward(self, step: Step) -> None:
        if self._watches(step) and (gradient := step.renderings[0].screen.grad) is not None:
            step.models[0].gather(f"pulls for {self}", torch.hypot(gradient[:, 0], gradient[:, 1]))

    def after_update(self, step: Step) -> None:
        if self._watches(step) and step.number % self.every == 0:
            model = step.models[0]
            pulls = model.statistics.pop(f"pulls for {self}") * by_confirmation(step, model, 1.0, self.unconfirmed)
            count = min(round(self.share * len(pulls)), max(self.most - len(pulls), 0))
            split = torch.zeros_like(pulls, dtype=torch.bool).index_fill_(0, pulls.topk(count).indices, True)
            model.edit(~split, halves(model.gaussians.map(lambda tensor: tensor[split]), step.random))
