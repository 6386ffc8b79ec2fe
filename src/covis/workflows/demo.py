"""Both main jobs on a real photo pair."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from covis.consistency.results import PairScore
from covis.data.saving import scene_files
from covis.formats.images import write_image
from covis.geometry.arrays import RgbImage
from covis.geometry.frame import as_frame, to_bytes
from covis.geometry.paths import interpolate
from covis.options import DemoOptions
from covis.report.pictures import error_picture, side_by_side
from covis.runtime.files import write_text
from covis.runtime.output import OutputFolder
from covis.splatting.raster.render import render
from covis.workflows.command import command
from covis.workflows.samples import BASELINE, motorcycle_photos, motorcycle_views
from covis.workflows.score import score
from covis.workflows.splat import RESULTS, SplatResult, splat
from covis.workflows.unrecorded import splat_files

_SIZE, _STEPS = 560, 200
_NOTES = "about-this-demo.txt"
_ABOUT = """Made by `covis demo` from the Middlebury motorcycle pair (Scharstein et al. 2014).
Running it again replaces these files.

error-map.png  Top: the real pair, and the error in its second photo. Bottom: the same with a cat pasted in.
               Black is consistent, bright is not, and slate blue is seen by one photo only.
new-view.png   The splat, seen from a place where neither photo was taken.
scene.ply      The splat, for any 3D Gaussian Splatting viewer.
"""


@dataclass(frozen=True)
class DemoResult:
    real: PairScore
    tampered: PairScore
    splat: SplatResult


@command(DemoOptions)
def demo(options: DemoOptions) -> DemoResult:
    out, device = Path(options.out), options.device
    with OutputFolder(out, "splat", unrecorded=splat_files) as folder:
        folder.claim([_NOTES, "error-map.png", "new-view.png", *RESULTS, *scene_files(None)], folder.owns(_NOTES))
        left, *rights = motorcycle_photos()
        (real, real_row), (tampered, tampered_row) = (_score(left, right, device) for right in rights)
        built = splat(motorcycle_views(), folder.staging, steps=_STEPS, size=_SIZE, device=device)
        between = interpolate(built.views[0].camera, built.views[1].camera, 0.5)
        raised = between.placed(between.rotation, between.position + BASELINE * np.array([0, -0.4, 1]))
        write_image(folder / "error-map.png", np.vstack([real_row, tampered_row]))
        write_image(folder / "new-view.png", to_bytes(render(built.gaussians, raised).colour))
        write_text(folder / _NOTES, _ABOUT)
    return DemoResult(real, tampered, built)


def _score(first: RgbImage, second: RgbImage, device: str | torch.device | None) -> tuple[PairScore, RgbImage]:
    (pair,) = score([first, second], keep_maps=True, device=device).sequences[0].pairs
    height, width = pair.maps[1].error.shape
    small = [to_bytes(as_frame("photo", image).resized(width, height).image) for image in (first, second)]
    return pair, side_by_side([*small, error_picture(small[1], pair.maps[1])])
