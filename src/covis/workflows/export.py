"""A saved splat in another format."""

from dataclasses import dataclass
from pathlib import Path

from covis.formats.splats.files import SPLAT_ENDINGS, ending, write_splat
from covis.geometry.turning import turned
from covis.options import ExportOptions
from covis.report.splat_page import write_splat_page
from covis.report.stage import Stage
from covis.runtime.output import output_file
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
    kind = ending(out, (*SPLAT_ENDINGS, ".html"))
    saved = open_scene(Path(options.scene), options.up, "rub" if kind == ".spz" else options.spz_axes)
    with output_file(out, [saved.file], options.overwrite) as file:
        if kind == ".html":
            write_splat_page(file, Stage.of(saved.gaussians, saved.capture), saved.title)
        elif options.upright or options.up:
            capture = saved.capture
            origin = (capture.targets if capture.motion == "orbit" else capture.positions).mean(0)
            write_splat(file, turned(saved.gaussians, capture.level_axes, origin), spz_axes=options.spz_axes)
        else:
            write_splat(file, saved.gaussians, spz_axes=options.spz_axes)
    return ExportResult(out, len(saved.gaussians), out.stat().st_size)
