"""Threads that each hold one frame share a GPU: calls that wait for it at the same time become one batch."""

from collections.abc import Callable, Hashable
from concurrent.futures import Future
from threading import Lock

import torch
from jaxtyping import Float
from torch import Tensor

DEVICES = {"cuda"}  # A CPU is faster with a thread for each frame.
_waiting: dict[Future[Tensor], tuple[Hashable, Tensor]] = {}
_device = Lock()


def batched(network: Callable[..., Tensor], item: Float[Tensor, "*shape"], *settings: Hashable) -> Tensor:
    """`network(item[None], *settings)[0]`."""
    if item.device.type not in DEVICES or item.requires_grad:
        return network(item[None], *settings)[0]
    kind, result = (network, settings, item.shape, item.dtype, item.device), Future[Tensor]()
    _waiting[result] = kind, item
    with _device:
        if not result.done():
            batch = {future: _waiting.pop(future)[1] for future, entry in _waiting.copy().items() if entry[0] == kind}
            try:
                for future, output in zip(batch, network(torch.stack(list(batch.values())), *settings), strict=True):
                    future.set_result(output)
            except BaseException as error:
                for future in (future for future in batch if not future.done()):
                    future.set_exception(error)
    return result.result()
