"""The charts of a comparison, sized and lettered for a paper."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from covis.evaluation.ranking import CompareResult, MethodScore
from covis.report.ranking_table import method_label, quality_title, score_title

_COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a"
_MARKERS = "osD^vP<>"
_LINES = "-", "-.", ":"
_RING: dict[str, Any] = {"markersize": 7, "fillstyle": "none", "markeredgewidth": 0.8}
_WIDTH = 7.0
_LONGEST_LABEL = 36
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "font.size": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "lines.linewidth": 1.3,
}


@contextmanager
def paper_style() -> Iterator[None]:
    """For drawing and for saving."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The tables have the names in full.
        yield


def curves(result: CompareResult) -> Figure:
    figure = _figure(result, 2.7)
    axes = figure.add_subplot(xlabel="Frame index (second of the pair)", ylabel=score_title(result.header))
    for method, look in _looks(result):
        frames, scores = np.arange(len(method.curve)) + result.gap, np.array(method.curve, float)
        axes.plot(frames, scores, **look, markersize=np.clip(100 / len(frames), 1, 3))
        if lost := sorted({i for s in method.sequences for i, p in enumerate(s.curve) if p.status == "unmatched"}):
            axes.plot(frames[lost], scores[lost], "o", color=look["color"], **_RING)
    values = [score for method in result.rows for score in method.curve if score is not None]
    # An unmatched pair's spike would otherwise flatten the curves that are being compared.
    if values and min(values) > 0 and max(values) > 8 * np.median(values):
        axes.set_yscale("log")
        axes.yaxis.set(
            major_locator=LogLocator(subs=(1, 2, 5) if max(values) < 1000 * min(values) else (1,)),
            major_formatter=StrMethodFormatter("{x:g}"),
            minor_formatter=NullFormatter(),
        )
        axes.set_ylabel(f"{axes.get_ylabel()} (log scale)")
    else:
        _from_zero(axes, result)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    return figure


def trade_offs(result: CompareResult) -> Figure:
    """The score against each quality measure, and against the camera's motion."""
    methods = result.methods
    measured = [name for name in methods[0].quality if any(m.quality[name].value is not None for m in methods)]
    columns = min(len(measured) + 1, 3) if len(measured) != 3 else 2
    rows = len(measured) // columns + 1
    figure = _figure(result, 2.5 * rows)
    for index, name in enumerate([*measured, None], 1):
        axes = figure.add_subplot(rows, columns, index, ylabel=score_title(result.header))
        if name:
            _scatter(axes, result, [m.quality[name].value if m.quality else None for m in result.rows])
            axes.set_xlabel(quality_title(name, result))
            if result.real and result.real.score is not None:
                axes.axhline(result.real.score, color="black", linestyle="--", linewidth=1)
        else:
            travels = result.pairing == "motion"
            places = [method.travel if travels else method.motion for method in result.rows]
            _scatter(axes, result, places)
            axes.set_xlabel("Travel (px)" if travels else "Camera motion (px a pair)")
            axes.set_xlim(0, 1.1 * max(*(place or 0 for place in places), 1))
        _from_zero(axes, result)
    return figure


def _scatter(axes: Axes, result: CompareResult, places: list[float | None]) -> None:
    axes.margins(0.15)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    for (method, look), place in zip(_looks(result), places, strict=True):
        if place is not None and method.score is not None:
            axes.plot(place, method.score, **look, markersize=6)
            if method.interval:
                axes.vlines(place, *method.interval, color=look["color"])


def _from_zero(axes: Axes, result: CompareResult) -> None:
    if not result.header.higher_is_better:
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])


def _figure(result: CompareResult, height: float) -> Figure:
    labels = [_shortened(method_label(method, result)) for method in result.rows]
    columns = max(min(len(labels), 100 // (max(map(len, labels)) + 7)), 1)
    figure = Figure(figsize=(_WIDTH, height + 0.2 * -(-len(labels) // columns)), layout="constrained")
    handles = [Line2D([], [], **look, markersize=4) for _, look in _looks(result)]
    # Matplotlib leaves out a label that starts with an underscore.
    figure.legend(
        handles, [f" {label}" for label in labels], loc="outside upper center", ncols=columns, handletextpad=0.3
    )
    return figure


def _shortened(label: str) -> str:
    half = _LONGEST_LABEL // 2
    return label if len(label) <= _LONGEST_LABEL else f"{label[: half - 1]}…{label[-half:]}"


def _looks(result: CompareResult) -> Iterator[tuple[MethodScore, dict[str, Any]]]:
    """By name and not by rank, so that a method keeps its look from one setting to the next."""
    names = sorted(method.name for method in result.methods)
    for method in result.methods:
        index = names.index(method.name)
        turn, colour = divmod(index, len(_COLOURS))
        marker, line = _MARKERS[index % len(_MARKERS)], _LINES[turn % len(_LINES)]
        yield method, {"color": _COLOURS[colour], "marker": marker, "linestyle": line}
    if result.real:
        yield result.real, {"color": "black", "marker": "*", "linestyle": "--"}
