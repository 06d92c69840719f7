"""Keeps docs/conditions.md consistent with the reasons that the operator sets."""

import re

from tests.checkout import ROOT


def test_condition_reasons_in_the_source_match_those_in_the_docs():
    paths = (ROOT / "operator/sparkish/controller").rglob("*.py")
    # docs/schedules.md has the reasons of a schedule.
    source = "".join(path.read_text() for path in paths if path.parent.name != "schedules")
    table = (ROOT / "docs/conditions.md").read_text().partition("## Reasons")[2]
    documented_reasons = set(re.findall(r"^\| `(\w+)` \|", table, re.MULTILINE))

    assert set(re.findall(r'Cause\(\s*"(\w+)"', source)) <= documented_reasons
    assert [reason for reason in documented_reasons if f'"{reason}"' not in source] == []
