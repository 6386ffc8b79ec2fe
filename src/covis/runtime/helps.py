"""The docstrings under a dataclass's fields, which Python itself does not keep."""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise
from typing import Any


def field_helps(kind: Any) -> dict[str, str]:
    """By field: those of the class itself first, and then those that it inherits."""
    helps: dict[str, str] = {}
    for base in kind.__mro__[:-1]:
        for field, text in pairwise(_classes(base.__module__)[base.__name__].body):
            if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr):
                helps.setdefault(ast.unparse(field.target), " ".join(ast.literal_eval(text.value).split()))
    return helps


@cache
def _classes(module: str) -> dict[str, ast.ClassDef]:
    body = ast.parse(inspect.getsource(sys.modules[module])).body
    return {node.name: node for node in body if isinstance(node, ast.ClassDef)}
