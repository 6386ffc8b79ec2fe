"""Pages from the templates of a package. Everything that is filled in is escaped."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jinja2


def fill(package: str, template: str, filters: dict[str, Callable[..., str]] | None = None, **values: Any) -> str:
    environment = _environment(package)
    environment.filters.update(filters or {})
    return environment.get_template(template).render(**values)


@cache
def _environment(package: str) -> jinja2.Environment:
    return jinja2.Environment(loader=jinja2.PackageLoader(package), autoescape=True, undefined=jinja2.StrictUndefined)
