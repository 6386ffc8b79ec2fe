"""Failures that the user can act on. The command line prints them as one line."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

# By their words, since most are plain RuntimeErrors: torch's on a GPU and on the CPU, cuBLAS's, cuDNN's and OpenCV's.
_NO_MEMORY = re.compile("out of memory|can't allocate memory|not enough memory|_ALLOC_FAILED|Insufficient memory")
_GPU_FAULT = re.compile("CUDA error|cuDNN error")


class CovisError(Exception):
    """covis cannot answer; the message says why."""


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn a decoder's failure, of whatever type, into a message that names the file."""
    try:
        yield
    except CovisError as error:
        if str(path) in str(error):
            raise
        raise CovisError(f"cannot read {path} as {kind}: {error}") from error
    except Exception as error:
        reason = getattr(error, "strerror", None) or first_line(error)
        raise CovisError(f"cannot read {path} as {kind}: {reason}") from error


def machine_failure(error: BaseException) -> str | None:
    """One line for an error that is the machine's and not the input's: no memory left, or a GPU that failed."""
    reason = ". ".join(first_line(error).split(". ")[:2])  # torch goes on for ten sentences.
    if isinstance(error, MemoryError) or _NO_MEMORY.search(reason):
        return f"out of memory ({reason}). Try a smaller --size or --batch, or another --device"
    return f"the GPU failed ({reason}). Try --device cpu" if _GPU_FAULT.search(reason) else None


def import_extra(module: str, extra: str, user: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise CovisError(f'{user} needs the {extra} extra: run pip install ".[{extra}]" in the covis folder') from error


def listed(names: Sequence[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
