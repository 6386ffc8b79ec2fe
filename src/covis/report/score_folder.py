"""The folder that `covis score --out` writes."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from covis.consistency.results import PairScore, ScoreResult
from covis.formats.frames import Frame, to_bytes
from covis.formats.images import write_image
from covis.report.pages import write_page
from covis.report.pictures import HEAT, data_url, error_levels, error_picture
from covis.report.plots import score_curve, score_matrix
from covis.report.tables import write_csv
from covis.runtime.files import claim_folder, to_json, write_text

_SHOWN = 3


@dataclass(frozen=True)
class _Exhibit:
    pair: PairScore
    badness: float
    pictures: list[str]


class ScoreFolder:
    """Maps are written as pairs arrive, and only the worst pairs' pictures are kept."""

    def __init__(self, folder: Path, overwrite: bool, higher_is_better: bool) -> None:
        claim_folder(folder, ("scores.json", "pairs.csv", "report.html", "maps"), overwrite)
        self._folder, self._sign = folder, -1 if higher_is_better else 1
        self._worst: dict[int, dict[bool, list[_Exhibit]]] = defaultdict(lambda: {True: [], False: []})
        for stale in (*folder.glob("maps/*/*-*-error.png"), *folder.glob("maps/*/*-*-overlap.png")):
            stale.unlink()

    def add(self, sequence: int, name: str, pair: PairScore, frames: tuple[Frame, Frame]) -> None:
        folder = self._folder / "maps" / "-".join([f"{sequence:03d}", *re.findall(r"\w+", name[:40])])
        directions = (pair.first, pair.second), (pair.second, pair.first)
        for (own, other), found in zip(directions, pair.maps, strict=False):
            write_image(folder / f"{own:04d}-{other:04d}-error.png", error_levels(found), palette=HEAT)
            write_image(folder / f"{own:04d}-{other:04d}-overlap.png", found.overlap * np.uint8(255))

        badness = self._sign * pair.counted_score
        worst = self._worst[sequence][pair.status == "unmatched"]
        if pair.status != "static" and (len(worst) < _SHOWN or badness > worst[-1].badness):
            images = [to_bytes(frame.image) for frame in frames]
            errors = [error_picture(image, found) for image, found in zip(images, pair.maps, strict=False)]
            worst.append(_Exhibit(replace(pair, maps=()), badness, [data_url(picture) for picture in images + errors]))
            worst[:] = sorted(worst, key=lambda exhibit: -exhibit.badness)[:_SHOWN]

    def finish(self, result: ScoreResult) -> None:
        write_text(self._folder / "scores.json", to_json(result.to_dict()))
        rows = [
            {
                "sequence": s.name,
                **pair.to_dict(),
                "first_name": s.frames[pair.first],
                "second_name": s.frames[pair.second],
            }
            for s in result.sequences
            for pair in s.pairs
        ]
        write_csv(self._folder / "pairs.csv", rows)
        sections = [
            {
                "sequence": s,
                "chart": score_matrix(s.pairs, len(s.frames)) if result.pairing == "all" else score_curve(s.pairs),
                "exhibits": self._worst[index][False] + self._worst[index][True],
            }
            for index, s in enumerate(result.sequences)
        ]
        write_page(self._folder / "report.html", "score.html", result=result, sections=sections)
