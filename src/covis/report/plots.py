"""Charts, as SVG images for pages."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from covis.consistency.results import CameraPaths, PairScore


def score_curve(pairs: Sequence[PairScore]) -> str:
    figure = Figure(figsize=(9, 2.4))
    axes = figure.add_axes((0.07, 0.2, 0.91, 0.68), xlabel="second frame of the pair", ylabel="score")
    scores = [pair.counted_score if pair.status == "ok" else np.nan for pair in pairs]
    axes.plot([pair.second for pair in pairs], scores, ".-", color="#1f6fb2")
    for status, marker, colour, height in (("unmatched", "x", "#c62828", 0.95), ("static", "s", "#888888", 0.05)):
        if frames := [pair.second for pair in pairs if pair.status == status]:
            axes.plot(
                frames, [height] * len(frames), marker, color=colour, label=status, transform=axes.get_xaxis_transform()
            )
            axes.legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=2, frameon=False)
    axes.set_xlim(pairs[0].second - 0.5, pairs[-1].second + 0.5)
    axes.set_ylim(0, 1.2 * np.nanmax([*scores, 0.01]))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    return svg_url(figure)


def score_matrix(pairs: Sequence[PairScore], frames: int) -> str:
    scores = np.full((frames, frames), np.nan)
    for pair in pairs:
        if pair.status == "ok":
            scores[pair.first, pair.second] = scores[pair.second, pair.first] = pair.counted_score
    figure = Figure(figsize=(5.2, 4.2), layout="constrained")
    axes = figure.add_subplot(xlabel="frame", ylabel="frame")
    figure.colorbar(axes.imshow(scores, cmap="viridis", vmin=0), label="score (blank: unmatched or static)")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True))
    return svg_url(figure)


def camera_paths(paths: CameraPaths) -> str:
    figure = Figure(figsize=(9, 2.9), layout="constrained")
    above, side, turns = figure.subplots(1, 3)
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
    turns.set(title="rotation error" + " (×: not found)" * bool(paths.lost), xlabel="frame", ylabel="degrees", ylim=0)
    return svg_url(figure)


def svg_url(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
