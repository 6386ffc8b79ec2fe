"""A saved splat in another format."""

from dataclasses import dataclass
from pathlib import Path

from covis.formats.splats.files import SPLAT_ENDINGS, ending, write_splat
from covis.options import ExportOptions
from covis.report.splat_page import write_splat_page
from covis.report.stage import Stage
from covis.runtime.output import output_file
from covis.splatting.turning import turned
from covis.workflows.command import command
from covis.workflows.saved import open_scene


@dataclass(frozen=True)
class ExportResult:
    out: Path
    gaussians: int
    bytes: int


@command(ExportOptions)
def export(options: ExportOptions) -> ExportResult:
    out = Path(options.out)
    page = ending(out, (*SPLAT_ENDINGS, ".html")) == ".html"
    saved = open_scene(Path(options.scene), options.up)
    with output_file(out, [saved.file], options.overwrite) as file:
        if page:
            write_splat_page(file, Stage.of(saved.gaussians, saved.capture), saved.title)
        elif options.upright or options.up:
            capture = saved.capture
            origin = (capture.targets if capture.motion == "orbit" else capture.positions).mean(0)
            write_splat(file, turned(saved.gaussians, capture.level_axes, origin))
        else:
            write_splat(file, saved.gaussians)
    return ExportResult(out, len(saved.gaussians), out.stat().st_size)
