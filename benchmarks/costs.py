"""What a command or a call costs. Import it first: OpenMP reads its setting when torch loads."""

import os

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True)
class Cost:
    printed: str
    status: int
    wall: float
    cpu: float
    gib: float


# A child's peak memory starts from its parent's, so a small process stands between them.
_MEASURE = """import os, subprocess, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen([sys.executable, "-m", "covis", *sys.argv[1:]]).pid, 0)
print(f"\\n{status} {time.perf_counter() - began} {usage.ru_utime + usage.ru_stime} {usage.ru_maxrss / 2**20}", end="")
"""


def command(*words: object, check: bool = True, **environment: str) -> Cost:
    """One whole `covis` command, measured from outside."""
    line = [sys.executable, "-S", "-c", _MEASURE, *map(str, words)]
    printed, _, last = subprocess.check_output(line, text=True, env=os.environ | environment).rpartition("\n")
    status, *costs = last.split()
    if check and int(status):
        raise SystemExit(f"covis {words[0]} failed")
    return Cost(printed, int(status), *map(float, costs))


def seconds(call: Callable[[], object], budget: float = 0.4) -> float:
    """The median over the calls that fit in the budget, after a first one unless that alone overruns it."""
    times: list[float] = []
    while not times or sum(times) < budget or (len(times) == 1 and times[0] < 5 * budget):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return median(times[1:] or times)
