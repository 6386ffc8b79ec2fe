"""A saved splat in the browser."""

from contextlib import AbstractContextManager
from pathlib import Path

from covis.formats.images import read_image
from covis.options import ViewOptions
from covis.report.stage import Stage
from covis.report.viewer import serve
from covis.runtime.limits import require_within
from covis.workflows.command import command
from covis.workflows.saved import open_scene


@command(ViewOptions)
def view(options: ViewOptions) -> AbstractContextManager[str]:
    """Use it in a `with` block, which it gives the address to. The viewer stops when the block ends."""
    require_within(options, port=[0, 65_000])
    saved = open_scene(Path(options.scene), options.up, options.spz_axes)
    maps = {name: read_image(path).pixels[0].numpy() for name, path in saved.covisibility.items()}
    return serve(Stage.of(saved.gaussians, saved.capture), saved.title, list(saved.cameras), maps, options.port)
