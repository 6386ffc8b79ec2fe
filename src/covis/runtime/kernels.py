"""How CPU kernels are compiled: once, cached on disk, with the GIL released."""

import os
from collections.abc import Callable
from functools import wraps
from types import FunctionType
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])
_PROCESS = os.getpid()


class _Compiler:
    def __init__(self, **options: bool) -> None:
        self._options = options

    def __call__(self, function: Function) -> Function:
        return numba.njit(error_model="numpy", **self._options)(function)


kernel = _Compiler(cache=True, nogil=True)
inlined = _Compiler(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)
"""For helpers that only kernels call. They may take and return `Lanes`, and cannot allocate or return arrays:
reference counting is off, because its atomic operations cost more than the helpers themselves."""


def parallel_kernel(function: Function) -> Function:
    """A kernel whose `prange` runs on all cores. Only Python can call it.

    A forked child runs a twin on one thread, because Numba's OpenMP ends a child that uses it after its parent did.
    """
    twin = FunctionType(function.__code__, function.__globals__)
    twin.__qualname__ = f"{function.__qualname__}_on_one_thread"  # Numba's cache knows a function by its name.
    parallel, serial = _Compiler(cache=True, nogil=True, parallel=True)(function), kernel(twin)
    return cast(Function, wraps(function)(lambda *values: (parallel if os.getpid() == _PROCESS else serial)(*values)))
