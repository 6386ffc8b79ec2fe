"""Shielding covis from the state that a caller's program leaves PyTorch in."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock

import torch

_lock = Lock()
_callers_dtypes: list[torch.dtype] = []
"""One for each call in progress: the default dtype belongs to the process, so only the last to end restores it."""


@contextmanager
def full_precision() -> Iterator[None]:
    """float32 with no autocast: half precision would swamp the errors that we measure, and kernels read float32."""
    with _lock:
        _callers_dtypes.append(torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
    try:
        with ExitStack() as stack:
            for device in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
                stack.enter_context(torch.autocast(device, enabled=False))
            yield
    finally:
        with _lock:
            torch.set_default_dtype(_callers_dtypes.pop())


@contextmanager
def own_state() -> Iterator[None]:
    """For work whose tensors are its own, and that may need gradients whatever the caller does."""
    with full_precision(), torch.inference_mode(False), ExitStack() as stack:
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        yield


def _after_fork() -> None:
    """A forked child inherits OpenMP's pool without its threads, and would wait for them for ever."""
    global _lock
    _lock = Lock()
    torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
