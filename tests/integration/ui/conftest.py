"""Fixtures for tests of the web view in a browser."""

import pytest
from click.testing import CliRunner

from sparkish.cli.commands.report import report
from sparkish.ui.web.page import encode_page_data, render_page
from tests.integration.browser import launch_chromium, open_checked_page


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def page_options():
    """The arguments of `Browser.new_page`. Parametrize a test with this name to change them."""
    return {}


@pytest.fixture
def page(browser, page_options):
    with open_checked_page(browser, **page_options) as page:
        yield page


@pytest.fixture
def open_events(page, tmp_path):
    def open_page(builder, fragment=""):
        (tmp_path / "page.html").write_bytes(render_page(encode_page_data(builder.build_snapshot())))
        page.goto((tmp_path / "page.html").as_uri() + fragment)

    return open_page


@pytest.fixture
def open_report(page, tmp_path):
    def open_page(log_directory):
        result = CliRunner().invoke(report, [str(log_directory), "-o", str(tmp_path / "report.html")])
        assert result.exit_code == 0, result.output
        page.goto((tmp_path / "report.html").as_uri())

    return open_page
