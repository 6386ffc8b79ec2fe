"""covis generate"""

from pathlib import Path
from typing import Literal

import tyro


def generate(
    image: tyro.conf.Positional[Path],
    out: Path,
    path: Literal["orbit", "dolly", "pan"] | None = None,
    cameras: Path | None = None,
    index: Path | None = None,
    frames: int | None = None,
    amount: float | None = None,
    field_of_view: float | None = None,
    scale: float | None = None,
    weights: Path | None = None,
    mode: Literal["anchored", "autoregressive"] = "anchored",
    anchors: int = 4,
    steps: int = 70,
    guidance: float = 3.0,
    size: int | None = None,
    batch: int = 4,
    device: str | None = None,
    seed: int = 0,
    resume: bool = False,
    overwrite: bool = False,
    json: bool = False,
) -> None:
    """Generate new views of one image with MV-LDM, as a posed scene.

    Args:
        image: The input image; with --index, the folder of RealEstate10K chunks.
        out: The folder for images, sparse/0 and generation.json.
        path: A named camera path. Without --cameras or --index it is orbit.
        cameras: A camera file or a scene folder. The image takes its own camera there, or else the first.
        index: A RealEstate10K evaluation index. Each of its cases gets a folder.
        frames: How many views to generate. By default 16 on a named path, and otherwise all.
        amount: How far a named path goes: degrees to the right for orbit (15) and pan (30), units for dolly (1).
        field_of_view: Of a named path, in degrees across the image's short side. By default 60.
        scale: The model's units in one unit of the cameras. By default 1 for named paths and RealEstate10K; other
            cameras are scaled so that the farthest is one unit from the input.
        weights: A local copy of the released checkpoint, or what train-generator wrote.
        mode: anchored spreads a few views along the path and then fills in; autoregressive goes in order.
        anchors: How many views anchored mode makes first.
        steps: DDIM steps in each call of the model.
        guidance: How strongly views are pulled towards the given ones. 1 is no guidance, and is faster.
        size: The side of the square views. By default the size that the model was trained at.
        batch: How many independent calls run together.
        device: By default a GPU if there is one.
        seed: For the noise.
        resume: With --index, keep the cases that are finished.
        overwrite: Replace earlier results in the output folder.
        json: Print the records, not a summary.
    """
    from covis.cli.terminal import terminal
    from covis.runtime.files import to_json
    from covis.workflows import generate as workflow

    with terminal():
        result = workflow.generate(
            image,
            out,
            path=path,
            cameras=cameras,
            index=index,
            frames=frames,
            amount=amount,
            field_of_view=field_of_view,
            scale=scale,
            weights=weights,
            mode=mode,
            anchors=anchors,
            steps=steps,
            guidance=guidance,
            size=size,
            batch=batch,
            device=device,
            seed=seed,
            resume=resume,
            overwrite=overwrite,
        )
    if json:
        scenes = [{"folder": str(scene.folder), **scene.record} for scene in result.scenes]
        print(to_json({"format": workflow.FORMAT, "scenes": scenes}), end="")
        return
    for scene in result.scenes:
        count = sum(len(call["targets"]) for call in scene.record["calls"])
        print(f"{scene.folder}: the input and {count} generated views, {scene.record['seconds']:.0f} s")
