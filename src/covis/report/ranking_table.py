"""The table of methods, and its Markdown and LaTeX forms."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import fmean

from covis.consistency.results import Header
from covis.evaluation.measures import MEASURES
from covis.evaluation.paired import MIN_TESTED_INPUTS, SIGNIFICANT
from covis.evaluation.ranking import CompareResult, MethodScore
from covis.report.tables import Cell, figure, printable

CAMERA_TITLES = {"rotation_degrees": "Rotation (deg)", "rot_err": "RotErr", "trans_err": "TransErr", "cam_mc": "CamMC"}
_LATEX = {
    **{letter: f"\\{letter}" for letter in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "↓": r"$\downarrow$",
    "↑": r"$\uparrow$",
    "†": r"$^\dagger$",
    "×": r"$\times$",
}


@dataclass(frozen=True)
class Table:
    titles: list[str]
    rows: list[list[Cell]]
    """One for each method, and last the real footage's, if there is a floor."""
    has_floor: bool
    caption: str


def score_title(header: Header) -> str:
    published = (header.backbone, header.features, header.upsampler) == ("mast3r", "dino16", "featup")
    return f"{'MEt3R' if published else 'Score'} {'↑' if header.higher_is_better else '↓'}"


def method_label(method: MethodScore, result: CompareResult) -> str:
    return printable(method.name) + (" (real footage)" if method is result.real else "")


def ranking_table(result: CompareResult) -> Table:
    columns = dict(_columns(result))
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    return Table(list(columns), rows, result.real is not None, _caption(result))


def _columns(result: CompareResult) -> Iterator[tuple[str, list[Cell]]]:
    rows = result.rows

    def contest(title: str, values: list[float | None], digits: int) -> tuple[str, list[Cell]]:
        entrants = [value for value in values[: len(result.methods)] if value is not None]
        best = figure((max if "↑" in title else min)(entrants), digits) if len(entrants) > 1 else None
        texts = [figure(value, digits) for value in values]
        return title, [Cell(text, text == best and m is not result.real) for text, m in zip(texts, rows, strict=True)]

    def plain(title: str, text: Callable[[MethodScore], str]) -> tuple[str, list[Cell]]:
        return title, [Cell(text(method)) for method in rows]

    digits = 2 if result.header.distance == "psnr" else 4
    yield plain("Method", lambda m: method_label(m, result))
    if result.is_tested:
        ranks = [result.rank(m) if m.score is not None and m is not result.real else None for m in rows]
        yield "Rank", [Cell(f"{rank}{'=' * (ranks.count(rank) > 1)}" if rank else "-") for rank in ranks]
        yield (
            score_title(result.header),
            [Cell(figure(m.score, digits), r == 1) for m, r in zip(rows, ranks, strict=True)],
        )
    else:
        yield contest(score_title(result.header), [m.score for m in rows], digits)
    if any(m.interval for m in result.methods):
        yield plain(
            "95% interval", lambda m: f"[{', '.join(figure(end, digits) for end in m.interval)}]" if m.interval else "-"
        )
    if any(m.failures for m in rows):
        yield plain("Failures", lambda m: f"{m.failures} of {len(m.sequences)}")
    if result.header.unmatched_score and any(m.unmatched for m in rows):
        yield plain("Matched only", lambda m: figure(m.matched_score, digits))
    yield plain("Unmatched", lambda m: f"{_share(m, 'unmatched'):.1%}")
    if result.pairing != "motion":
        yield plain("Static", lambda m: f"{_share(m, 'static'):.1%}")
        yield plain("Motion (px)", lambda m: figure(m.motion, 1))
    if any(m.parallax is not None for m in rows):
        yield plain("Parallax (px)", lambda m: figure(m.parallax, 1))
        yield plain("Travel (px)", lambda m: figure(m.travel, 0))
    if any(m.colour_drift is not None for m in rows):
        yield plain("Revisit", lambda m: figure(m.revisit_score, digits))
        yield plain("Colour drift", lambda m: figure(m.colour_drift, 1))
    if any(m.camera for m in rows):
        for name, title in CAMERA_TITLES.items():
            yield contest(f"{title} ↓", [getattr(m.camera, name, None) for m in rows], 2)
    if any(m.epipolar for m in rows):
        yield contest("SED ↓", [m.epipolar.sed if m.epipolar else None for m in rows], 3)
        yield contest("TSED ↑", [m.epipolar.tsed if m.epipolar else None for m in rows], 3)
    for name in result.methods[0].quality:
        values = [m.quality[name].value if m.quality else None for m in rows]
        yield contest(quality_title(name, result), values, MEASURES[name].digits)


