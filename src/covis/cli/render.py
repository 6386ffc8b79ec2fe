"""covis render"""

from pathlib import Path
from typing import Literal

import tyro


def render(
    scene: tyro.conf.Positional[Path],
    out: Path,
    cameras: Path | None = None,
    path: Literal["sway", "orbit", "tour"] | None = None,
    frames: int | None = None,
    fps: int = 30,
    size: int | None = None,
    depth: bool = False,
    background: Literal["black", "white"] = "black",
    up: Literal["x", "y", "z", "neg-x", "neg-y", "neg-z"] | None = None,
    overwrite: bool = False,
    device: str | None = None,
) -> None:
    """Draw a splat as a video or as images.

    Args:
        scene: A folder that covis splat wrote, or a .ply, .splat or .spz file.
        out: An .mp4 file, or a folder for PNG images.
        cameras: Draw one frame from each camera of this camera file or scene folder.
        path: The camera's path. By default, the one that suits how the photos were taken.
        frames: How many frames the path takes. By default, 4 to 20 seconds of them.
        fps: Frames a second.
        size: The long side, in pixels. By default the cameras' own, and at most 1920 in a video.
        depth: Draw depth, not colour. A folder also gets the values, as .npy files.
        background: What shows behind the splat.
        up: The scene's axis that points up, if covis gets it wrong.
        overwrite: Replace an earlier video or earlier images.
        device: Where to draw, such as cpu or cuda:1. By default a CUDA GPU if gsplat can use one.
    """
    from covis.cli.terminal import terminal
    from covis.workflows.render import render_path

    with terminal():
        result = render_path(
            scene,
            out,
            cameras=cameras,
            path=path,
            frames=frames,
            fps=fps,
            size=size,
            depth=depth,
            background=background,
            up=up,
            overwrite=overwrite,
            device=device,
        )
    print(f"{result.out}: {len(result.cameras)} frames, path: {result.path}")
