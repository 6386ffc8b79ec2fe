"""The table of methods, and its Markdown and LaTeX forms."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from covis.consistency.results import Header
from covis.evaluation.measures import MEASURES
from covis.evaluation.ranking import CompareResult, MethodScore
from covis.report.tables import figure, printable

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
class Cell:
    text: str
    best: bool = False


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
    return printable(method.name) + (" (floor)" if method is result.real else "")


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
    yield contest(score_title(result.header), [m.score for m in rows], digits)
    if any(m.interval for m in result.methods):
        yield plain(
            "95% interval", lambda m: "[{:.{n}f}, {:.{n}f}]".format(*m.interval, n=digits) if m.interval else "-"
        )
    if result.header.unmatched_score and any(m.unmatched for m in rows):
        yield plain("Matched only", lambda m: figure(m.matched_score, digits))
    yield plain("Unmatched", lambda m: f"{m.unmatched / m.pairs:.1%}")
    yield plain("Static", lambda m: f"{m.static / m.pairs:.1%}")
    yield plain("Motion (px)", lambda m: figure(m.motion, 1))
    if any(m.epipolar for m in rows):
        yield contest("SED ↓", [m.epipolar.sed if m.epipolar else None for m in rows], 3)
        yield contest("TSED ↑", [m.epipolar.tsed if m.epipolar else None for m in rows], 3)
    for name in result.methods[0].quality:
        values = [m.quality[name].value if m.quality else None for m in rows]
        yield contest(quality_title(name, result), values, MEASURES[name].digits)


def quality_title(name: str, result: CompareResult) -> str:
    flag = "†" if any(method.quality[name].too_few for method in result.methods) else ""
    return f"{MEASURES[name].title}{flag} {'↑' if MEASURES[name].higher_is_better else '↓'}"


def _caption(result: CompareResult) -> str:
    header, count = result.header, len(result.sequences)
    pairs = "neighbouring frames" if result.gap == 1 else f"frames {result.gap} apart"
    parts = ", ".join(filter(None, (header.backbone, header.features, header.upsampler, header.distance)))
    sentences = [
        f"3D consistency of {pairs} over {count:,} shared sequence{'s' * (count > 1)}",
        f"(covis preset {header.preset}, version {header.preset_version}, size {header.size}: {parts}).",
        f"Unmatched pairs {'count as 1' if header.unmatched_score else 'are left out'}; static pairs are left out.",
    ]
    if any(method.interval for method in result.methods):
        sentences.append("Intervals are bootstrapped over sequences.")
    else:
        sentences.append("There are too few sequences for intervals.")
    if any(found.too_few for method in result.methods for found in method.quality.values()):
        sentences.append("† From too few samples.")
    return " ".join(sentences)


def markdown(table: Table, notes: list[str]) -> str:
    def text(words: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#!@]|:(?! )|(?<=www)\.", r"\\\g<0>", printable(words), flags=re.IGNORECASE)

    rows = [[f"**{cell.text}**" if cell.best else text(cell.text) for cell in row] for row in table.rows]
    rule = [":--"] + ["--:"] * (len(table.titles) - 1)
    lines = [f"| {' | '.join(cells)} |" for cells in (table.titles, rule, *rows)]
    return "\n".join([*lines, "", text(table.caption), *(f"\nNote: {text(note)}" for note in notes), ""])


def latex(table: Table, notes: list[str]) -> str:
    def text(words: str) -> str:
        return re.sub("-(?=-)", "-{}", words.translate(str.maketrans(_LATEX)))

    def line(name: Cell, *cells: Cell) -> str:
        figures = [r"\textbf{" + cell.text + "}" if cell.best else text(cell.text) for cell in cells]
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
