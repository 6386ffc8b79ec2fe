"""Self-contained HTML from the templates beside this file. Everything that is filled in is escaped."""

from pathlib import Path
from typing import Any

import jinja2

from covis.report.tables import figure
from covis.runtime.files import write_text


def write_page(path: Path, template: str, **values: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("covis.report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["figure"] = figure
    write_text(path, environment.get_template(template).render(**values))
