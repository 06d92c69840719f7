"""PySpark's docstring examples, and docs/sql-support.md. Running this module regenerates that page."""

import collections
import json
import re
import subprocess
import sys
import tempfile

import pyspark.sql
import pytest
from pyspark.sql import functions

from sparkish.sql.functions.builtins import load_functions
from tests.checkout import ROOT
from tests.sql.docstrings import Outcome, Result, format_totals

MIN_PASS_RATE = 0.85
PAGE_PATH = ROOT / "docs" / "sql-support.md"
INTRODUCTION = """# Supported DataFrame methods and SQL functions

This page is generated from the function registry, and from a run of the docstring examples of PySpark 4.3:
`python -m tests.sql.test_docstrings`. An unsupported name raises `UnsupportedError` before any task runs. A
name in italics works, but one of its examples is refused, for an argument or a feature that the example uses.
"""
CLASS_NAMES = [
    *("DataFrame", "DataFrameNaFunctions", "DataFrameStatFunctions", "GroupedData", "Column"),
    *("Window", "WindowSpec", "DataFrameReader", "DataFrameWriter", "DataFrameWriterV2", "Catalog"),
]
# The examples of these are skipped, or fail before they reach the method.
UNSUPPORTED_METHODS = {
    "DataFrame": "asTable dropDuplicatesWithinWatermark metadataColumn plot writeStream",
    "GroupedData": "applyInPandasWithState transformWithState transformWithStateInPandas",
    "DataFrameReader": "changes",
    "DataFrameWriterV2": "clusterBy",
}
# No example of these gives its output, and the registry has none of them.
SUPPORTED_NAMES = {
    *("arrow_udf", "column", "mergeInto", "negate", "pandas_udf"),
    *("refreshByPath", "refreshTable", "udtf", "writeTo"),
}

pytestmark = pytest.mark.timeout(900)


def collect_results():
    """Run the examples in a process of their own, which has the `pyspark` alias."""
    with tempfile.NamedTemporaryFile() as file:
        subprocess.run(
            [sys.executable, "-m", "tests.sql.docstrings", "--json", file.name], cwd=ROOT, check=False
        )
        return [Result(*fields) for fields in json.load(file)]


def classify_name(name, results):
    """Return whether a statement that uses `name` ran, and whether one was refused."""
    uses = [result for result in results if re.search(rf"^(?!from ).*\b{name}\b", result.source, re.M)]
    is_refused = any(result.summary.startswith("UnsupportedError") for result in uses)
    # A statement without output may only build a column, which is refused when a DataFrame uses it.
    has_run = any(
        result.outcome != Outcome.ERROR and (result.is_example or not is_refused) for result in uses
    )
    return has_run or name in SUPPORTED_NAMES, is_refused


def format_method_row(class_name, results_by_name):
    supported, unsupported = [], []
    # The client's class lacks `rdd`, which a hook adds.
    extra_names = ["rdd"] if class_name == "DataFrame" else []
    for name in sorted({*dir(getattr(pyspark.sql, class_name)), *extra_names}):
        has_run, is_refused = classify_name(name, results_by_name[f"{class_name}.{name}"])
        if name in UNSUPPORTED_METHODS.get(class_name, "").split() or (is_refused and not has_run):
            unsupported.append(name)
        else:
            supported.append(f"*{name}*" if is_refused else name)
    cells = (", ".join(name for name in names if name[0] != "_") for names in (supported, unsupported))
    return f"| `{class_name}` | {' | '.join(cells)} |"


def format_function_sections(results_by_name):
    registry = load_functions()
    names_by_kind, unsupported = collections.defaultdict(list), []
    python_names = [name for name in functions.__all__ if name[0].islower()]
    for name in sorted({*python_names, *filter(str.isidentifier, registry)}):
        has_run, is_refused = classify_name(name, results_by_name[name])
        if has_run or (name in registry and not is_refused):
            kind = registry[name].kind if name in registry else "other"
            names_by_kind[kind].append(f"*{name}*" if is_refused else name)
        else:
            unsupported.append(name)
    titles = {kind: kind.capitalize() for kind in ("scalar", "aggregate", "window", "generator")}
    titles["other"] = "Operators, aliases and helpers of `pyspark.sql.functions`"
    rows = [f"| {title} | {', '.join(names_by_kind[kind])} |" for kind, title in titles.items()]
    return [
        "## Functions\n",
        "| Kind | Names |",
        "|---|---|",
        *rows,
        f"| Unsupported | {', '.join(unsupported)} |",
    ]


def render_page(results):
    results_by_name = collections.defaultdict(list)
    for result in results:
        results_by_name[result.docstring.partition(".")[2]].append(result)
    method_rows = [format_method_row(class_name, results_by_name) for class_name in CLASS_NAMES]
    method_lines = ["## Methods\n", "| Class | Supported | Unsupported |", "|---|---|---|", *method_rows, ""]
    return "\n".join([INTRODUCTION, *method_lines, *format_function_sections(results_by_name), ""])


def test_the_examples_pass_and_the_page_lists_what_they_use():
    """One test, because the run takes a minute and parallel workers would each repeat it."""
    results = collect_results()
    assert [result.docstring for result in results if result.outcome == Outcome.WRONG_VALUE] == []
    outcomes = [result.outcome for result in results if result.is_example]
    assert outcomes.count(Outcome.PASSED) / len(outcomes) >= MIN_PASS_RATE, format_totals(results)
    assert PAGE_PATH.read_text() == render_page(results), "run python -m tests.sql.test_docstrings"


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(collect_results()))
