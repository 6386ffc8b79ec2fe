"""Score the 3D consistency of a few views, build Gaussian splats from them, and generate more."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from covis.consistency.met3r import MEt3R as MEt3R
    from covis.consistency.module import Consistency as Consistency
    from covis.consistency.torchmetric import ConsistencyMetric as ConsistencyMetric
    from covis.formats.splats.files import read_splat as read_splat
    from covis.formats.splats.files import write_splat as write_splat
    from covis.formats.splats.ply import read_ply as read_ply
    from covis.formats.splats.ply import write_ply as write_ply
    from covis.geometry.camera import Camera as Camera
    from covis.geometry.frame import as_frame as as_frame
    from covis.geometry.gaussians import Gaussians as Gaussians
    from covis.geometry.view import View as View
    from covis.runtime.errors import CovisError as CovisError
    from covis.runtime.progress import report_progress as report_progress
    from covis.splatting.raster.render import render as render
    from covis.workflows.compare import compare as compare
    from covis.workflows.demo import demo as demo
    from covis.workflows.export import export as export
    from covis.workflows.generate import generate as generate
    from covis.workflows.render import render_path as render_path
    from covis.workflows.score import score as score
    from covis.workflows.splat import splat as splat
    from covis.workflows.train_generator import train_generator as train_generator
    from covis.workflows.view import view as view

# Imported on first use, so that `covis --help` does not wait for torch.
_HOMES = {
    "Camera": "geometry.camera",
    "Consistency": "consistency.module",
    "ConsistencyMetric": "consistency.torchmetric",
    "CovisError": "runtime.errors",
    "Gaussians": "geometry.gaussians",
    "MEt3R": "consistency.met3r",
    "View": "geometry.view",
    "as_frame": "geometry.frame",
    "compare": "workflows.compare",
    "demo": "workflows.demo",
    "export": "workflows.export",
    "generate": "workflows.generate",
    "read_ply": "formats.splats.ply",
    "read_splat": "formats.splats.files",
    "render": "splatting.raster.render",
    "render_path": "workflows.render",
    "report_progress": "runtime.progress",
    "score": "workflows.score",
    "splat": "workflows.splat",
    "train_generator": "workflows.train_generator",
    "view": "workflows.view",
    "write_ply": "formats.splats.ply",
    "write_splat": "formats.splats.files",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'covis' has no attribute {name!r}")
    return getattr(import_module(f"covis.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
