"""The folder that `covis compare --out` writes."""

from collections.abc import Callable, Iterator

from covis.consistency.results import PairScore, SequenceScore
from covis.evaluation.ranking import CompareResult, MethodScore
from covis.report.exhibits import Exhibit, worst
from covis.report.pages import write_page
from covis.report.plots import camera_paths, svg_url
from covis.report.ranking_plots import curves, paper_style, trade_offs
from covis.report.ranking_table import CAMERA_TITLES, input_table, latex, markdown, method_label, ranking_table
from covis.report.tables import pair_rows, printable, write_csv
from covis.runtime.files import to_json, write_text
from covis.runtime.output import OutputFolder

Pictures = Callable[[MethodScore, SequenceScore, PairScore], list[str]]
Row = dict[str, object]
_CHARTS = {"curves": curves, "trade-offs": trade_offs}
_MARK = ".comparison"
FILES = (
    _MARK,
    *("report.html", "comparison.json", "methods.csv", "sequences.csv", "pairs.csv", "table.md", "table.tex"),
    *(f"{name}.pdf" for name in _CHARTS),
)


def claim(folder: OutputFolder, comparison: str, overwrite: bool) -> None:
    """Running the same `comparison` again asks for its results to be brought up to date. Another's are protected."""
    same = folder.owns(_MARK) and (folder.path / _MARK).read_bytes() == comparison.encode()
    folder.claim((*FILES, "inputs.md"), overwrite or same or not folder.owns("comparison.json"))
    write_text(folder / _MARK, comparison)


def write_comparison(folder: OutputFolder, result: CompareResult, pictures: Pictures) -> None:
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

    charts = {}
    with paper_style():
        for name, draw in _CHARTS.items():
            figure = draw(result)
            charts[name] = svg_url(figure)
            figure.set_layout_engine("none")  # Laying out costs as much as drawing.
            figure.savefig(folder / f"{name}.pdf", metadata={"CreationDate": None})
    sections = [
        {
            "title": method_label(method, result),
            "worst": list(_exhibits(method, result, pictures)),
            "path": _worst_path(method),
        }
        for method in result.rows
    ]
    values = {"result": result, "table": table, "inputs": inputs, "charts": charts, "sections": sections}
    write_page(folder / "report.html", "compare.html", **values, notes=list(map(printable, result.notes)))


def _worst_path(method: MethodScore) -> tuple[str, str] | None:
    """The name and the chart of the sequence that follows its cameras least."""
    followed = [(s.camera.cam_mc, s.name, s.camera_paths) for s in method.sequences if s.camera and s.camera_paths]
    if not followed:
        return None
    _, name, paths = max(followed, key=lambda each: each[0])
    return name, camera_paths(paths)


def _exhibits(
    method: MethodScore, result: CompareResult, pictures: Pictures
) -> Iterator[tuple[SequenceScore, Exhibit]]:
    pairs = ((sequence, pair) for sequence in method.sequences for pair in sequence.pairs)
    for sequence, pair in worst(pairs, lambda item: item[1], result.header):
        yield sequence, Exhibit(pair, pictures(method, sequence, pair))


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
