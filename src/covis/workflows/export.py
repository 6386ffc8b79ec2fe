"""A saved splat in another format."""

from dataclasses import dataclass
from pathlib import Path

from covis.formats.splats.files import SPLAT_ENDINGS, ending, write_splat
from covis.report.splat_page import write_splat_page
from covis.report.stage import Stage
from covis.runtime.errors import CovisError
from covis.runtime.files import PathName, claim_folder
from covis.splatting.turning import turned
from covis.workflows.saved import Up, open_scene


@dataclass(frozen=True)
class ExportResult:
    out: Path
    gaussians: int
    bytes: int


def export(
    scene: PathName, out: PathName, *, upright: bool = False, up: Up | None = None, overwrite: bool = False
) -> ExportResult:
    """Write a run folder or a splat file as .ply, .compressed.ply, .splat, .spz or .html, by the name of `out`.

    Splat files keep the scene's coordinates. With `upright`, or an `up`, they are turned so that y points down.
    """
    out = Path(out)
    page = ending(out, (*SPLAT_ENDINGS, ".html")) == ".html"
    saved = open_scene(Path(scene), up)
    if out.exists() and out.samefile(saved.file):
        raise CovisError(f"{out} is the scene's own file: choose another name")
    claim_folder(out.parent, (out.name,), overwrite)
    if page:
        write_splat_page(out, Stage.of(saved.gaussians, saved.capture), saved.title)
    elif upright or up:
        capture = saved.capture
        origin = (capture.targets if capture.motion == "orbit" else capture.positions).mean(0)
        write_splat(out, turned(saved.gaussians, capture.level_axes, origin))
    else:
        write_splat(out, saved.gaussians)
    return ExportResult(out, len(saved.gaussians), out.stat().st_size)
