"""Renders a self-contained HTML file, with its styles, scripts, data and images inline."""

import base64
import hashlib
from collections.abc import Iterable

import msgspec

from coordinator.reports.assets import bundle_module, concatenate_stylesheets
from coordinator.reports.templating import render_template


def render_static_page(template_name: str, stylesheets: Iterable[str], **context: object) -> bytes:
    """Render `template_name` with `context` and with `stylesheets`, which are paths in `web/`. It can run no script."""
    style = concatenate_stylesheets(stylesheets)
    # A hash would not cover the `style` attributes.
    html = render_template(template_name, inline_policy="style-src 'unsafe-inline'", style=style, **context)
    return html.encode()


def render_scripted_page(template_name: str, stylesheets: Iterable[str], entry_module: str, page_data: object) -> bytes:
    """Render `template_name` with `stylesheets` and `entry_module`, which are paths in `web/`, and `page_data`.

    The script builds the document from `page_data` as JSON, so user-supplied text is never parsed as markup.
    """
    style = concatenate_stylesheets(stylesheets)
    script = bundle_module(entry_module)
    inline_policy = f"style-src {_compute_csp_hash(style)}; script-src {_compute_csp_hash(script)}"
    # Only "<" can close the element that contains the data. JPEG bytes are encoded as base64.
    data_json = msgspec.json.encode(page_data).replace(b"<", rb"\u003c").decode()
    html = render_template(template_name, inline_policy=inline_policy, style=style, script=script, data_json=data_json)
    return html.encode()


def _compute_csp_hash(source: str) -> str:
    """Return the content security policy expression that allows the inline script or style `source`."""
    digest = hashlib.sha256(source.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"
