"""Rendering a page. Every value is escaped, unless a chart function made it."""

from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

TEMPLATES = Path(__file__).parent / "templates"


@cache  # it keeps the compiled templates
def environment(*folders: Path) -> Environment:
    return Environment(
        loader=FileSystemLoader([*folders, TEMPLATES]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_encodable,
    )


def render_page(template: Path, **values: Any) -> str:
    """`template` extends "base.html", and fills its blocks `title` and `content`."""
    return environment(template.parent).get_template(template.name).render(**values) + "\n"


def _encodable(value: object) -> object:
    """Replace lone surrogates: JSON data may hold them, but UTF-8 cannot encode them."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return value.encode(errors="replace").decode()
    return value
