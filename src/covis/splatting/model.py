"""A set of Gaussians under training, with its optimiser."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from jaxtyping import Bool, Shaped
from torch import Tensor
from torch.optim.adam import adam

from covis.geometry.gaussians import Gaussians

_MOMENTS = "exp_avg", "exp_avg_sq"
_ADAM: dict[str, Any] = dict(eps=1e-15, weight_decay=0, amsgrad=False, maximize=False)


class GaussianModel:
    """It calls Adam as a function, because making a `torch.optim.Adam` imports torch's compiler, in over a second."""

    def __init__(self, start: Gaussians) -> None:
        self._hold(start.map(lambda tensor: tensor.detach().clone()), [start.map(torch.zeros_like) for _ in _MOMENTS])
        self._steps = torch.zeros((), device=start.means.device)
        self.statistics: dict[str, Shaped[Tensor, "n *any"]] = {}
        """What strategies keep about each Gaussian. The rows follow every edit, and those of new Gaussians are zero."""

    def _hold(self, gaussians: Gaussians, moments: list[Gaussians]) -> None:
        laid_out = Gaussians.by_column if gaussians.means.is_cpu else lambda given: given.map(Tensor.contiguous)
        self.gaussians = laid_out(gaussians).map(lambda tensor: tensor.detach().requires_grad_())
        self._moments = [laid_out(moment) for moment in moments]

    def state(self) -> dict[str, Any]:
        """The optimiser's part is laid out as `torch.optim.Adam`'s."""
        moments = zip(*(moment.tensors().values() for moment in self._moments), strict=True)
        state = [{"step": self._steps, **dict(zip(_MOMENTS, pair, strict=True))} for pair in moments]
        gaussians = self.gaussians.map(Tensor.detach).tensors()
        return {"gaussians": gaussians, "optimiser": {"state": dict(enumerate(state))}, "statistics": self.statistics}

    @staticmethod
    def restored(state: Mapping[str, Any], device: torch.device) -> "GaussianModel":
        model = GaussianModel(Gaussians(**state["gaussians"]).map(lambda tensor: tensor.to(device)))
        if parts := list(state["optimiser"]["state"].values()):
            model._hold(
                model.gaussians, [Gaussians(*(part[name].to(device, copy=True) for part in parts)) for name in _MOMENTS]
            )
            model._steps += parts[0]["step"]
        model.statistics = {name: rows.to(device) for name, rows in state.get("statistics", {}).items()}
        return model

    def gather(self, name: str, values: Shaped[Tensor, "n *any"]) -> None:
        """Add to one of the `statistics`."""
        self.statistics[name] = self.statistics[name] + values if name in self.statistics else values

    @torch.no_grad()
    def step(self, rates: Mapping[str, float], betas: tuple[float, float] = (0.9, 0.999)) -> None:
        """One step of Adam, which uses up the gradients. A tensor with no rate stays as it is."""
        settings: dict[str, Any] = _ADAM | {"beta1": betas[0], "beta2": betas[1]}
        for name, tensor in self.gaussians.tensors().items():
            if rates.get(name) and tensor.grad is not None:
                parts = tensor, tensor.grad, *(getattr(moment, name) for moment in self._moments)
                values, slopes, means, squares = ([part.movedim(0, -1) if part.is_cpu else part] for part in parts)
                adam(values, slopes, means, squares, [], [self._steps.clone()], fused=True, lr=rates[name], **settings)
            tensor.grad = None
        self._steps += 1

    @torch.no_grad()
    def cap_opacity(self, cap: float) -> None:
        self.gaussians.opacity_logits.clamp_(max=math.log(cap / (1 - cap)))
        for moment in self._moments:
            moment.opacity_logits.zero_()

    @torch.no_grad()
    def edit(self, keep: Bool[Tensor, " n"], new: Gaussians | None = None) -> None:
        """Remove Gaussians and append others, which start with no momentum. Pending gradients are dropped."""
        kept, added = keep.to(self.gaussians.means.device).nonzero()[:, 0], 0 if new is None else len(new)

        def followed(rows: Tensor) -> Tensor:
            columns = rows.movedim(0, -1)
            return torch.cat([columns[..., kept], columns.new_zeros(*rows.shape[1:], added)], -1).movedim(-1, 0)

        gaussians = self.gaussians.map(followed)
        for name, tensor in {} if new is None else new.tensors().items():
            getattr(gaussians, name)[len(kept) :] = tensor
        self._hold(gaussians, [moment.map(followed) for moment in self._moments])
        self.statistics = {name: followed(rows) for name, rows in self.statistics.items()}
