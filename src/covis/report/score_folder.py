"""The folder that `covis score --out` writes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from covis.consistency.pending import Scored
from covis.consistency.results import Header, ScoreResult, SequenceScore
from covis.data.scene import Scene
from covis.data.timing import frame_times
from covis.formats.images import write_image
from covis.report.error_maps import COLOURS, OPACITIES, ErrorMaps, directions
from covis.report.glossary import explained
from covis.report.pages import script, write_page
from covis.report.pictures import HEAT, error_levels
from covis.report.plots import camera_paths, score_matrix
from covis.report.replay import Timeline, outcome, replay
from covis.report.scale import REAL_FOOTAGE, WIDE_STEPS, Scale
from covis.report.tables import Cell, figure, pair_rows, write_csv
from covis.runtime.files import to_json, write_text
from covis.runtime.output import OutputFolder


class ScoreFolder:
    """Maps are written as pairs arrive."""

    def __init__(self, folder: OutputFolder, overwrite: bool) -> None:
        folder.claim(("scores.json", "pairs.csv", "report.html"), overwrite)
        self._folder = folder
        self._maps: dict[int, ErrorMaps] = defaultdict(ErrorMaps)

    def add(self, sequence: int, name: str, scored: Scored) -> None:
        pair, folder = scored.pair, self._folder / "maps" / file_stem(sequence, name)
        for (own, other), found in zip(directions(pair), pair.maps, strict=False):
            write_image(folder / f"{own:04d}-{other:04d}-error.png", error_levels(found), palette=HEAT)
            write_image(folder / f"{own:04d}-{other:04d}-overlap.png", found.overlap * np.uint8(255))
        self._maps[sequence].add(pair)

    def finish(self, result: ScoreResult, scenes: Sequence[Scene]) -> None:
        write_text(self._folder / "scores.json", to_json(result.to_dict()))
        write_csv(self._folder / "pairs.csv", pair_rows(result.sequences))
        sections, rows = [], []
        for index, (s, scene) in enumerate(zip(result.sequences, scenes, strict=True)):
            timeline, stem = Timeline(s, result.header, frame_times(scene)), file_stem(index, scene.name)
            video = f"overlays/{stem}.mp4"
            sections.append(
                {
                    "replay": replay(timeline, scene, self._maps[index], self._folder.staging, video, len(scenes)),
                    "matrix": s.pairing == "all" and score_matrix(s.pairs, timeline.label),
                    "paths": s.camera_paths and camera_paths(s.camera_paths, timeline.label),
                    "maps": f"maps/{stem}",
                }
            )
            rows.append(_row(timeline))
        titles = [title for title in rows[0] if title == "Score" or any(row[title] != "-" for row in rows)]
        write_page(
            self._folder / "report.html",
            "score.html",
            result=result,
            sections=sections,
            titles=titles,
            rows=[[Cell(row[title]) for title in titles] for row in rows],
            glossary=explained(titles[1:]),
            **shared_values(result.header, result.sequences),
        )


def file_stem(index: int, name: str) -> str:
    return "-".join([f"{index:03d}", *re.findall(r"\w+", name[:40])])


def shared_values(header: Header, sequences: Sequence[SequenceScore]) -> dict[str, Any]:
    """What `sequence.html` needs."""
    pairs = [pair.counted_score for s in sequences for pair in s.pairs if pair.status == "ok"]
    return {
        "scale": Scale.of(header, [*pairs, *(s.score for s in sequences)]),
        "real_scores": (*REAL_FOOTAGE, WIDE_STEPS),
        "colours": [f"rgba({r}, {g}, {b}, {a:.2f})" for (r, g, b), a in zip(COLOURS, OPACITIES, strict=True)],
        "outcome": outcome,
        "script": script("scrubber.js"),
    }


def _row(timeline: Timeline) -> dict[str, str]:
    s = timeline.sequence
    return {
        "Sequence": s.name,
        "Score": figure(s.score),
        "Matched only": figure(s.matched_score),
        "Pairs": str(len(s.pairs)),
        "Faults": str(len(timeline.faults)),
        "Unmatched": str(s.unmatched),
        "Static": str(s.static),
        "Motion (px)": figure(s.motion, 1),
        "Parallax (px)": figure(s.parallax, 1),
        "Travel (px)": figure(s.travel, 0),
    }
