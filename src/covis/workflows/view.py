"""A saved splat in the browser."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from covis.formats.images import read_image
from covis.report.stage import Stage
from covis.report.viewer import serve
from covis.runtime.files import PathName
from covis.runtime.limits import require_at_least, require_at_most
from covis.workflows.saved import Up, open_scene


@contextmanager
def view(scene: PathName, *, port: int = 8080, up: Up | None = None) -> Iterator[str]:
    """Serve a run folder or a splat file to this machine alone, until the block ends. Yields the address.

    If `port` is taken, the next free one is used. 0 picks any.
    """
    require_at_least(port, 0, "the port")
    require_at_most(port, 65_000, "the port")
    saved = open_scene(Path(scene), up)
    maps = {name: read_image(path).pixels[0].numpy() for name, path in saved.covisibility.items()}
    with serve(Stage.of(saved.gaussians, saved.capture), saved.title, list(saved.cameras), maps, port) as address:
        yield address
