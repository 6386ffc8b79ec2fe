"""What this CPU can do."""

from functools import cache

import torch
from llvmlite.binding import get_host_cpu_features


@cache
def has_instructions(name: str) -> bool:
    """Whether it has this extension of AVX-512, by LLVM's name for it, and PyTorch is allowed to use AVX-512."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and get_host_cpu_features().get(name, False)
