"""The differential cases cover the function registry, and the golden files hold nothing else."""

import re

import pytest

from sparkish.sql.functions.builtins import load_functions
from tests.sql.golden import GOLDEN_DIRECTORY, get_golden_path, read_answers
from tests.sql.harness import find_case_modules, load_cases
from tests.sql.runner import ANSI_KEY


@pytest.mark.parametrize("ansi_mode", ["true", "false"])
def test_every_registered_function_occurs_in_a_case(ansi_mode):
    cases = [
        case
        for path in find_case_modules()
        for case in load_cases(path)
        if case.options.conf.get(ANSI_KEY, ansi_mode) == ansi_mode and not case.options.is_refused
    ]
    text = " ".join(f"{case.text} {case.options.covers}" for case in cases).lower()
    words = set(re.findall(r"\w+", text))
    assert [name for name in load_functions() if name not in (words if name.isidentifier() else text)] == []


def test_every_recorded_answer_belongs_to_a_case():
    module_paths = find_case_modules()
    assert set(GOLDEN_DIRECTORY.rglob("*.jsonl")) <= set(map(get_golden_path, module_paths))
    for path in module_paths:
        assert read_answers(path).keys() <= {case.digest for case in load_cases(path)}, path
