"""A saved splat in another format."""

from dataclasses import dataclass
from pathlib import Path

from covis.formats.splats.files import SPLAT_ENDINGS, ending, write_splat
from covis.geometry.box import Box
from covis.geometry.capture import Capture
from covis.geometry.gaussians import Gaussians
from covis.geometry.turning import turned
from covis.options import ExportOptions
from covis.runtime.errors import CovisError
from covis.runtime.output import output_file
from covis.splatting.coverage import Support
from covis.viewer.page import write_offline_page
from covis.viewer.stage import Stage
from covis.workflows.command import command
from covis.workflows.saved import open_scene


@dataclass(frozen=True)
class ExportResult:
    out: Path
    gaussians: int
    bytes: int


@command(ExportOptions)
def export(options: ExportOptions) -> ExportResult:
    o, out = options, Path(options.out)
    kind, box = ending(out, (*SPLAT_ENDINGS, ".html")), Box.of(o.crop) if len(o.crop) else None
    saved = open_scene(Path(o.scene), o.up, "rub" if kind == ".spz" else o.spz_axes)
    with output_file(out, [saved.file], o.overwrite) as file:
        stage = (
            saved.stage() if kind == ".html" or o.hide_guesses else Stage(saved.title, saved.gaussians, saved.capture)
        )
        if o.hide_guesses:
            if stage.support is None:
                raise CovisError(f"--hide-guesses needs the cameras and covisibility of a run, which {o.scene} lacks")
            stage = stage.only(stage.support != Support.GUESSED)
        if box:
            stage = stage.only(box.holds(stage.gaussians.means.numpy()))
        if not len(gaussians := stage.gaussians):
            raise CovisError("no Gaussian is left: copy the numbers for --crop from the viewer's Crop")
        if kind == ".html":
            write_offline_page(file, stage)
        else:
            gaussians = _upright(gaussians, saved.capture) if o.upright or o.up else gaussians
            write_splat(file, gaussians, spz_axes=o.spz_axes)
    return ExportResult(out, len(gaussians), out.stat().st_size)


def _upright(gaussians: Gaussians, capture: Capture) -> Gaussians:
    origin = (capture.targets if capture.motion == "orbit" else capture.positions).mean(0)
    return turned(gaussians, capture.level_axes, origin)
