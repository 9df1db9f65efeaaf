"""The one Jinja2 environment. It escapes every value, so that no name from a user is parsed as markup."""

from functools import cache
from typing import TYPE_CHECKING

from coordinator.reports.formatting import format_number, format_report_duration, format_timestamp

if TYPE_CHECKING:
    from jinja2 import Environment


def render_template(template_name: str, **context: object) -> str:
    """Render the file `template_name` of `templates/` with the variables in `context`."""
    return _create_environment().get_template(template_name).render(context)


@cache
def _create_environment() -> Environment:
    import jinja2  # Deferred: most processes that import this module never render a page.

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("coordinator.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_replace_none,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(number=format_number, duration=format_report_duration, timestamp=format_timestamp)
    return environment


def _replace_none(value: object) -> object:
    """Render a `value` that is unknown (None) as the empty string."""
    return "" if value is None else value
