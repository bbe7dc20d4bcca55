"""Renders template files. Only HTML is escaped; elsewhere the caller must pass safe values."""

from pathlib import Path

import jinja2


def render_template(path: Path, **values: object) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(path.parent),
        autoescape=jinja2.select_autoescape(),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return templates.get_template(path.name).render(values)
