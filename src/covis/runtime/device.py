"""Where work runs."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

from covis.runtime.errors import CovisError, first_line

Item = TypeVar("Item")
Result = TypeVar("Result")
WORKERS = 8  # Each thread holds a cost volume, and Python's share of the work does not scale further.


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or else a CUDA GPU if there is one."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise CovisError(f"cannot use the device {name}: {first_line(error)}") from error


def threaded_map(function: Callable[[Item], Result], items: Iterable[Item], workers: int = WORKERS) -> Iterator[Result]:
    """`map` on threads that split torch's between them, in order, reading few items ahead so that memory stays flat."""
    available = torch.get_num_threads()
    threads = min(available, workers)
    pending: deque[Future[Result]] = deque()
    try:
        with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(available // threads,)) as pool:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
    finally:
        torch.set_num_threads(available)  # The workers' setting also became the default for new threads.
