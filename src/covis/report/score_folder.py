"""The folder that `covis score --out` writes."""

import re
from collections import defaultdict

import numpy as np

from covis.consistency.results import Header, PairScore, ScoreResult
from covis.formats.images import write_image
from covis.geometry.frame import Frame
from covis.report.exhibits import WorstPairs
from covis.report.pages import write_page
from covis.report.pictures import HEAT, error_levels
from covis.report.plots import camera_paths, score_curve, score_matrix
from covis.report.tables import pair_rows, write_csv
from covis.runtime.files import to_json, write_text
from covis.runtime.output import OutputFolder


class ScoreFolder:
    """Maps are written as pairs arrive, and only the worst pairs' pictures are kept."""

    def __init__(self, folder: OutputFolder, overwrite: bool, header: Header) -> None:
        folder.claim(("scores.json", "pairs.csv", "report.html"), overwrite)
        self._folder = folder
        self._worst: dict[int, WorstPairs] = defaultdict(lambda: WorstPairs(header))

    def add(self, sequence: int, name: str, pair: PairScore, frames: tuple[Frame, Frame]) -> None:
        folder = self._folder / "maps" / "-".join([f"{sequence:03d}", *re.findall(r"\w+", name[:40])])
        directions = (pair.first, pair.second), (pair.second, pair.first)
        for (own, other), found in zip(directions, pair.maps, strict=False):
            write_image(folder / f"{own:04d}-{other:04d}-error.png", error_levels(found), palette=HEAT)
            write_image(folder / f"{own:04d}-{other:04d}-overlap.png", found.overlap * np.uint8(255))
        self._worst[sequence].add(pair, frames)

    def finish(self, result: ScoreResult) -> None:
        write_text(self._folder / "scores.json", to_json(result.to_dict()))
        write_csv(self._folder / "pairs.csv", pair_rows(result.sequences))
        sections = [
            {
                "sequence": s,
                "chart": score_matrix(s.pairs, len(s.frames)) if result.pairing == "all" else score_curve(s.pairs),
                "path": s.camera_paths and camera_paths(s.camera_paths),
                "exhibits": self._worst[index].exhibits,
            }
            for index, s in enumerate(result.sequences)
        ]
        write_page(self._folder / "report.html", "score.html", result=result, sections=sections)
