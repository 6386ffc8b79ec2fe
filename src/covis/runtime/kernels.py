"""How CPU kernels are compiled: once, cached on disk, with the GIL released."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def _compiler(**options: bool) -> Callable[[Function], Function]:
    return lambda function: cast(Function, numba.njit(error_model="numpy", **options)(function))


kernel = _compiler(cache=True, nogil=True)
parallel_kernel = _compiler(cache=True, nogil=True, parallel=True)
inlined = _compiler(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)
"""For helpers that only kernels call. They may take and return `Lanes`."""
