"""A run in the browser, while it goes on. Little is done for a scene until a page asks for it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from covis.formats.listing import natural_order
from covis.geometry.arrays import RgbImage
from covis.geometry.capture import describe_capture, spread
from covis.geometry.frame import to_bytes
from covis.geometry.gaussians import Gaussians
from covis.geometry.view import View
from covis.options import Viewing
from covis.splatting.training import TrainState
from covis.viewer.server import Viewer, serve
from covis.viewer.stage import Stage
from covis.workflows.command import say
from covis.workflows.saved import open_scene

Keep = Callable[[TrainState], None]
_USUAL_DISTANCE = 4  # Of a subject, in spreads of its cameras. It serves until there is a depth.
_NOTHING = Gaussians.from_arrays(*map(np.zeros, [(0, 3), (0, 3), (0, 4), (0,), (0, 3), (0, 0, 3)]))


@dataclass
class Watcher:
    viewer: Viewer | None
    """None does nothing."""
    title: str
    views: Sequence[View] = ()
    closing_note: str = ""

    def placed(self, views: Sequence[View]) -> None:
        self.views = sorted(views, key=lambda view: natural_order(view.frame.name))
        self._show(_NOTHING, "Finding depth…")

    def training(self, start: Gaussians, steps: int, keep: Keep) -> Keep:
        """Shows `start`, and returns `keep` so that it also shows each state."""

        def keep_and_show(state: TrainState) -> None:
            keep(state)
            self._show(state.models[0].gaussians, f"Training: step {len(state.losses):,} of {steps:,}")

        self._show(start, "Training…")
        return keep_and_show

    def _show(self, gaussians: Gaussians, note: str) -> None:
        if self.viewer:
            copy = gaussians.map(lambda tensor: tensor.detach().to("cpu", copy=True))
            self.viewer.show(partial(self._stage, copy), note, final=False)

    def _stage(self, gaussians: Gaussians) -> Stage:
        cameras = [view.camera for view in self.views]
        reach = _USUAL_DISTANCE * spread(np.array([camera.position for camera in cameras]))
        ahead = np.array([camera.position + reach * camera.rotation[2] for camera in cameras])
        capture = describe_capture(cameras, gaussians.solid_sample()[0] if len(gaussians) else ahead)
        photos: dict[int, Callable[[], RgbImage]] = {
            i: partial(to_bytes, v.frame.image) for i, v in enumerate(self.views)
        }
        return Stage(self.title, gaussians, capture, [view.frame.name for view in self.views], None, photos)


@contextmanager
def watching(view: Viewing, port: int, title: str, out: Path) -> Iterator[Watcher]:
    """When the block ends, the run in `out` is shown."""
    with ExitStack() as stack:
        viewer = stack.enter_context(serve(port)) if view is True else view or None
        if viewer:
            viewer.show(lambda: None, "Finding the cameras…", final=False)
            say([f"Watch at {viewer.address}"])
        yield (watcher := Watcher(viewer, title))
        if viewer:
            stage = replace(open_scene(out).stage(), title=title)
            viewer.show(lambda: stage, watcher.closing_note)
            viewer.wait_for_pages()
