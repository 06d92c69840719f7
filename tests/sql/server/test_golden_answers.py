"""Runs a sample of the differential cases through gRPC, and compares with Spark's recorded answers."""

import pytest


def run_cases(spark, directory_name, sampling_interval):
    """Run one in `sampling_interval` cases. Return their count, and the differences by name."""
    import re

    from tests.sql.answers import format_difference, is_matching, split_details
    from tests.sql.golden import read_answers
    from tests.sql.harness import CASES_DIRECTORY, find_case_modules, load_cases
    from tests.sql.runner import CaseRunner, list_ansi_confs

    # The answers are those of classic PySpark. It has RDDs, and lists files when a DataFrame is created.
    classic_pattern = re.compile(
        "rdd|toJSON|sparkContext|read_deleted_file|save_to_path_of_view", re.IGNORECASE
    )
    runner, differences, case_count = CaseRunner(spark), {}, 0
    for path in find_case_modules(CASES_DIRECTORY / directory_name):
        # These modules test where classic PySpark differs from the Connect client.
        if path.parent.name == "client":
            continue
        answers = read_answers(path)
        for case in load_cases(path):
            if (
                int(case.digest, 16) % sampling_interval
                or case.options.is_refused
                or classic_pattern.search(case.text)
            ):
                continue
            case_count += 1
            expected = answers[case.digest][0]
            if expected.get("error") == ["PythonException", "PYTHON_EXCEPTION"]:
                # The client drops the condition of this class.
                expected = {"error": ["PythonException", None]}
            actual, details = split_details(runner.run_case(case, list_ansi_confs(case)[0]))
            if not is_matching(expected, actual, case.options):
                differences[case.name] = format_difference(expected, actual, case.options), details[:1]
    return case_count, differences


@pytest.mark.filterwarnings("ignore:The option .* tunes the JVM")
@pytest.mark.parametrize(
    ("directory_name", "sampling_interval", "min_case_count"),
    [("analyzer", 40, 8), pytest.param("", 6, 400, marks=pytest.mark.slow)],
)
def test_remote_answers_match_spark(run_remotely, directory_name, sampling_interval, min_case_count):
    case_count, differences = run_remotely(run_cases, directory_name, sampling_interval)
    assert differences == {}
    assert case_count >= min_case_count
