"""The page, with a splat in it or with none."""

import base64
import gzip
from dataclasses import replace
from pathlib import Path
from typing import Any

from covis.runtime.device import threaded_map
from covis.runtime.templates import fill
from covis.splatting.coverage import LEGEND, Support
from covis.viewer.packing import pack
from covis.viewer.stage import Stage


def served_page() -> str:
    return _page("covis", None)


def write_offline_page(path: Path, stage: Stage) -> None:
    """It is made to be passed on, so it holds no photos and none of their names.

    The blocks come last, so that a copy that is cut short still has the script that says so.
    """
    numbered = [f"View {number}" for number, _ in enumerate(stage.names, 1)]
    description, blocks = pack(replace(stage, names=numbered, photos={}))
    with path.open("wb") as file:
        file.write(_page(stage.title, description).encode(errors="replace"))
        for packed in threaded_map(lambda block: gzip.compress(block, compresslevel=1, mtime=0), blocks):
            file.write(b'\n<script class="block" type="text/plain">%b</script>' % base64.b64encode(packed))
        file.write(b'\n<template id="end"></template>\n')


def _page(title: str, description: dict[str, Any] | None) -> str:
    palette = [level / 255 for support in Support for level in LEGEND[support][1]]
    return fill("covis.viewer", "viewer.html", title=title, scene=description, legend=LEGEND.values(), palette=palette)
