"""The benchmark's medians, ratios, output checks and published tables. These tests run no workload."""

import shutil
from decimal import Decimal
from xml.etree import ElementTree

import pytest

from tests.bench.publish import DOCS_DIRECTORY, publish_results
from tests.bench.results import Results, Sample, build_comparisons, find_errors
from tests.bench.suites import SUITES
from tests.bench.tables import render_results
from tests.sql.tpc.comparison import assert_same_rows


def build_results(suite, *samples):
    sample_list = [
        Sample(workload, value, output, (10, 20), engine) for workload, engine, value, output in samples
    ]
    return Results(suite, 1, 1.0, 3, "a machine", sample_list)


def test_goals_are_evaluated_on_the_ratio_of_medians():
    results = build_results(
        "main",
        *(("sort", "sparkish", seconds, "7") for seconds in (1, 2, 30)),
        ("sort", "pyspark", 9, "7"),
        ("join", "sparkish", 1, "7"),
        ("join", "pyspark", 2, "7"),
        ("group", "sparkish", 1, "7"),
    )
    goal_checks = {
        comparison.name: (comparison.ratio, comparison.meets_goal)
        for comparison in build_comparisons(results)
    }
    assert goal_checks == {"sort": (4.5, True), "join": (2, False), "group": (None, None)}
    assert not find_errors(results)


@pytest.mark.parametrize("outputs", [("7", "8"), ("False", "False")])
def test_a_wrong_output_makes_the_run_invalid(outputs):
    results = build_results("main", ("sort", "sparkish", 1, outputs[0]), ("sort", "pyspark", 9, outputs[1]))
    assert "sort: wrong or differing outputs" in find_errors(results)[0]


def test_the_wide_suite_lists_the_slower_workloads():
    pyspark_seconds = {"map/large": 8, "take/large": 0.5, "take/small": 0.95}
    samples = [(workload, "sparkish", 1, "7") for workload in pyspark_seconds]
    samples += [(workload, "pyspark", seconds, "7") for workload, seconds in pyspark_seconds.items()]
    text = render_results(build_results("wide", *samples))
    assert "geometric mean of 2 ratios is 2.00x" in text
    assert "slower than PySpark: `take/large` (0.50x).\n" in text


def test_tpc_totals_exclude_a_query_that_a_peer_fails_and_name_the_lost_queries():
    results = build_results(
        "tpch-1",
        *((query, "sparkish", 1, "True") for query in ("q1", "q2", "q3")),
        *((query, "pyspark", 20, "True") for query in ("q1", "q2", "q3")),
        ("q1", "sail", 0.5, "True"),
        ("q2", "sail", 1, "'differs'"),
        ("q3", "sail", 0, "'fails'"),
    )
    text = " ".join(render_results(results, is_summary=True).split())
    assert "| Sparkish | 2.00 s | 20x | 0.75x | 15x PySpark: met; 1x Sail: MISSED |" in text
    assert "slower than Sail: q1 (0.50x)." in text
    assert "other rows than PySpark for q2," in text and "fails on q3," in text
    assert not find_errors(results)


def test_an_engine_with_fewer_runs_is_named():
    results = build_results("tpch-1", ("q1", "sparkish", 1, "True"), ("q1", "pyspark", 20, "True"))
    results.finished_runs = {("pyspark", 1), ("sparkish", 1), ("sparkish", 2), ("sparkish", 3)}
    assert "half the range; PySpark has only 1; seed" in render_results(results)


def test_only_a_peer_may_round_a_tpc_quotient_differently():
    expected_rows = [("a", Decimal("0.333333")), ("b", None)]
    assert_same_rows(expected_rows, [("b", None), ("a", 1 / 3)], are_decimals_exact=False)
    with pytest.raises(AssertionError):
        assert_same_rows(expected_rows, [("a", 1 / 3), ("b", None)])
    with pytest.raises(AssertionError):
        assert_same_rows(expected_rows, [("a", 0.334), ("b", None)], are_decimals_exact=False)


def test_resuming_discards_the_samples_of_a_failed_run():
    results = build_results("main", ("sort", "sparkish", 1, "7"), ("sort", "pyspark", 9, "7"))
    results.finished_runs, results.errors = {("sparkish", 0)}, ["pyspark failed"]
    results.discard_unfinished_runs()
    assert [sample.engine for sample in results.samples] == ["sparkish"]
    assert not find_errors(results)


@pytest.mark.parametrize("name", SUITES)
def test_each_suite_replaces_only_its_own_section_of_the_docs(name, tmp_path):
    page = shutil.copy(DOCS_DIRECTORY / "performance.md", tmp_path / "performance.md")
    original_text, suite = page.read_text(), SUITES[name]
    workloads = suite.workloads or ["map/large"]
    publish_results(
        build_results(
            name, *((workload, engine, 0.5, "7") for workload in workloads for engine in suite.engines)
        ),
        tmp_path,
    )
    head, _, remainder = page.read_text().partition(f"<!-- {name} -->")
    section, _, tail = remainder.partition(f"<!-- /{name} -->")
    assert original_text.startswith(head) and original_text.endswith(tail)
    assert "a machine" in section
    if name == "main":
        assert "45x Ray" in section
        assert "1.00x Ray" in "".join(
            ElementTree.parse(tmp_path / "images/performance.svg").getroot().itertext()
        )
