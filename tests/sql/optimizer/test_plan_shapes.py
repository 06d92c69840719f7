"""The optimizer gives efficient plans. The differential cases check that their results are right."""

from unittest.mock import Mock

import pytest
from pyspark.sql.types import LongType, StructField, StructType

from sparkish.sql.analyzer.analyzer import Analyzer
from sparkish.sql.logical import builders
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.source import Statistics
from sparkish.sql.logical.traversal import walk_expressions, walk_plans
from sparkish.sql.optimizer.pipeline import optimize_plan
from sparkish.sql.optimizer.statistics import estimate_statistics
from sparkish.sql.parser.entry_points import parse_statement
from sparkish.sql.settings import SqlSettings
from sparkish.sql.syntax import relations
from sparkish.sql.types.constants import LONG


class StatisticsSource:
    """A table of long columns that has only statistics. A column's values are 1 to its distinct count."""

    has_parallel_reader = True

    def __init__(self, name, row_count, **distinct_counts):
        self.name = name
        self.schema = StructType([StructField(column, LongType()) for column in distinct_counts])
        self._row_count = row_count
        self._distinct_counts = list(distinct_counts.values())

    def estimate_statistics(self, scan):
        columns = zip(scan.attributes, scan.column_indexes, strict=True)
        counts = {attribute.id: self._distinct_counts[index] for attribute, index in columns}
        ranges = {id_: (1, count) for id_, count in counts.items()}
        return Statistics(self._row_count, 8 * len(counts) * self._row_count, counts, ranges)


SOURCES = [
    StatisticsSource("sales", 10**8, sold_item=10**5, buyer=10**6, amount=1000),
    StatisticsSource("items", 10**5, item=10**5, brand=1000),
    StatisticsSource("customers", 10**6, customer=10**6, country=20),
]


def analyze_query(text):
    tables = tuple((source.name, relations.Source(source)) for source in SOURCES)
    return (
        Analyzer(SqlSettings(), Mock(**{"find_function.return_value": None}), None)
        .analyze(relations.With(parse_statement(text), tables))
        .plan
    )


def optimize_query(text):
    plan = analyze_query(text)
    optimized = optimize_plan(plan)
    assert optimized.output == plan.output
    return optimized


def find_nodes(plan, node_class):
    return [node for node in walk_plans(plan) if isinstance(node, node_class)]


def format_joins(plan):
    """Return the joins and aggregates of `plan`. A scan that has filters is marked with `?`."""
    match plan:
        case lp.Scan():
            return plan.source.name + "?" * bool(plan.filters)
        case lp.Join():
            kind = "cross" if plan.condition == builders.TRUE else plan.kind
            return f"({format_joins(plan.left)} {kind} {format_joins(plan.right)})"
        case lp.Aggregate():
            return f"aggregate[{format_joins(plan.child)}]"
    return format_joins(plan.child)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "FROM items, customers, sales SELECT * WHERE item = sold_item AND customer = buyer AND brand = 1",
            "(customers inner (sales inner items?))",
        ),
        ("FROM items JOIN sales ON item = sold_item SELECT * WHERE item < 9", "(sales? inner items?)"),
        (
            "FROM sales LEFT JOIN items ON item = sold_item SELECT * WHERE brand * 2 > 9",
            "(sales inner items?)",
        ),
        (
            "FROM sales, items SELECT * WHERE (item = sold_item AND brand = 1 AND amount = 1)"
            " OR (item = sold_item AND brand = 2 AND amount = 2)",
            "(sales? inner items?)",
        ),
        (
            "FROM sales, items SELECT * WHERE item = sold_item AND brand IN (SELECT country FROM customers)",
            "(sales inner (items semi customers))",
        ),
        (
            "FROM sales LEFT JOIN customers ON customer = buyer JOIN items ON item = sold_item"
            " SELECT * WHERE brand = 1",
            "((sales inner items?) left customers)",
        ),
        (
            "FROM items SELECT * WHERE brand = 1"
            " AND item < (SELECT max(amount) FROM sales WHERE sold_item = item)",
            "(aggregate[(sales semi items?)] inner items?)",
        ),
        (
            "FROM (SELECT item, 1 AS tag FROM items UNION ALL SELECT buyer, 2 FROM sales)"
            " SELECT * WHERE tag = 1",
            "items?",
        ),
    ],
)
def test_joins_and_filters_are_placed(text, expected):
    assert format_joins(optimize_query(text)) == expected


def test_not_in_compares_rows_only_by_equality():
    plan = optimize_query("SELECT * FROM sales WHERE sold_item NOT IN (SELECT item FROM items)")
    [anti_join] = [join for join in find_nodes(plan, lp.Join) if join.kind == "anti"]
    assert builders.get_comparison_operator(anti_join.condition) == "="


def test_scalar_subquery_is_computed_once_per_group():
    plan = optimize_query(
        "SELECT * FROM sales s WHERE amount < (SELECT 2 * max(item) FROM items WHERE brand = s.buyer)"
    )
    [join] = find_nodes(plan, lp.Join)
    assert join.kind == "inner"
    assert [part.name for part in walk_expressions(join) if isinstance(part, ex.Call)] == ["and", "=", "<"]


