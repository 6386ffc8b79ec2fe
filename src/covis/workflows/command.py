"""A public function from a dataclass of options, and the work that is done with one."""

import inspect
import logging
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields, replace
from functools import wraps
from typing import Any, Literal, get_args, get_origin

from covis.runtime.ambient import own_state
from covis.runtime.errors import CovisError
from covis.runtime.helps import field_helps


def command[**Arguments, Options, Result](
    kind: Callable[Arguments, Options],
) -> Callable[[Callable[[Options], Result]], Callable[Arguments, Result]]:
    """The decorated function takes the options as its arguments, and `help` lists them."""

    def decorate(work: Callable[[Options], Result]) -> Callable[Arguments, Result]:
        @wraps(work)
        def function(*values: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            with own_state():
                return work(_checked(kind(*values, **keywords)))

        helps, given = field_helps(kind), inspect.signature(kind).parameters.values()
        ordered = sorted(given, key=lambda p: list(helps).index(p.name) if p.kind == p.KEYWORD_ONLY else -1)
        parameters = [p.replace(annotation=p.empty) for p in ordered]
        function.__signature__ = inspect.signature(work).replace(parameters=parameters)  # type: ignore[attr-defined]
        rows = (textwrap.fill(f"    {p.name}: {helps[p.name]}", 116, subsequent_indent=" " * 8) for p in parameters)
        summaries = filter(None, (inspect.getdoc(kind), inspect.getdoc(work)))
        function.__doc__ = "\n\n".join([*summaries, "\n".join(["Args:", *rows])])
        return function

    return decorate


def say(notes: Iterable[str]) -> None:
    for note in notes:
        logging.getLogger("covis").warning(note)


def _checked(options: Any) -> Any:
    """What the command line's parser sees to: choices are among those offered, and one word is not its letters."""
    for field in fields(options):
        value, kinds = getattr(options, field.name), (field.type, *get_args(field.type))
        choices = [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
        if choices and value not in (*choices, field.default):
            raise CovisError(f"unknown {field.name}: {value!r}. Choose from {', '.join(choices)}")
        if isinstance(value, str) and Sequence[str] in kinds:
            options = replace(options, **{field.name: [value]})
    return options
