"""A DataFrame is analyzed once, when it is created, and its analysis lives as long as it does."""

import functools
import gc
import operator
import weakref
from unittest import mock

import pytest
from pyspark.errors import AnalysisException
from pyspark.sql import functions as F

from sparkish.sql.analyzer import analyzer
from sparkish.sql.connect import relations
from sparkish.sql.syntax.relations import SetOperation, WithColumns


@pytest.fixture
def count_conversions():
    converter = relations.RelationConverter
    with mock.patch.object(converter, "convert", autospec=True, side_effect=converter.convert) as convert:
        yield lambda: convert.call_count


def spy_on_resolver(monkeypatch, node_class):
    resolver = mock.Mock(side_effect=analyzer._RESOLVERS[node_class])
    monkeypatch.setitem(analyzer._RESOLVERS, node_class, resolver)
    return resolver


def test_a_chain_of_1000_calls_does_linear_work(spark, monkeypatch, count_conversions):
    resolver = spy_on_resolver(monkeypatch, WithColumns)
    frame = spark.range(1)
    for _ in range(1000):
        frame = frame.withColumn("id", frame.id + 1)
    assert frame.collect() == [(1000,)]
    assert resolver.call_count == 1000
    # Each call converts its own node and the reference to its input.
    assert count_conversions() == 1 + 2 * 1000


def test_self_unions_are_analyzed_once_each(spark, monkeypatch, count_conversions):
    resolver = spy_on_resolver(monkeypatch, SetOperation)
    frame = spark.range(1)
    for _ in range(13):
        frame = frame.union(frame)
    assert frame.dtypes == [("id", "bigint")]
    assert (resolver.call_count, count_conversions()) == (13, 1 + 3 * 13)


def test_an_expression_of_600_additions_is_evaluated(spark):
    total = functools.reduce(operator.add, [F.col("id")] * 601)
    assert spark.range(1, 2).select(total.alias("total")).collect() == [(601,)]


def test_a_dataframe_keeps_the_settings_of_its_creation(spark):
    session = spark.newSession()
    session.conf.set("spark.sql.ansi.enabled", False)
    frame = session.sql("SELECT 1 / id AS ratio FROM range(1)")
    session.conf.set("spark.sql.ansi.enabled", True)
    assert frame.select("ratio").collect() == [(None,)]


def test_dropping_a_dataframe_releases_its_rows_and_analysis(spark):
    gc.collect()
    store = spark.service.store
    stored_count = len(store)
    frame = spark.createDataFrame([(1,)], "a int")
    source = weakref.ref(frame._plan.stored.relation.child.source)
    assert not frame.filter("a > 0").isEmpty() and spark.sql("SELECT * FROM {t}", t=frame).count() == 1
    del frame
    gc.collect()
    assert source() is None and len(store) == stored_count


def test_an_outer_reference_defers_the_error_until_an_action(spark):
    frame = spark.range(1).filter(F.col("missing").outer() > 0).select("id")
    with pytest.raises(AnalysisException, match="missing"):
        frame.collect()
