"""HTML templates. They escape every value, and load no external resource or script."""

import functools
from typing import Any

from recfast.errors import import_optional


def render_template(name: str, **variables: Any) -> str:
    """Render the template file `name` with `variables`."""
    return str(_load_template(name).render(**variables))


@functools.cache
def _load_template(name: str) -> Any:
    jinja = import_optional("jinja2", "jinja2", "an HTML report")
    loader = jinja.PackageLoader("recfast.evaluation.reporting", ".")
    return jinja.Environment(
        loader=loader, autoescape=True, trim_blocks=True, undefined=jinja.StrictUndefined
    ).get_template(name)
