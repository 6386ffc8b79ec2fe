"""Does the base install resolve from wheels alone, on each platform? python benchmarks/platforms.py

It needs uv, because `pip download --platform` reads requirements' markers as for the machine that it runs on.
"""

import os
import subprocess
from pathlib import Path

PLATFORMS = {
    "macOS 15, ARM": "aarch64-apple-darwin",
    "Windows, x86-64": "x86_64-pc-windows-msvc",
    "Linux, x86-64": "x86_64-manylinux_2_28",
    "Linux, ARM": "aarch64-manylinux_2_28",
}
PYTHONS = "3.14", "3.15"


def resolve(platform: str, python: str) -> str:
    line = ["uv", "pip", "compile", "pyproject.toml", "--only-binary", ":all:", "--no-header", "--no-annotate"]
    done = subprocess.run(
        [*line, "--python-platform", platform, "--python-version", python],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"MACOSX_DEPLOYMENT_TARGET": "15.0"},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        return f"FAILS: {' '.join(done.stderr.split())}"
    return " ".join(pin for pin in done.stdout.split() if pin.startswith(("torch==", "numba==", "av==", "pycolmap==")))


if __name__ == "__main__":
    for name, platform in PLATFORMS.items():
        for python in PYTHONS:
            print(f"{name}, Python {python}: {resolve(platform, python)}", flush=True)
