"""The score as a torchmetrics metric."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torchmetrics import Metric

from covis.consistency.module import Consistency


class ConsistencyMetric(Metric):
    """The mean over all pairs seen, by the rules of a sequence's `score`. NaN if most were static."""

    is_differentiable = False
    higher_is_better = False
    full_state_update = False
    matched_total: Tensor
    matched: Tensor
    unmatched: Tensor
    static: Tensor

    def __init__(self, size: int = 256, **options: Any) -> None:
        super().__init__(**options)
        self.consistency = Consistency(size)
        self.add_state("matched_total", torch.tensor(0.0), "sum")
        for name in ("matched", "unmatched", "static"):
            self.add_state(name, torch.tensor(0), "sum")

    def update(self, images: Float[Tensor, "batch 2 channels height width"], **known: Any) -> None:
        """Takes the arguments of `Consistency`."""
        found = self.consistency(images.detach(), **known)
        self.matched_total += found.score[[status == "ok" for status in found.status]].sum()
        self.matched += found.status.count("ok")
        self.unmatched += found.status.count("unmatched")
        self.static += found.status.count("static")

    def compute(self) -> Float[Tensor, ""]:
        score = self.consistency.scorer.header.mean(
            float(self.matched_total), int(self.matched), int(self.unmatched), int(self.static)
        )
        return self.matched_total.new_tensor(torch.nan if score is None else score)
