"""Self-contained HTML from the templates beside this file."""

from pathlib import Path
from typing import Any

from covis.report.tables import figure
from covis.runtime.files import write_text
from covis.runtime.templates import fill


def write_page(path: Path, template: str, **values: Any) -> None:
    write_text(path, fill("covis.report", template, {"figure": figure}, **values))