def test_scans_read_only_used_columns():
    plan = optimize_query(
        "SELECT brand FROM (SELECT *, amount + 1 FROM sales JOIN items ON item = sold_item)"
    )
    assert [scan.column_indexes for scan in find_nodes(plan, lp.Scan)] == [(0,), (0, 1)]


@pytest.mark.parametrize(("function", "sort_count"), [("max", 0), ("collect_list", 1)])
def test_sort_stays_only_if_its_order_is_observed(function, sort_count):
    plan = optimize_query(f"SELECT {function}(item) FROM (SELECT * FROM items ORDER BY brand)")
    assert len(find_nodes(plan, lp.Sort)) == sort_count


def test_python_call_is_not_duplicated():
    scan = analyze_query("SELECT item FROM items")
    call = ex.PythonCall(LONG, True, ex.PythonFunction("f", 100, b"", LONG), scan.output)
    result = ex.create_alias(call, "result")
    condition = builders.build_is_not_null(result.attribute)
    filtered = lp.Filter(lp.Project(scan, (result,)), condition)
    plan = optimize_plan(lp.Project(filtered, (result.attribute, ex.create_alias(condition, "flag"))))
    assert sum(part == call for node in walk_plans(plan) for part in walk_expressions(node)) == 1


def test_chain_longer_than_the_recursion_limit_is_collapsed():
    plan = analyze_query("SELECT item FROM items")
    for _ in range(3000):
        plan = lp.Project(plan, (ex.create_alias(builders.build_call("-", "-{0}", plan.output, LONG), "x"),))
    assert estimate_statistics(plan).row_count == 10**5
    assert len(find_nodes(optimize_plan(plan), lp.Project)) < 100


def test_predicate_does_not_grow_with_a_chain_of_updates():
    plan = analyze_query("SELECT item FROM items")
    for _ in range(100):
        item = ex.create_alias(builders.build_call("-", "-{0}", plan.output, LONG), "x")
        plan = lp.Filter(lp.Project(plan, (item,)), builders.build_is_not_null(item.attribute))
    assert sum(1 for node in walk_plans(optimize_plan(plan)) for _ in walk_expressions(node)) < 100 * 60


def test_self_unions_stay_shared():
    plan = analyze_query("SELECT item + 1 FROM items WHERE brand = 1")
    for _ in range(13):
        plan = lp.Union((plan, plan), (ex.create_attribute("x", LONG),))
    optimized = optimize_plan(lp.Filter(plan, builders.build_is_not_null(plan.output[0])))
    [union] = find_nodes(optimized, lp.Union)
    assert len(union.children) == 2**13
    assert len(set(union.children)) == 1


@pytest.mark.parametrize(
    ("join", "expected"),
    [
        ("customers LEFT JOIN sales ON customer = buyer", "aggregate[(customers left aggregate[sales])]"),
        ("customers JOIN sales ON customer = buyer AND country = 1", "aggregate[(sales inner customers?)]"),
    ],
)
def test_aggregate_moves_below_a_join_that_keeps_most_rows(join, expected):
    assert format_joins(optimize_query(f"SELECT country, sum(amount) FROM {join} GROUP BY 1")) == expected


@pytest.mark.parametrize(
    ("value", "condition", "expected"),
    [
        ("amount", "true", ["sales"]),
        ("amount", "a.buyer = 1", ["sales"]),
        ("amount", "a.buyer = 1 AND b.buyer = 2", ["sales?"]),
        ("amount", "a.buyer = 1 AND b.sold_item = 2", ["sales?", "sales?"]),
        ("amount + 1", "a.buyer = 1 AND b.buyer = 1", ["sales?"]),
        ("amount + 1", "a.buyer = 1 AND b.buyer = 2", ["sales?", "sales?"]),
    ],
)
def test_repeated_aggregate_is_computed_once_unless_its_filters_prevent_that(value, condition, expected):
    plan = optimize_query(
        f"WITH totals AS (SELECT buyer, sold_item, max({value}) AS total FROM sales GROUP BY 1, 2)"
        f" SELECT * FROM totals a, totals b WHERE {condition}"
    )
    assert [format_joins(scan) for scan in find_nodes(plan, lp.Scan)] == expected


@pytest.mark.parametrize(
    ("first", "second", "scan_count"), [("0.0D", "0.0D", 1), ("0.0D", "-0.0D", 2), ("rand(1)", "rand(1)", 2)]
)
def test_subqueries_are_shared_only_if_they_have_the_same_values(first, second, scan_count):
    subqueries = (
        f"(SELECT max(x) FROM (SELECT amount * {factor} AS x FROM sales))" for factor in (first, second)
    )
    assert len(find_nodes(optimize_query(f"SELECT {', '.join(subqueries)}"), lp.Scan)) == scan_count


@pytest.mark.parametrize(("condition", "scan_count"), [("buyer = 2", 1), ("sold_item = 2", 2)])
def test_global_aggregates_share_a_scan_if_they_filter_the_same_columns(condition, scan_count):
    plan = optimize_query(
        "SELECT (SELECT max(amount) FROM sales WHERE buyer = 1),"
        f" (SELECT count(*) FROM sales WHERE {condition})"
    )
    assert [format_joins(scan) for scan in find_nodes(plan, lp.Scan)] == ["sales?"] * scan_count
