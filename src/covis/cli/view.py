"""covis view"""

import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Literal

import tyro


def view(
    scene: tyro.conf.Positional[Path],
    port: int = 8080,
    up: Literal["x", "y", "z", "neg-x", "neg-y", "neg-z"] | None = None,
) -> None:
    """Show a splat, its cameras and its covisibility in a browser on this machine.

    Args:
        scene: A folder that covis splat wrote, or a .ply, .splat or .spz file.
        port: The port on 127.0.0.1. If it is taken, the next free one is used.
        up: The scene's axis that points up, if covis gets it wrong.
    """
    from covis.cli.terminal import terminal
    from covis.workflows import view as workflow

    with ExitStack() as serving:
        with terminal():
            address = serving.enter_context(workflow.view(scene, port=port, up=up))
        serving.enter_context(suppress(KeyboardInterrupt))
        print(f"Open {address} in a browser. Ctrl+C stops the viewer.", flush=True)
        while True:
            time.sleep(3600)
