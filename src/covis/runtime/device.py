"""Where work runs."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache

import numpy as np
import torch
from jaxtyping import Shaped
from torch import Tensor

from covis.runtime.errors import CovisError, first_line

WORKERS = 8  # Each thread holds a cost volume, and Python's share of the work does not scale further.


def choose_device(name: str | torch.device | None = None, *, mps: bool = False) -> torch.device:
    """The named device, which must work. With no name, a CUDA GPU if one works, and otherwise the CPU.

    With `mps`, Apple's GPU is considered too.
    """
    if name is not None:
        return _tried(name)
    if torch.cuda.is_available() or (mps and torch.backends.mps.is_available()):
        try:
            return _tried("cuda" if torch.cuda.is_available() else "mps")
        except CovisError as error:
            warn_once(f"Running on the CPU: {error}.")
    return torch.device("cpu")


def own_device(name: str | torch.device | None) -> torch.device:
    """As `choose_device`, but under torchrun a machine's processes take its GPUs in turn, unless one is numbered."""
    if "LOCAL_RANK" in os.environ and torch.cuda.is_available() and (name is None or str(name) == "cuda"):
        name = f"cuda:{int(os.environ['LOCAL_RANK']) % torch.cuda.device_count()}"
    return choose_device(name)


def _tried(name: str | torch.device) -> torch.device:
    """A card that torch has no kernels for is listed as available and gives out memory, so a kernel is run."""
    try:
        probe = torch.ones(1, device=name) + 1
        probe.item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise CovisError(f"cannot use the device {name}: {first_line(error)}") from error
    return probe.device


@cache
def warn_once(message: str) -> None:
    logging.getLogger("covis").warning(message)


def upload(values: Shaped[np.ndarray, "*shape"] | Shaped[Tensor, "*shape"], device: str | torch.device) -> Tensor:
    """The values on `device`. A plain copy to a CUDA GPU would wait for all the work that is queued there."""
    return torch.as_tensor(values).to(device, non_blocking=torch.device(device).type == "cuda")


def workers_for(device: torch.device, workers: int = WORKERS) -> int:
    """How many threads may share `device`. None may share Apple's GPU: torch crashes if two call it at once."""
    return 0 if device.type == "mps" else workers


def threaded_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], workers: int = WORKERS, *, ahead: int = 1
) -> Iterator[Result]:
    """`map` on threads that split torch's between them, in order, reading few items ahead so that memory stays flat.

    With no `workers`, the calling thread does the work. `ahead` is how many items are read for each thread: with more,
    one slow item leaves no thread idle.
    """
    if not workers:
        yield from map(function, items)
        return
    available = torch.get_num_threads()
    threads = min(available, workers)
    pending: deque[Future[Result]] = deque()
    try:
        with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(available // threads,)) as pool:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > ahead * threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
    finally:
        torch.set_num_threads(available)  # The workers' setting also became the default for new threads.