def _share(method: MethodScore, status: str) -> float:
    """Of the pairs, or of the clips' length where they are paired by motion."""
    pairs = [pair for sequence in method.sequences for pair in sequence.pairs]
    return fmean([pair.status == status for pair in pairs], [pair.weight or 1 for pair in pairs])


def input_table(result: CompareResult) -> Table:
    """A row for each input and a column for each method, with the best of each row marked."""
    digits, rows = 2 if result.header.distance == "psnr" else 4, []
    columns = [{s.name: s for s in method.sequences} for method in result.rows]
    for name in result.sequences:
        found = [column.get(name) for column in columns]
        texts = [(s.failure or figure(s.score, digits)) if s else "-" for s in found]
        scores = [s.score for s in found[: len(result.methods)] if s and s.score is not None]
        best = figure(min(scores, key=result.header.badness), digits) if len(scores) > 1 else None
        cells = (Cell(text, text == best and index < len(result.methods)) for index, text in enumerate(texts))
        rows.append([Cell(printable(name)), *cells])
    titles = ["Input", *(method_label(method, result) for method in result.rows)]
    return Table(
        titles,
        rows,
        False,
        "The score on each input." + " Words name a failure." * any(m.failures for m in result.methods),
    )


def quality_title(name: str, result: CompareResult) -> str:
    flag = "†" if any(method.quality[name].too_few for method in result.methods) else ""
    return f"{MEASURES[name].title}{flag} {'↑' if MEASURES[name].higher_is_better else '↓'}"


def _caption(result: CompareResult) -> str:
    header, count = result.header, len(result.sequences)
    pairs = "neighbouring frames" if result.gap == 1 else f"frames {result.gap} apart"
    pairs = "frames at equal displacement" if result.pairing == "motion" else pairs
    parts = ", ".join(filter(None, (header.backbone, header.features, header.upsampler, header.distance)))
    sentences = [
        f"3D consistency of {pairs} over {count:,} sequence{'s' * (count > 1)}",
        f"(covis preset {header.preset}, version {header.preset_version}, size {header.size}: {parts}).",
        f"Unmatched pairs {'count as 1' if header.unmatched_score else 'are left out'}; static pairs are left out.",
    ]
    if any(method.interval for method in result.methods):
        sentences.append("Intervals are bootstrapped over sequences.")
    else:
        sentences.append("There are too few sequences for intervals.")
    if header.ignore_subjects:
        sentences.append("People, animals and vehicles are left out.")
    if result.is_tested:
        sentences.append(
            f"A method ranks below those that beat it in a paired test (p under {SIGNIFICANT}); = is a tie."
        )
    elif result.tests:
        sentences.append(f"Below {MIN_TESTED_INPUTS} sequences, no lead can be told from a tie.")
    if any(found.too_few for method in result.methods for found in method.quality.values()):
        sentences.append("† From too few samples.")
    return " ".join(sentences)


def markdown(table: Table, notes: list[str]) -> str:
    def text(words: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#!@]|:(?! )|(?<=www)\.", r"\\\g<0>", printable(words), flags=re.IGNORECASE)

    rows = [[f"**{text(cell.text)}**" if cell.best else text(cell.text) for cell in row] for row in table.rows]
    rule = [":--"] + ["--:"] * (len(table.titles) - 1)
    lines = [f"| {' | '.join(cells)} |" for cells in (map(text, table.titles), rule, *rows)]
    return "\n".join([*lines, "", text(table.caption), *(f"\nNote: {text(note)}" for note in notes), ""])


def latex(table: Table, notes: list[str]) -> str:
    def text(words: str) -> str:
        return re.sub("-(?=-)", "-{}", words.translate(str.maketrans(_LATEX)))

    def line(name: Cell, *cells: Cell) -> str:
        figures = [r"\textbf{" + text(cell.text) + "}" if cell.best else text(cell.text) for cell in cells]
        # The braces keep a name that starts with [ or * from being read as an option of the line break before it.
        return " & ".join(["{" + text(name.text) + "}", *figures]) + r" \\"

    rows = [line(*row) for row in table.rows]
    if table.has_floor:
        rows.insert(-1, r"\midrule")
    lines = [
        r"% Needs \usepackage{booktabs}.",
        *(f"% Note: {printable(note)}" for note in notes),
        r"\begin{table*}",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        r"\caption{" + text(table.caption) + r"}\smallskip",
        r"\begin{tabular}{l" + "r" * (len(table.titles) - 1) + "}",
        r"\toprule",
        line(*map(Cell, table.titles)),
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"
