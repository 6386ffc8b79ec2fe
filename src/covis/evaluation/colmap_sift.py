"""COLMAP's SIFT, which SED is defined by, from child processes."""

import atexit
import os
import pickle
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from queue import Empty, SimpleQueue

import numpy as np
from jaxtyping import Float, UInt8

from covis.runtime.errors import CovisError

Descriptors = UInt8[np.ndarray, "keypoints 128"]
_idle: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()


def has_pycolmap() -> bool:
    return find_spec("pycolmap") is not None


def colmap_sift(grey: UInt8[np.ndarray, "height width"]) -> tuple[Float[np.ndarray, "keypoints 2"], Descriptors]:
    """Positions and descriptors. Calls on several threads get a process each, and later calls use those again."""
    try:
        child = _idle.get_nowait()
    except Empty:
        child = _start()
    assert child.stdin and child.stdout
    try:
        child.stdin.write(pickle.dumps(grey))
        child.stdin.flush()
        found = pickle.load(child.stdout)
    except (OSError, EOFError, pickle.UnpicklingError) as error:
        last = child.communicate()[1].decode(errors="replace").strip().rpartition("\n")[2]
        raise CovisError(f"pycolmap failed ({last or f'status {child.returncode}'}): pass --no-sed") from error
    _idle.put(child)
    return found


def _start() -> subprocess.Popen[bytes]:
    line = [sys.executable, "-P", str(Path(__file__).with_name("colmap_child.py"))]
    paths = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    return subprocess.Popen(
        line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=os.environ | paths
    )


@atexit.register
def _stop() -> None:
    while not _idle.empty():
        _idle.get().communicate()
