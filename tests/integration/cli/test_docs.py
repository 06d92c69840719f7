"""The docs' commands that need no cluster run, and their links lead somewhere."""

import re

import pytest

from sparkish.cli.main import main
from sparkish.manifest.validation import load_app_schema
from tests.checkout import ROOT
from tests.doc_pages import collect_scripts, run_in_fresh_checkout

SCRIPTS = collect_scripts(needs_cluster=False)


@pytest.mark.parametrize("page", SCRIPTS)
def test_the_commands_on_a_page_run(page, tmp_path):
    run_in_fresh_checkout(SCRIPTS[page], tmp_path)


def test_links_lead_to_files():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\(([^):#\s]+)(?:#[^)]*)?\)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_spec_page_names_every_field():
    page, fields = (ROOT / "docs" / "spec.md").read_text(), load_app_schema()["properties"]
    spec = fields["spec"]["properties"]
    nested = [name for field in spec.values() for name in field.get("properties", ())]
    for name in (*spec, *nested, *fields["status"]["properties"]):
        assert re.search(rf"[`.]{name}[`.]", page), name


@pytest.mark.parametrize("command", ["run", "submit", "status", "logs"])
def test_the_command_line_page_names_every_option(command):
    page = (ROOT / "docs" / "cli.md").read_text()
    for parameter in main.get_command(None, command).params:
        for option in (flag for flag in parameter.opts if flag.startswith("--")):
            assert f"`{option}" in page
