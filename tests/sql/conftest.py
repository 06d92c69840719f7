"""Collects each differential case as a test, and provides the session that the SQL tests share."""

import functools
import tempfile

import pytest

from tests.sql.answers import format_difference, is_matching, split_details
from tests.sql.golden import read_answers
from tests.sql.harness import CASES_DIRECTORY, load_cases
from tests.sql.runner import CaseRunner, list_ansi_confs

FORCE_EXCHANGES_KEY = "spark.sparkish.sql.forceExchanges"


@functools.cache
def start_session(config):
    from sparkish import SparkSession

    warehouse = tempfile.TemporaryDirectory()
    config.add_cleanup(warehouse.cleanup)
    conf = {
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": warehouse.name,
    }
    session = SparkSession.builder.master("local[2]").config(map=conf).getOrCreate()
    config.add_cleanup(session.stop)
    return session


@pytest.fixture
def spark(pytestconfig):
    """Return the shared session. A test must not stop it, and must restore the settings that it changes."""
    return start_session(pytestconfig)


def is_case_module(path):
    return path.suffix == ".py" and path.is_relative_to(CASES_DIRECTORY) and not path.name.startswith("_")


def pytest_collect_file(file_path, parent):
    # For a file on the command line, pytest calls `pytest_pycollect_makemodule` itself.
    if is_case_module(file_path) and not parent.session.isinitpath(file_path):
        return CaseModule.from_parent(parent, path=file_path)


def pytest_pycollect_makemodule(module_path, parent):
    if is_case_module(module_path):
        return CaseModule.from_parent(parent, path=module_path)


class CaseModule(pytest.File):
    def collect(self):
        answers = read_answers(self.path)
        for case in load_cases(self.path):
            name = f"{case.name[:80].encode('unicode_escape').decode()} #{case.digest[:4]}"
            yield CaseItem.from_parent(self, name=name, case=case, answers=answers.get(case.digest))


class CaseItem(pytest.Item):
    def __init__(self, *, case, answers, **keywords):
        super().__init__(**keywords)
        self.case = case
        self.answers = [{"error": ["UnsupportedError", None]}] if case.options.is_refused else answers

    def runtest(self):
        if self.answers is None:
            pytest.fail(f"No answer is recorded. Run: python -m tests.sql.record {self.path}", pytrace=False)
        runner = CaseRunner(start_session(self.config))
        for conf, expected in zip(
            list_ansi_confs(self.case), [self.answers[0], self.answers[-1]], strict=False
        ):
            self._compare_run(runner, conf, expected)
            if self.case.kind != "expression":
                self._compare_run(runner, {FORCE_EXCHANGES_KEY: "true", **conf}, expected)

    def reportinfo(self):
        return self.path, None, self.name

    def _compare_run(self, runner, conf, expected):
        case = self.case
        actual, details = split_details(runner.run_case(case, conf))
        if not is_matching(expected, actual, case.options):
            input_rows = case.tables["t"].rows if case.kind == "expression" else ()
            difference = format_difference(expected, actual, case.options, input_rows)
            pytest.fail("\n".join([f"{case.name} with {conf}", difference, *details[:1]]), pytrace=False)
