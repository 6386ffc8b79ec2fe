"""A saved splat in the browser."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from covis.options import ViewOptions
from covis.viewer.server import serve
from covis.viewer.stage import Stage
from covis.workflows.command import command
from covis.workflows.saved import open_scene


@command(ViewOptions)
def view(options: ViewOptions) -> AbstractContextManager[str]:
    """Use it in a `with` block, which it gives the address to. The viewer stops when the block ends."""
    return _serving(open_scene(Path(options.scene), options.up, options.spz_axes).stage(), options.port)


@contextmanager
def _serving(stage: Stage, port: int) -> Iterator[str]:
    with serve(port) as viewer:
        viewer.show(lambda: stage)
        yield viewer.address
