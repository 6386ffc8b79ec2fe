"""The folder that `covis compare --out` writes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Protocol

from matplotlib.figure import Figure

from covis.consistency.results import SequenceScore
from covis.data.scene import Scene
from covis.evaluation.ranking import CompareResult, MethodScore
from covis.report.error_maps import ErrorMaps
from covis.report.glossary import explained
from covis.report.pages import write_page
from covis.report.plots import camera_paths, svg_url
from covis.report.ranking_plots import NARROW, curves, paper_style, trade_offs
from covis.report.ranking_table import CAMERA_TITLES, input_table, latex, markdown, method_label, ranking_table
from covis.report.replay import Timeline, replay
from covis.report.score_folder import file_stem, shared_values
from covis.report.tables import pair_rows, printable, write_csv
from covis.runtime.files import to_json, write_text
from covis.runtime.output import OutputFolder

Row = dict[str, object]
_CHARTS = "curves", "trade-offs"
_MARK = ".comparison"
FILES = (
    _MARK,
    *("report.html", "comparison.json", "methods.csv", "sequences.csv", "pairs.csv", "table.md", "table.tex"),
    *(f"{name}.pdf" for name in _CHARTS),
)


class Clips(Protocol):
    """The way back from a result to what it was measured on."""

    def times(self, method: MethodScore, sequence: SequenceScore) -> list[float] | None: ...

    def pictures(self, method: MethodScore, sequence: SequenceScore) -> tuple[Scene, ErrorMaps]: ...


def claim(folder: OutputFolder, comparison: str, overwrite: bool) -> None:
    """Running the same `comparison` again asks for its results to be brought up to date. Another's are protected."""
    same = folder.owns(_MARK) and (folder.path / _MARK).read_bytes() == comparison.encode()
    folder.claim((*FILES, "inputs.md"), overwrite or same or not folder.owns("comparison.json"))
    write_text(folder / _MARK, comparison)


def write_comparison(folder: OutputFolder, result: CompareResult, clips: Clips) -> None:
    table, inputs = ranking_table(result), input_table(result)
    write_text(folder / "comparison.json", to_json(result.to_dict()))
    write_text(folder / "table.md", markdown(table, result.notes))
    write_text(folder / "inputs.md", markdown(inputs, []))
    write_text(folder / "table.tex", latex(table, result.notes))
    write_csv(folder / "methods.csv", _method_rows(result))
    sequences = (
        {"method": m.name, "sequence": s.name, **_figures(s), **_path_figures(s), "failure": s.failure}
        for m in result.rows
        for s in m.sequences
    )
    write_csv(folder / "sequences.csv", sequences)
    write_csv(folder / "pairs.csv", ({"method": m.name, **row} for m in result.rows for row in pair_rows(m.sequences)))

    timelines = [[Timeline(s, result.header, clips.times(m, s)) for s in m.sequences] for m in result.rows]
    charts = {}
    with paper_style():
        drawings: list[Callable[..., Figure]] = [partial(curves, result, timelines), partial(trade_offs, result)]
        for name, draw in zip(_CHARTS, drawings, strict=True):
            figure = draw()
            charts[name] = {"wide": svg_url(figure), "narrow": svg_url(draw(NARROW))}
            figure.set_layout_engine("none")  # Laying out costs as much as drawing.
            figure.savefig(folder / f"{name}.pdf", metadata={"CreationDate": None})
    write_page(
        folder / "report.html",
        "compare.html",
        result=result,
        table=table,
        glossary=explained(table.titles[1:]),
        inputs=inputs,
        charts=charts,
        sections=[_section(folder, result, index, own, clips) for index, own in enumerate(timelines)],
        notes=list(map(printable, result.notes)),
        **shared_values(result.header, [s for m in result.rows for s in m.sequences]),
    )


def _section(
    folder: OutputFolder, result: CompareResult, index: int, timelines: list[Timeline], clips: Clips
) -> dict[str, object]:
    """A method's worst sequence is replayed. One that has failed outright shows little, so it is the last choice."""
    method, badness = result.rows[index], result.header.badness
    scored = [timeline for timeline in timelines if timeline.sequence.pairs]
    scored.sort(key=lambda t: (bool(t.sequence.failure) or t.sequence.score is None, -badness(t.sequence.score or 0)))
    shown, video = None, f"overlays/{file_stem(index, method.name)}.mp4"
    if scored:
        shown = replay(scored[0], *clips.pictures(method, scored[0].sequence), folder.staging, video, len(result.rows))
    return {
        "title": method_label(method, result),
        "failures": [sequence for sequence in method.sequences if sequence.failure],
        "replay": shown,
        "others": [timeline for timeline in scored[1:] if timeline.faults],
        "paths": _worst_paths(scored),
    }


def _worst_paths(timelines: list[Timeline]) -> tuple[str, dict[str, str]] | None:
    """The name and the charts of the sequence that follows its cameras least."""
    followed = [(s.camera.cam_mc, s.camera_paths, t) for t in timelines if (s := t.sequence).camera and s.camera_paths]
    if not followed:
        return None
    _, paths, timeline = max(followed, key=lambda each: each[0])
    return timeline.sequence.name, camera_paths(paths, timeline.label)


def _figures(summary: SequenceScore | MethodScore) -> Row:
    pairs = len(summary.pairs) if isinstance(summary, SequenceScore) else summary.pairs
    names = "score", "matched_score", "unmatched", "static", "motion"
    return {**{name: getattr(summary, name) for name in names}, "pairs": pairs}


def _path_figures(summary: SequenceScore | MethodScore) -> Row:
    camera = {name: getattr(summary.camera, name, None) for name in CAMERA_TITLES}
    return {"parallax": summary.parallax, "travel": summary.travel, **camera}


def _method_rows(result: CompareResult) -> Iterator[Row]:
    for method in result.rows:
        low, high = method.interval or (None, None)
        row = {"method": method.name, **_figures(method), "interval_low": low, "interval_high": high}
        row |= {"sequences": len(method.sequences), "floor": method is result.real}
        row |= {"sed": method.epipolar and method.epipolar.sed, "tsed": method.epipolar and method.epipolar.tsed}
        for name in result.methods[0].quality:
            found = method.quality.get(name)
            row |= {name: found and found.value, f"{name}_too_few": found and found.too_few}
        row |= {
            "preset": result.header.preset,
            "preset_version": result.header.preset_version,
            "size": result.header.size,
        }
        extras = {name: getattr(method, name) for name in ("failures", "revisit_score", "colour_drift")}
        yield row | _path_figures(method) | extras
