"""covis export"""

from pathlib import Path
from typing import Literal

import tyro


def export(
    scene: tyro.conf.Positional[Path],
    out: Path,
    upright: bool = False,
    up: Literal["x", "y", "z", "neg-x", "neg-y", "neg-z"] | None = None,
    overwrite: bool = False,
) -> None:
    """Save a splat in another format, or as a web page that works offline.

    Args:
        scene: A folder that covis splat wrote, or a .ply, .splat or .spz file.
        out: The file to write. Its name ends in .ply, .compressed.ply, .splat, .spz or .html.
        upright: Turn and centre the scene so that other viewers show it upright. It then no longer fits its cameras.
        up: The scene's axis that points up, if covis gets it wrong. Implies --upright.
        overwrite: Replace an earlier file.
    """
    from covis.cli.terminal import terminal
    from covis.workflows import export as workflow

    with terminal():
        result = workflow.export(scene, out, upright=upright, up=up, overwrite=overwrite)
    print(f"{result.out}: {result.gaussians:,} Gaussians, {result.bytes / 1e6:.2f} MB")
