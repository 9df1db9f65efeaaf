"""The Jinja2 environment and its filters."""

import subprocess
import sys

import pytest

from coordinator.reports.formatting import format_report_duration
from coordinator.reports.templating import render_template


def test_values_are_escaped():
    assert "<h1>&lt;b&gt;Gate&lt;/b&gt; &amp; ramp</h1>" in render_template("notice.html", message="<b>Gate</b> & ramp")


def test_none_is_rendered_as_the_empty_string():
    assert "<h1></h1>" in render_template("notice.html", message=None)


def test_missing_variable_is_an_error():
    with pytest.raises(Exception, match="'message' is undefined"):
        render_template("notice.html")


def test_jinja2_is_not_imported_before_a_page_is_rendered():
    script = "import sys, crowdwatch.cli, coordinator.reports.analysis.page; sys.exit('jinja2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize(
    ("duration_s", "expected_text"), [(None, ""), (119, "119 s"), (120, "2 min"), (3660, "1 h 01 min")]
)
def test_duration_unit_depends_on_its_length(duration_s, expected_text):
    assert format_report_duration(duration_s) == expected_text
