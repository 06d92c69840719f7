"""Runs the docstring examples of the installed `pyspark.sql` on Sparkish, and classifies each result.

    python -m tests.sql.docstrings                   # everything: one line per example that does not pass
    python -m tests.sql.docstrings column nvl        # a module, and every function or method of that name
    python -m tests.sql.docstrings -v 'regexp_*'     # a glob, with the expected and actual output

An example is a `>>>` statement that has expected output and is not marked `+SKIP`. The pass rate is the share
of these whose output matches, with the flags that PySpark's own tests use. An example that differs only in
row order, random draws, rounding or plan text does not pass. Statements without output are not counted, but
if one fails, each later mismatch in its docstring is an error. A docstring passes if all its statements do.
"""

import argparse
import collections
import contextlib
import doctest
import enum
import fnmatch
import importlib
import json
import os
import re
import sys
import tempfile
import time
import traceback
import warnings
from typing import NamedTuple

MODULES = {
    **{
        name: f"pyspark.sql.{name}"
        for name in ("dataframe", "column", "group", "window", "readwriter", "catalog")
    },
    "functions": "pyspark.sql.functions.builtin",
}
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE | doctest.IGNORE_EXCEPTION_DETAIL

# Calls whose results depend on a random number generator, the clock or the machine.
_RANDOM_CALL = re.compile(
    r"\b(rand|randn|randstr|uniform|uuid|shuffle|sample|sampleBy|randomSplit|now|curdate|localtimestamp"
    r"|current_(date|time|timestamp|user))\("
)


class Outcome(enum.StrEnum):
    PASSED = "passed"
    ROW_ORDER = "differs only in row order"
    RANDOM = "random or time-dependent"
    ROUNDING = "differs only in floating-point rounding"
    PLAN_TEXT = "differs in plan text"
    ERROR = "error"
    WRONG_VALUE = "WRONG VALUE"


class Result(NamedTuple):
    # Such as `functions.abs` or `dataframe.DataFrame.select`.
    docstring: str
    outcome: Outcome
    # False for a statement without expected output.
    is_example: bool
    source: str
    summary: str = ""
    details: str = ""


class ClassifyingRunner(doctest.DocTestRunner):
    """Runs one docstring, and appends a `Result` to `results` for each statement."""

    def __init__(self):
        super().__init__(verbose=False, optionflags=FLAGS)
        self.results = []
        self._setup_error = None

    def report_success(self, out, test, example, got):
        self.results.append(Result(test.name, Outcome.PASSED, bool(example.want), example.source))

    def report_unexpected_exception(self, out, test, example, exc_info):
        summary = f"{exc_info[0].__name__}: {exc_info[1]}".splitlines()[0]
        details = "".join([example.source, *traceback.format_exception(*exc_info)[-6:]])
        if not example.want or (".sql(" in example.source and example.want.startswith("DataFrame[]")):
            self._setup_error = self._setup_error or summary
        self.results.append(
            Result(test.name, Outcome.ERROR, bool(example.want), example.source, summary, details)
        )

    def report_failure(self, out, test, example, got):
        outcome, summary = self._classify_mismatch(test, example, got)
        details = f"{example.source}Expected:\n{example.want}Got:\n{got}"
        self.results.append(Result(test.name, outcome, bool(example.want), example.source, summary, details))

    def _classify_mismatch(self, test, example, got):
        first_line = example.source.splitlines()[0]
        if got.startswith("Traceback"):
            return Outcome.ERROR, got.strip().splitlines()[-1]
        if self._setup_error:
            return Outcome.ERROR, f"after {self._setup_error}"
        if _sort_rows(got) == _sort_rows(example.want):
            return Outcome.ROW_ORDER, first_line
        if _round_numbers(got) == _round_numbers(example.want):
            return Outcome.ROUNDING, first_line
        if ".explain(" in example.source:
            return Outcome.PLAN_TEXT, first_line
        if any(
            _RANDOM_CALL.search(other.source) for other in test.examples if other.lineno <= example.lineno
        ):
            return Outcome.RANDOM, first_line
        return Outcome.WRONG_VALUE, first_line


