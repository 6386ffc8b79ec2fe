"""A set of Gaussians under training, with its optimiser."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from jaxtyping import Bool, Shaped
from torch import Tensor

from covis.geometry.gaussians import Gaussians

_MOMENTS = "exp_avg", "exp_avg_sq"


class GaussianModel:
    def __init__(self, start: Gaussians) -> None:
        self.gaussians = start.map(lambda tensor: tensor.detach().clone().requires_grad_())
        groups = [{"params": [tensor], "name": name} for name, tensor in self.gaussians.tensors().items()]
        self._optimiser = torch.optim.Adam(groups, eps=1e-15, fused=True)
        self.statistics: dict[str, Shaped[Tensor, "n *any"]] = {}
        """What strategies keep about each Gaussian. The rows follow every edit, and those of new Gaussians are zero."""

    def state(self) -> dict[str, Any]:
        gaussians = self.gaussians.map(Tensor.detach).tensors()
        return {"gaussians": gaussians, "optimiser": self._optimiser.state_dict(), "statistics": self.statistics}

    @staticmethod
    def restored(state: Mapping[str, Any], device: torch.device) -> "GaussianModel":
        model = GaussianModel(Gaussians(**state["gaussians"]).map(lambda tensor: tensor.to(device)))
        model._optimiser.load_state_dict(state["optimiser"])
        model.statistics = {name: rows.to(device) for name, rows in state.get("statistics", {}).items()}
        return model

    def gather(self, name: str, values: Shaped[Tensor, "n *any"]) -> None:
        """Add to one of the `statistics`."""
        self.statistics[name] = self.statistics[name] + values if name in self.statistics else values

    def step(self, rates: Mapping[str, float]) -> None:
        for group in self._optimiser.param_groups:
            group["lr"] = rates[group["name"]]
        self._optimiser.step()
        self._optimiser.zero_grad()

    @torch.no_grad()
    def cap_opacity(self, cap: float) -> None:
        logits = self.gaussians.opacity_logits.clamp_(max=math.log(cap / (1 - cap)))
        for name in _MOMENTS:
            self._optimiser.state[logits][name].zero_()

    @torch.no_grad()
    def edit(self, keep: Bool[Tensor, " n"], new: Gaussians | None = None) -> None:
        """Remove Gaussians and append others, which start with no momentum. Pending gradients are dropped."""
        keep = keep.to(self.gaussians.means.device)
        kept = self.gaussians.map(lambda tensor: tensor[keep])
        self.gaussians = (kept if new is None else Gaussians.join(kept, new)).map(Tensor.requires_grad_)

        def followed(rows: Tensor) -> Tensor:
            return torch.cat([rows[keep], rows.new_zeros(len(self.gaussians) - len(kept), *rows.shape[1:])])

        self.statistics = {name: followed(rows) for name, rows in self.statistics.items()}
        for group, tensor in zip(self._optimiser.param_groups, self.gaussians.tensors().values(), strict=True):
            if state := self._optimiser.state.pop(group["params"][0], None):
                for name in _MOMENTS:
                    state[name] = followed(state[name])
                self._optimiser.state[tensor] = state
            group["params"] = [tensor]
