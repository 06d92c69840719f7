"""The cost and the caching of analysis, and the self-joins that classic PySpark rejects."""

import gc
import sys
import weakref

import pytest

from sparkish.sql.analyzer.analyzer import Analyzer
from sparkish.sql.errors import AnalysisError
from sparkish.sql.execution.local_sources import RangeSource
from sparkish.sql.logical.traversal import walk_plans
from sparkish.sql.settings import SqlSettings
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.syntax import relations as sr
from sparkish.sql.types.constants import INT


class EmptyCatalog:
    def find_table(self, parts):
        return None

    def find_function(self, name):
        return None


@pytest.fixture
def analyze():
    """Return a function that analyzes a relation with a new `Analyzer` of one session."""
    catalog = EmptyCatalog()
    return lambda relation, **settings: Analyzer(SqlSettings(**settings), catalog, None).analyze(relation)


def build_range():
    return sr.Source(RangeSource(0, 3, 1, None))


def add_column(child, name):
    value = sx.FunctionCall("+", (sx.ColumnReference(("ID",)), sx.Literal(1, INT)))
    return sr.WithColumns(child, (sx.Alias(value, (name,)),))


def count_python_calls(function):
    events = []
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        function()
    finally:
        sys.setprofile(None)
    return events.count("call")


def test_cost_of_new_column_is_independent_of_chain_length(analyze):
    relation, call_counts = build_range(), []
    for index in range(1000):
        relation = add_column(relation, f"c{index}")
        if index in (10, 999):
            call_counts.append(count_python_calls(lambda relation=relation: analyze(relation)))
        analyze(relation)
    assert call_counts[1] <= 1.1 * call_counts[0]


def test_unanalyzed_chain_does_not_recurse(analyze):
    relation = build_range()
    for _ in range(sys.getrecursionlimit() // 4 + 1000):
        relation = sr.Limit(relation, sx.Literal(1, INT))
    assert analyze(relation).schema.names == ["id"]


def test_self_unions_share_their_inputs(analyze):
    relation = build_range()
    for _ in range(30):
        relation = sr.SetOperation(relation, relation, "union", is_all=True)
    assert len(list(walk_plans(analyze(relation).plan))) == 31


def test_relation_keeps_the_settings_of_its_first_analysis(analyze):
    relation = add_column(build_range(), "a")
    result = analyze(relation)
    assert analyze(relation, is_case_sensitive=True) is result
    with pytest.raises(AnalysisError, match="UNRESOLVED_COLUMN"):
        analyze(add_column(relation, "b"), is_case_sensitive=True)


def test_result_is_freed_with_its_relation(analyze):
    source = build_range()
    relation = sr.Tagged(sr.Join(source, source, "inner"), plan_id=1)
    result = weakref.ref(analyze(relation))
    assert result() is not None
    del relation
    gc.collect()
    assert result() is None


def test_unresolved_column_lists_closest_names_first(analyze):
    relation = add_column(add_column(build_range(), "price"), "quantity")
    with pytest.raises(AnalysisError, match=r"`quantty`.*\[`quantity`, "):
        analyze(sr.Project(relation, (sx.ColumnReference(("quantty",)),)))


def test_self_join_condition_refers_to_each_side(spark):
    left = spark.range(3)
    right = left.filter("id > 0")
    joined = left.join(right, left.id + 1 == right.id)
    assert sorted(map(tuple, joined.collect())) == [(0, 1), (1, 2)]
    assert sorted(row.id for row in joined.select(right.id).collect()) == [1, 2]
    with pytest.raises(Exception, match="AMBIGUOUS_COLUMN_REFERENCE"):
        joined.select(left.id)
    with pytest.raises(Exception, match="AMBIGUOUS_COLUMN_REFERENCE"):
        left.join(left, left.id < left.id)
