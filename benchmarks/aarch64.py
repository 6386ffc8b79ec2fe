"""Have LLVM compile every CPU kernel for AArch64, on any machine: python benchmarks/aarch64.py

Numba compiles only for its host. So the kernels are built afresh for a generic processor, by running small jobs, and
their LLVM code is then given to the AArch64 back end. Nothing is run on ARM.
"""

import gc
import os
import re
import sys
import tempfile
from pathlib import Path

SCRATCH = tempfile.TemporaryDirectory()
os.environ |= {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": SCRATCH.name}
sys.path.append(str(Path(__file__).parents[1] / "tests"))

import llvmlite.binding as llvm  # noqa: E402
from numba.core.codegen import CPUCodeLibrary  # noqa: E402
from numba.core.dispatcher import Dispatcher  # noqa: E402
from synthetic import save_scene, walk  # noqa: E402

import covis  # noqa: E402

TARGETS = {"arm64-apple-macosx15.0.0": "apple-m1", "aarch64-unknown-linux-gnu": "neoverse-n1"}


def keep_portable_code() -> None:
    """The host's back end rewrites a module in place, so each library gets back a copy from just before."""
    finish = CPUCodeLibrary._finalize_final_module

    def copy_and_finish(library: CPUCodeLibrary) -> None:
        portable = library._final_module.clone()
        finish(library)
        library._final_module = portable

    CPUCodeLibrary._finalize_final_module = copy_and_finish


def run_every_kernel(folder: Path) -> None:
    covis.score(walk(2), size=128, device="cpu")
    covis.recover_cameras(walk(4, step=0.3), folder / "cameras", device="cpu")
    result = covis.splat(save_scene(folder / "scene", count=3), folder / "splat", steps=10, device="cpu")
    covis.render(result.gaussians, result.views[0].camera)


def assembly(code: str, triple: str, processor: str) -> str:
    machine = llvm.Target.from_triple(triple).create_target_machine(processor, opt=3)
    module = llvm.parse_assembly(code)
    module.triple, module.data_layout = triple, str(machine.target_data)
    module.verify()
    machine.emit_object(module.clone())
    return machine.emit_assembly(module)


def main() -> None:
    keep_portable_code()
    run_every_kernel(Path(SCRATCH.name))
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    dispatchers = (each for each in gc.get_objects() if issubclass(type(each), Dispatcher))
    kernels = {
        f"{each.py_func.__module__}.{each.py_func.__qualname__}": each
        for each in dispatchers
        if each.py_func.__module__.startswith("covis.") and each.stats.cache_path
    }
    print("| Kernel | NEON instructions:", " | ".join(TARGETS.values()), "|")
    for name, kernel in sorted(kernels.items()):
        for code in kernel.inspect_llvm().values():
            if foreign := re.search(r"llvm\.x86[\w.]*", code):
                raise SystemExit(f"{name} uses {foreign[0]}, which only x86 has")
            counts = (len(re.findall(r".*\.(?:4s|8h|2d|16b)\b", assembly(code, *target))) for target in TARGETS.items())
            print("|", name, "|", " | ".join(map(str, counts)), "|")
    if idle := [name for name, kernel in kernels.items() if not kernel.signatures]:
        print("Not checked, as the jobs did not use them:", *idle)


if __name__ == "__main__":
    main()