def _sort_rows(output):
    """Return the sorted lines of a table, or the sorted rows of a list."""
    text = output.strip()
    rows = re.split(r",\s*(?=Row\()", text[1:-1]) if text.startswith("[Row(") else text.splitlines()
    return sorted(" ".join(row.split()) for row in rows)


def _round_numbers(output):
    """Keep 14 digits of each long number. Spark's own last digits depend on how the rows are partitioned."""
    return re.sub(r"\d+\.\d{14,}", lambda match: f"{float(match[0]):.14g}", output).split()


def find_docstrings(patterns):
    """Yield the docstrings with examples whose module or name matches one of `patterns`, or all of them."""
    for short_name, module_name in MODULES.items():
        module = importlib.import_module(module_name)
        for test in doctest.DocTestFinder().find(module):
            test.name = short_name + test.name.removeprefix(module_name)
            names = [*test.name.split("."), test.name.partition(".")[2], test.name]
            if test.examples and (
                not patterns or any(fnmatch.filter(names, pattern) for pattern in patterns)
            ):
                yield test


def run_docstrings(patterns):
    """Return the results of the selected docstrings. Each runs in a session and a directory of its own."""
    from sparkish.launch.pyspark_alias import install_pyspark_alias

    install_pyspark_alias()
    from pyspark import SparkConf, SparkContext
    from pyspark.sql import SparkSession

    os.environ["TZ"] = "UTC"
    time.tzset()
    warnings.simplefilter("ignore")
    results = []
    with SparkContext("local[4]", conf=SparkConf().set("spark.ui.showConsoleProgress", "false")) as context:
        for test in find_docstrings(patterns):
            session = SparkSession(context)
            test.globs.update(spark=session, sc=context)
            runner = ClassifyingRunner()
            with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
                runner.run(test)
            results += runner.results
            _clear_shared_state(session)
    return results


def _clear_shared_state(session):
    session.catalog.clearCache()
    for view in session.catalog.listTables("global_temp"):
        session.catalog.dropGlobalTempView(view.name)


def format_totals(results):
    lines = []
    for module in [*MODULES, ""]:
        selected = [result for result in results if result.docstring.startswith(module)]
        counts = collections.Counter(result.outcome for result in selected if result.is_example)
        if not counts:
            continue
        names = {result.docstring for result in selected}
        failed_names = {result.docstring for result in selected if result.outcome != Outcome.PASSED}
        others = "".join(f", {counts[outcome]} {outcome}" for outcome in list(Outcome)[1:] if counts[outcome])
        lines.append(
            f"{module or 'total'}: {counts[Outcome.PASSED]} of {counts.total()} examples pass "
            f"({counts[Outcome.PASSED] / counts.total():.1%}){others}; "
            f"{len(names - failed_names)} of {len(names)} docstrings pass"
        )
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("patterns", nargs="*", metavar="MODULE_OR_NAME")
    parser.add_argument("-v", "--verbose", action="store_true", help="print each failure in full")
    parser.add_argument("--json", type=argparse.FileType("w"), help="also write all results to this file")
    arguments = parser.parse_args()
    results = run_docstrings(arguments.patterns)
    failures = [result for result in results if result.outcome != Outcome.PASSED]
    lines = [
        f"{result.docstring}: {result.outcome}: {result.summary[:160]}"
        + (f"\n{result.details}" if arguments.verbose else "")
        for result in failures
    ]
    for line, count in collections.Counter(lines).items():
        print(line + (f" (x{count})" if count > 1 else ""))
    print(format_totals(results))
    if arguments.json:
        with arguments.json as file:
            json.dump(results, file)
    return any(result.outcome == Outcome.WRONG_VALUE for result in failures)


if __name__ == "__main__":
    sys.exit(main())
