"""The charts of a comparison, sized and lettered for a paper."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from covis.evaluation.ranking import CompareResult, MethodScore
from covis.report.plots import name_ticks, plain_text, shortened
from covis.report.ranking_table import method_label, quality_title, score_title
from covis.report.replay import Timeline
from covis.report.scale import REAL_FOOTAGE, is_default

Timelines = Sequence[Sequence[Timeline]]
"""For each row of a result, those of its sequences."""
_COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a"
_MARKERS = "osD^vP<>"
_LINES = "-", "-.", ":"
_RING: dict[str, Any] = {"markersize": 7, "fillstyle": "none", "markeredgewidth": 0.8}
_WIDTH, NARROW = 7.0, 3.5
"""In inches: a paper's page, and one of its columns or a phone."""
_LONGEST_LABEL, _LETTERS_AN_INCH = 36, 14.3
_REAL = "#dff0e0"
_STYLE: dict[Any, Any] = {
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
    with matplotlib.rc_context(_STYLE), plain_text():
        yield


def curves(result: CompareResult, timelines: Timelines, width: float = _WIDTH) -> Figure:
    figure = _figure(result, width, 2.7)
    axes = figure.add_subplot(ylabel=score_title(result.header))
    places = dict(zip(map(id, result.rows), _frame_axis(axes, timelines, int(width)), strict=True))
    for method, look in _looks(result):
        frames, scores = places[id(method)][result.gap :][: len(method.curve)], np.array(method.curve, float)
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
    if is_default(result.header):
        axes.axhspan(*REAL_FOOTAGE, color=_REAL, linewidth=0, zorder=0)
    return figure


def _frame_axis(axes: Axes, timelines: Timelines, ticks: int) -> list[np.ndarray]:
    """Each method's places for its frames: times or names if its sequences share them, and else a count from 1."""
    longest = [max(own, key=lambda timeline: len(timeline.sequence.frames)) for own in timelines]
    beside = [
        (timeline, model)
        for own, model in zip(timelines, longest, strict=True)
        for timeline in own
        if timeline.sequence.pairs
    ]
    if all(t.times and m.times and np.allclose(t.times, m.times[: len(t.times)], rtol=0.02) for t, m in beside):
        axes.set_xlabel("Time (s), at the second frame of the pair")
        return [np.array(model.times or []) for model in longest]
    names = max((model.sequence.frames for model in longest), key=len)
    if all(t.sequence.frames == names[: len(t.sequence.frames)] for t, _ in beside):
        axes.set_xlabel("Second frame of the pair")
        name_ticks(axes.xaxis, names.__getitem__, len(names), ticks)
        return [np.arange(len(names))] * len(longest)
    axes.set_xlabel("Second frame of the pair, counted from 1")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    return [np.arange(len(names)) + 1] * len(longest)


def trade_offs(result: CompareResult, width: float = _WIDTH) -> Figure:
    """The score against each quality measure, and against the camera's motion."""
    methods = result.methods
    measured = [name for name in methods[0].quality if any(m.quality[name].value is not None for m in methods)]
    columns = 1 if width < _WIDTH else min(len(measured) + 1, 3) if len(measured) != 3 else 2
    rows = len(measured) // columns + 1
    figure = _figure(result, width, 2.5 * rows)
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


def _figure(result: CompareResult, width: float, height: float) -> Figure:
    labels = [shortened(method_label(method, result), _LONGEST_LABEL) for method in result.rows]
    columns = max(min(len(labels), int(_LETTERS_AN_INCH * width) // (max(map(len, labels)) + 7)), 1)
    figure = Figure(figsize=(width, height + 0.2 * -(-len(labels) // columns)), layout="constrained")
    handles = [Line2D([], [], **look, markersize=4) for _, look in _looks(result)]
    # Matplotlib leaves out a label that starts with an underscore.
    figure.legend(
        handles, [f" {label}" for label in labels], loc="outside upper center", ncols=columns, handletextpad=0.3
    )
    return figure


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
