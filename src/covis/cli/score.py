"""covis score"""

from pathlib import Path
from typing import Literal

import tyro


def score(
    inputs: tyro.conf.Positional[list[Path]],
    preset: Literal["rigid", "met3r", "met3r-paper"] = "rigid",
    size: int = 256,
    pairs: Literal["neighbours", "first", "all"] = "neighbours",
    gap: int = 1,
    cameras: Path | None = None,
    depths: Path | None = None,
    masks: Path | None = None,
    out: Path | None = None,
    overwrite: bool = False,
    json: bool = False,
    device: str | None = None,
    backbone: Literal["mast3r", "dust3r", "raft"] | None = None,
    features: str | None = None,
    upsampler: Literal["featup", "nearest", "bilinear", "bicubic"] | None = None,
    distance: Literal["cosine", "mse", "rmse", "psnr", "ssim", "lpips"] = "cosine",
    bfloat16: bool = False,
    stereo_weights: Path | None = None,
    featup_weights: Path | None = None,
    lpips_weights: Path | None = None,
) -> None:
    """Do these images or video frames show one rigid 3D scene? Lower scores are more consistent.

    Args:
        inputs: Each folder of images, posed scene, video or GIF is a sequence, and a folder of those is one sequence
            each. Image files given directly form one.
        preset: rigid needs no large model. met3r is MEt3R's release 1.0.1, and met3r-paper its symmetric form.
        size: The short side that frames are resized to. Scores depend on it.
        pairs: Compare each frame with the next, with the first, or with all others (which names outlier frames).
        gap: Compare neighbours this many frames apart, to see slow drift.
        cameras: Known cameras: a COLMAP model, a transforms.json, a poses_bounds.npy, a RealEstate10K .txt, or a scene
            folder that holds one.
        depths: A folder with one .npy file of camera-z depths for each frame. Needs cameras.
        masks: A folder with one image for each frame: white on the content, black on what to ignore.
        out: A folder for a report, a CSV file, and error and overlap maps.
        overwrite: Replace earlier results in that folder.
        json: Print one JSON document, not a table.
        device: Where the network runs, such as cpu or cuda. By default a CUDA GPU, if there is one.
        backbone: The network that aligns frames under the met3r presets.
        features: dino16, dinov2, or any timm vision transformer, in place of the preset's own.
        upsampler: How those features reach the frame's resolution.
        distance: cosine compares features; the others compare colours.
        bfloat16: Run MASt3R's or DUSt3R's transformer in bfloat16.
        stereo_weights: A local checkpoint for the backbone: a file, or a folder laid out as on the hub.
        featup_weights: A local FeatUp checkpoint.
        lpips_weights: A local AlexNet checkpoint, for the lpips distance.
    """
    from rich.console import Console
    from rich.table import Column, Table

    from covis.cli.terminal import terminal
    from covis.report.tables import figure
    from covis.runtime.files import to_json
    from covis.workflows import score as workflow

    with terminal():
        result = workflow.score(
            inputs,
            preset=preset,
            size=size,
            pairs=pairs,
            gap=gap,
            cameras=cameras,
            depths=depths,
            masks=masks,
            out=out,
            overwrite=overwrite,
            device=device,
            backbone=backbone,
            features=features,
            upsampler=upsampler,
            distance=distance,
            bfloat16=bfloat16,
            stereo_weights=stereo_weights,
            featup_weights=featup_weights,
            lpips_weights=lpips_weights,
        )
    if json:
        print(to_json(result.to_dict()), end="")
        return
    titles = "score", "matched", "pairs", "unmatched", "static", "motion"
    table = Table(
        Column("sequence", overflow="fold"),
        *(Column(title, justify="right", no_wrap=True) for title in titles),
        box=None,
        pad_edge=False,
    )
    for s in result.sequences:
        counts = map(str, (len(s.pairs), s.unmatched, s.static))
        table.add_row(s.name, figure(s.score), figure(s.matched_score), *counts, figure(s.motion, 1))
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(table)
    better = "Higher" if result.header.higher_is_better else "Lower"
    console.print(f"Preset {preset}, version {result.header.preset_version}, size {size}. {better} is more consistent.")
    for s in result.sequences:
        if s.outliers:
            console.print(f"Outliers in {s.name}: {', '.join(s.outliers)}")
    if out:
        print(f"Report: {out / 'report.html'}")
