"""Charts, as SVG images for pages."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import matplotlib
import numpy as np
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from covis.consistency.results import CameraPaths, PairScore
from covis.report.tables import printable

_NAMED_TICKS, _LONGEST_NAME = 24, 18
_PANEL = 3.4, 2.9


@contextmanager
def plain_text() -> Iterator[None]:
    """For drawing and saving charts with users' names in them."""
    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The tables have the names in full.
        yield


def shortened(label: str, longest: int = _LONGEST_NAME) -> str:
    half, label = longest // 2, printable(label)
    return label if len(label) <= longest else f"{label[: half - 1]}…{label[-half:]}"


def name_ticks(axis: Axis, label: Callable[[int], str], frames: int, most: int) -> None:
    places = range(0, frames, -(-frames // most))
    axis.set_ticks(places, [shortened(label(place)) for place in places])


@plain_text()
def score_matrix(pairs: Sequence[PairScore], label: Callable[[int], str]) -> str:
    frames = max(pair.second for pair in pairs) + 1
    scores = np.full((frames, frames), np.nan)
    for pair in pairs:
        if pair.status == "ok":
            scores[pair.first, pair.second] = scores[pair.second, pair.first] = pair.counted_score
    figure = Figure(figsize=(5.4, 4.6), layout="constrained")
    axes = figure.add_subplot()
    figure.colorbar(axes.imshow(scores, cmap="viridis", vmin=0), label="score (blank: unmatched or static)")
    for axis in (axes.xaxis, axes.yaxis):
        name_ticks(axis, label, frames, _NAMED_TICKS)
    axes.tick_params("x", rotation=90)
    return svg_url(figure)


@plain_text()
def camera_paths(paths: CameraPaths, label: Callable[[int], str]) -> dict[str, str]:
    """Three charts, by what they show."""
    figures = [Figure(figsize=_PANEL, layout="constrained") for _ in range(3)]
    above, side, turns = (figure.add_subplot() for figure in figures)
    lost = np.isin(paths.frames, paths.lost)
    requested, recovered = (np.array(path) * [1, -1, 1] for path in (paths.requested, paths.recovered))
    for axes, across, up in ((above, 0, 2), (side, 2, 1)):
        axes.plot(requested[:, across], requested[:, up], "--", color="black", label="requested")
        axes.plot(recovered[:, across], recovered[:, up], ".-", color="#1f6fb2", label="recovered")
        axes.set_aspect("equal", adjustable="datalim")
    above.set(title="from above", xlabel="right", ylabel="forward")
    above.legend(frameon=False)
    side.set(title="from the side", xlabel="forward", ylabel="up")
    turns.plot(paths.frames, paths.rotation_degrees, ".-", color="#1f6fb2")
    turns.plot(paths.lost, np.array(paths.rotation_degrees)[lost], "x", color="#c62828")
    turns.set(title="rotation error" + " (×: not found)" * bool(paths.lost), ylabel="degrees", ylim=0)
    name_ticks(turns.xaxis, label, paths.frames[-1] + 1, 3)
    shown = "The requested and the recovered camera path", "The same from the side", "The rotation error"
    return dict(zip(shown, map(svg_url, figures), strict=True))


def svg_url(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
