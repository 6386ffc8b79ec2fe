"""The mean of the last steps' Gaussians (Polyak 1992), in which the noise of dropout and of large steps cancels."""

from dataclasses import dataclass

import torch

from covis.splatting.recipe import Step, Strategy

_EVERY = 7  # It shares no factor with the usual numbers of views, so that each is followed as often.


@dataclass(frozen=True)
class Averaging(Strategy):
    begins: float
    """A share of the run."""

    def after_update(self, step: Step) -> None:
        due = step.share > self.begins and (step.total - step.number) % _EVERY == 0
        for model in step.models if due else ():
            model.gather(f"count for {self}", torch.ones_like(model.gaussians.opacity_logits))
            for name, tensor in model.gaussians.tensors().items():
                model.gather(key := f"{name} for {self}", tensor.clone())
                if step.number == step.total:
                    sums, counts = model.statistics[key].movedim(0, -1), model.statistics[f"count for {self}"]
                    tensor.copy_((sums / counts).movedim(-1, 0))
