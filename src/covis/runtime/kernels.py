"""How CPU kernels are compiled: once, cached on disk, with the GIL released."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, wraps
from typing import Any

import numba


class _Compiler:
    def __init__(self, **options: bool) -> None:
        self._options = options

    def __call__[Function: Callable[..., Any]](self, function: Function) -> Function:
        return numba.njit(error_model="numpy", no_cfunc_wrapper=True, **self._options)(function)


kernel = _Compiler(cache=True, nogil=True, _nrt=True)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """For helpers that only kernels call. They may take and return `Lanes`, and cannot allocate or return arrays:
    reference counting is off, because its atomic operations cost more than the helpers themselves."""
    helper: Any = _Compiler(forceinline=True, no_cpython_wrapper=True, _nrt=False)(function)
    template = helper.get_call_template  # Numba would compile it again for each constant that it is passed.
    helper.get_call_template = lambda kinds, named: template(tuple(map(numba.types.unliteral, kinds)), named)
    return helper


def parallel_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """A kernel of (worker, workers, *values), as a function of (workers, *values) that runs it on that many threads.

    Like a helper, it cannot allocate. Numba's own `prange` would take three times as long to compile, and its threads
    survive neither a fork nor, on macOS, two callers at once.
    """
    compiled = _Compiler(cache=True, nogil=True, _nrt=False)(function)

    @wraps(function)
    def run(workers: int, *values: Any) -> None:
        others = [_threads(os.getpid()).submit(compiled, worker, workers, *values) for worker in range(1, workers)]
        compiled(0, workers, *values)
        for other in others:
            other.result()

    return run


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """A forked child has none of its parent's threads, so each process has its own."""
    return ThreadPoolExecutor(os.cpu_count(), "covis-kernel")


@inlined
def share_of(count: int, worker: int, workers: int) -> tuple[int, int]:
    """The start and the stop of a worker's part of a range."""
    return worker * count // workers, (worker + 1) * count // workers
