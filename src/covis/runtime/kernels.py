"""How CPU kernels are compiled: once, cached on disk, with the GIL released."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


class _Compiler:
    def __init__(self, **options: bool) -> None:
        self._options = options

    def __call__(self, function: Function) -> Function:
        return numba.njit(error_model="numpy", **self._options)(function)


kernel = _Compiler(cache=True, nogil=True)
parallel_kernel = _Compiler(cache=True, nogil=True, parallel=True)
inlined = _Compiler(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)
"""For helpers that only kernels call. They may take and return `Lanes`, and cannot allocate or return arrays:
reference counting is off, because its atomic operations cost more than the helpers themselves."""
