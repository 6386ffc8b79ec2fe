"""Self-contained HTML from the templates beside this file."""

import base64
import hashlib
from importlib.resources import files
from pathlib import Path
from typing import Any

from covis.report.tables import figure
from covis.runtime.files import write_text
from covis.runtime.templates import fill


def write_page(path: Path, template: str, **values: Any) -> None:
    write_text(path, fill("covis.report", template, {"figure": figure}, **values))


def script(name: str) -> dict[str, str]:
    """A script's text, and the digest by which a page's policy allows it and no other."""
    text = (files("covis.report") / "templates" / name).read_text(encoding="utf-8")
    return {"text": text, "digest": base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}
