"""covis compare"""

from contextlib import nullcontext
from pathlib import Path
from typing import Literal

import tyro


def compare(
    root: tyro.conf.Positional[Path],
    out: Path | None = None,
    overwrite: bool = False,
    json: bool = False,
    real: Path | None = None,
    quality: list[Literal["fid", "kid", "fvd", "fd-dinov2"]] | None = None,
    cameras: Path | None = None,
    no_sed: bool = False,
    cache: Path | None = None,
    preset: Literal["rigid", "met3r", "met3r-paper"] = "rigid",
    size: int = 256,
    gap: int = 1,
    device: str | None = None,
    backbone: Literal["mast3r", "dust3r", "raft"] | None = None,
    features: str | None = None,
    upsampler: Literal["featup", "nearest", "bilinear", "bicubic"] | None = None,
    distance: Literal["cosine", "mse", "rmse", "psnr", "ssim", "lpips"] = "cosine",
    bfloat16: bool = False,
    stereo_weights: Path | None = None,
    featup_weights: Path | None = None,
    lpips_weights: Path | None = None,
    inception_weights: Path | None = None,
    i3d_weights: Path | None = None,
    dinov2_weights: Path | None = None,
) -> None:
    """Which generator is the most 3D consistent? Under torchrun, the processes share the sequences.

    Args:
        root: A folder laid out as ROOT/<method>/<sequence>. A sequence is a folder of images, a posed scene, a video
            or a GIF.
        out: A folder for the report, the tables and the charts. Run the same command again to bring it up to date.
        overwrite: Replace the results of another ROOT, or of other settings, in that folder.
        json: Print one JSON document, not a table.
        real: Real footage, as the floor and the reference for image quality: a path, or a folder's name in ROOT.
        quality: Measures of image quality. With --real, fd-dinov2 by default; give the option alone for none.
        cameras: For SED and TSED: a folder with a camera file or scene named after each sequence, or one for them all.
            Cameras stored with a sequence are found without it.
        no_sed: Do not measure SED and TSED, even where there are cameras.
        cache: Where each sequence's results are kept. By default in --out, or else in ~/.cache/covis.
        preset: rigid needs no large model. met3r is MEt3R's release 1.0.1, and met3r-paper its symmetric form.
        size: The short side that frames are resized to. Scores depend on it.
        gap: Compare frames this far apart.
        device: Where the networks run, such as cpu or cuda. By default a CUDA GPU, if there is one.
        backbone: As for covis score.
        features: As for covis score.
        upsampler: As for covis score.
        distance: As for covis score.
        bfloat16: As for covis score.
        stereo_weights: As for covis score.
        featup_weights: As for covis score.
        lpips_weights: As for covis score.
        inception_weights: A local weights-inception-2015-12-05-6726825d.pth, for fid and kid.
        i3d_weights: A local i3d_torchscript.pt, for fvd. TorchScript is a program: use only a file that you trust.
        dinov2_weights: A local copy of timm's DINOv2 ViT-S/14, for fd-dinov2.
    """
    options = {name: value for name, value in locals().items() if name not in ("json", "no_sed")}

    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from covis.cli.terminal import terminal
    from covis.evaluation.distributed import is_leader
    from covis.report.ranking_table import ranking_table
    from covis.runtime.files import to_json
    from covis.workflows import compare as workflow

    with terminal() if is_leader() else nullcontext():
        result = workflow.compare(**options, sed=not no_sed)
    if result is None:
        return
    if json:
        print(to_json(result.to_dict()), end="")
        return
    ranking = ranking_table(result)
    name, *titles = ranking.titles
    table = Table(name, *(Column(title, justify="right") for title in titles), box=None, pad_edge=False)
    for row in ranking.rows:
        table.add_row(*(Text(cell.text, "bold" if cell.best else "") for cell in row))
    Console(width=10_000).print(table)  # Rich would cut figures short to fit a narrow terminal.
    print(ranking.caption)
    if out:
        print(f"Report: {out / 'report.html'}")
