"""gsplat compiles its CUDA kernels on first use. That takes minutes, so a build that failed is remembered."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from hashlib import blake2b
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from covis.runtime.errors import CovisError, first_line, import_extra

_BUILD_SETTINGS = "CC", "CXX", "MAX_JOBS", "NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS", "TORCH_CUDA_ARCH_LIST"
_BUILD_FAILED = "Error building extension"  # How torch begins the compilers' output.
_DIAGNOSIS = re.compile(r"\b(error|fatal)\b( #[\w-]+)?\s*:|\berror C\d+|\bKilled\b|: not found")


def load_gsplat() -> None:
    """Load gsplat's kernels, building them if need be. Raises a `CovisError` that says why they cannot be had."""
    gsplat = import_extra("gsplat", "cuda", "splatting on a GPU")
    extensions = import_extra("torch.utils.cpp_extension", "cuda", "splatting on a GPU")
    _find_toolkit(extensions)
    log = _failure_log(gsplat.__version__, extensions)
    if log.is_file():
        raise _build_error(log.read_text("utf-8", "replace"), log)
    try:
        with _ninja_on_path(), redirect_stdout(sys.stderr):
            kernels = import_module("gsplat.cuda._backend")._C
    except Exception as error:  # torch, ninja and the loader each raise their own.
        # gsplat answers an OSError by importing the library that it did not build, which hides the reason.
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        if not str(cause).startswith(_BUILD_FAILED):
            raise CovisError(f"gsplat cannot load its kernels: {first_line(cause)}") from error
        with suppress(OSError):
            log.parent.mkdir(parents=True, exist_ok=True)
            log.write_text(str(cause), "utf-8", "replace")
        raise _build_error(str(cause), log) from error
    if kernels is None:
        raise CovisError("gsplat found no CUDA toolkit (nvcc) to compile its kernels with")


def _find_toolkit(extensions: Any) -> None:
    """torch takes the folder above nvcc for the toolkit, which is wrong if that nvcc is a link or a script."""
    home = Path(extensions.CUDA_HOME or "")
    if extensions.CUDA_HOME and not (home / "include" / "cuda_runtime.h").is_file():
        with suppress(OSError):
            plan = subprocess.run([home / "bin" / "nvcc", "--dryrun", "-E", "none.cu"], capture_output=True, text=True)
            if top := re.search(r"^#\$ TOP=(.+)$", plan.stderr, re.MULTILINE):
                extensions.CUDA_HOME = str(Path(top[1]).resolve())


def _build_error(output: str, log: Path) -> CovisError:
    lines = output.splitlines() or ["no output"]
    reason = next((line for line in lines if _DIAGNOSIS.search(line)), lines[-1]).strip()
    advice = f" (the whole output is in {log}; delete it to try again)" if log.is_file() else ""
    return CovisError(f"gsplat's kernels did not compile: {reason}{advice}")


def _failure_log(version: str, extensions: Any) -> Path:
    """Beside torch's builds, and named for what a build depends on: with other tools, it is tried again."""
    nvcc = shutil.which("nvcc", path=extensions.CUDA_HOME and os.fspath(Path(extensions.CUDA_HOME, "bin")))
    compilers = [Path(path) for path in (nvcc, shutil.which(extensions.get_cxx_compiler())) if path]
    setup = (
        [version, torch.__version__, sys.version, extensions.CUDA_HOME],
        [(str(path.resolve()), path.stat().st_mtime) for path in compilers],
        [os.environ.get(name) for name in _BUILD_SETTINGS],
        [torch.cuda.get_device_capability(index) for index in range(torch.cuda.device_count())],
    )
    folder = os.environ.get("TORCH_EXTENSIONS_DIR") or extensions.get_default_build_root()
    return Path(folder, f"covis-gsplat-failed-{blake2b(repr(setup).encode(), digest_size=6).hexdigest()}.log")


@contextmanager
def _ninja_on_path() -> Iterator[None]:
    """torch looks for ninja on PATH alone, where it is not if the environment was never activated."""
    before = dict(os.environ)
    if not shutil.which("ninja"):
        with suppress(ImportError):
            os.environ["PATH"] = os.pathsep.join(filter(None, [before.get("PATH"), import_module("ninja").BIN_DIR]))
    try:
        yield
    finally:
        for name in ("PATH", "MAX_JOBS"):  # A build that fails leaves gsplat's own MAX_JOBS behind.
            os.environ.pop(name, None)
            if name in before:
                os.environ[name] = before[name]
