"""The golden files of the SQL cases hold what real PySpark answers."""

import pytest

from tests.sql.answers import is_matching
from tests.sql.golden import read_answers
from tests.sql.harness import find_case_modules, load_cases
from tests.sql.oracle import fetch_answers


@pytest.mark.timeout(7200)
@pytest.mark.parametrize(
    "stride", [pytest.param(40, id="sample"), pytest.param(1, id="all", marks=pytest.mark.slow)]
)
def test_golden_files_equal_live_answers(stride):
    recorded_answers = {path: read_answers(path) for path in find_case_modules()}
    cases = [
        (path, case) for path in recorded_answers for case in load_cases(path) if not case.options.is_refused
    ]
    cases = cases[::stride]
    results = fetch_answers((path, case.digest) for path, case in cases)
    different_cases = []
    for (path, case), (answers, _) in zip(cases, results, strict=True):
        expected = recorded_answers[path][case.digest]
        if not all(is_matching(expected[index], answers[index], case.options) for index in (0, -1)):
            different_cases.append(f"{path.name}: {case.name}")
    assert different_cases == []
