"""The members of a DataFrame that behave differently in classic PySpark than in the Connect client.

A hook imports this module while the client is being imported, so the engine is imported inside the functions.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial, wraps
from operator import itemgetter
from typing import Any

from pyspark.errors import PySparkAttributeError

from sparkish.api.session import SQLContext
from sparkish.sql.client.hooks import build_unsupported_member

# The client memoizes these for ever, which keeps each DataFrame alive and its results stale.
_MEMOIZED_METHODS = ("isEmpty", "isLocal", "semanticHash")


class RowsConversion:
    """Replaces the converter of `collect` and `toLocalIterator` with one that works by column."""

    @staticmethod
    def convert(table: Any, schema: Any, *, binary_as_bytes: bool) -> list[Any]:
        from pyspark.sql.conversion import ArrowTableToRowsConversion
        from pyspark.sql.types import YearMonthIntervalType, _has_type

        from sparkish.sql.udf.python_values import list_rows

        if _has_type(schema, YearMonthIntervalType):
            # This raises PySpark's error for the type.
            return ArrowTableToRowsConversion.convert(table, schema)
        return list_rows(table, schema, binary_as_bytes)


def build_dataframe_members(originals: Mapping[str, Any]) -> dict[str, Any]:
    """Return the replacements for members of the client's `DataFrame`, whose own are `originals`."""

    @wraps(originals["__init__"])
    def analyze_eagerly(frame: Any, plan: Any, session: Any) -> None:
        session = session._sql_session
        originals["__init__"](frame, session.analyze_plan(plan), session)

    @wraps(originals["__getitem__"])
    def get_item(frame: Any, item: Any) -> Any:
        result = originals["__getitem__"](frame, item)
        if isinstance(item, str) and item != "*" and _is_analyzed(frame) and frame.columns.count(item) != 1:
            frame.select(result)
        if isinstance(item, str):
            # The analyzer finds the column through its DataFrame, which nothing else may keep alive.
            result._expr.source_frame = frame
        return result

    @wraps(originals["fillna"])
    def fill_missing_values(frame: Any, value: Any, subset: Any = None) -> Any:
        result = originals["fillna"](frame, value, subset)
        if not isinstance(value, dict) or len(value) > 1:
            return result
        from pyspark.sql.connect.plan import NAFill

        # The client sends one entry as it sends a bare value, which fills only the columns of its own type.
        return type(frame)(NAFill(frame._plan, [*value] * 2, [*value.values()] * 2), frame._session)

    @wraps(originals["to"])
    def convert_to_schema(frame: Any, schema: Any) -> Any:
        result = originals["to"](frame, schema)
        # The client assumes `schema`, but a column that has no nulls stays non-nullable.
        result._cached_schema = None
        return result

    # These are not lambdas, because a call site has the name of the outermost function.

    def foreach(frame: Any, f: Any) -> None:
        _run_rdd_action(frame, frame.rdd.foreach, f)

    def foreachPartition(frame: Any, f: Any) -> None:
        _run_rdd_action(frame, frame.rdd.foreachPartition, f)

    def checkpoint(frame: Any, eager: bool = True) -> Any:
        return _checkpoint_rows(frame, False, eager, None)

    def localCheckpoint(frame: Any, eager: bool = True, storageLevel: Any = None) -> Any:
        return _checkpoint_rows(frame, True, eager, storageLevel)

    return {
        **{name: originals[name].__wrapped__ for name in _MEMOIZED_METHODS},
        "__init__": analyze_eagerly,
        "__getitem__": get_item,
        "__getattr__": _get_column,
        "agg": lambda frame, *exprs: frame.groupBy().agg(*exprs),
        "to": convert_to_schema,
        "fillna": fill_missing_values,
        "checkpoint": checkpoint,
        "localCheckpoint": localCheckpoint,
        "inputFiles": lambda frame: list(originals["inputFiles"].__wrapped__(frame)),
        "pandas_api": build_unsupported_member(
            "pandas-on-Spark (pandas_api)", "Use toPandas or mapInPandas."
        ),
        "plot": property(build_unsupported_member("DataFrame.plot", "Plot the result of toPandas.")),
        "zipWithIndex": build_unsupported_member(
            "DataFrame.zipWithIndex", "Use row_number, or rdd.zipWithIndex."
        ),
        "columns": property(_list_column_names),
        "foreach": foreach,
        "foreachPartition": foreachPartition,
        "rdd": property(_get_rdd),
        "toJSON": lambda frame, use_unicode=True: _convert_to_json(originals["toJSON"](frame), use_unicode),
        "sparkSession": property(lambda frame: frame._session.public_session),
        "sql_ctx": property(lambda frame: SQLContext(frame._sc, frame.sparkSession)),
        "_sc": property(lambda frame: frame._session.sparkContext),
        "toLocalIterator": _compute_incrementally(originals["toLocalIterator"]),
    }


def _is_analyzed(frame: Any) -> bool:
    return frame._plan.stored.analyzed is not None


def _get_analysis(frame: Any) -> Any:
    from sparkish.sql.connect.errors import convert_errors

    with convert_errors():
        return frame._session.service.require_analysis(frame._plan.stored)


def _list_column_names(frame: Any) -> list[str]:
    return [column.name for column in _get_analysis(frame).columns]


def _get_rdd(frame: Any) -> Any:
    """Return the frame's RDD of rows. Its query is planned, and its map stages run, when it is first used."""
    from sparkish.api.rdd.rdd import RDD
    from sparkish.sql.connect.errors import convert_errors
    from sparkish.sql.rdd_conversion import read_rows

    if "_rdd" not in vars(frame):
        analysis, executor = _get_analysis(frame), frame._session.state.create_executor()

        def plan_dataset() -> Any:
            with convert_errors():
                consume = partial(read_rows, analysis.schema, executor.settings)
                return executor.build_rdd(analysis.plan, consume)._get_dataset()

        frame._rdd = RDD._from_unlisted_input(executor.context, "DataFrame", plan_dataset)
    return frame._rdd


def _run_rdd_action(frame: Any, action: Callable[[Any], None], function: Any) -> None:
    from sparkish.sql.planner.tracking import track_query

    with track_query(frame._sc):
        action(function)


def _convert_to_json(json_frame: Any, use_unicode: bool) -> Any:
    texts = json_frame.rdd.map(itemgetter(0))
    return texts if use_unicode else texts.map(str.encode)


def _get_column(frame: Any, name: str) -> Any:
    if "_plan" in vars(frame) and (
        name in frame.columns if _is_analyzed(frame) else not name.startswith("_")
    ):
        return frame[name]
    raise PySparkAttributeError(errorClass="ATTRIBUTE_NOT_SUPPORTED", messageParameters={"attr_name": name})


def _checkpoint_rows(frame: Any, is_local: bool, is_eager: bool, level: Any) -> Any:
    """The client's own methods would bind the result to the active session, instead of that of `frame`."""
    from sparkish.sql.connect.commands import checkpoint_rows
    from sparkish.sql.connect.errors import convert_errors

    session = frame._session
    with convert_errors():
        source = checkpoint_rows(session.state, _get_analysis(frame), is_local, is_eager, level)
    return session.create_frame(source)


def _compute_incrementally(iterate_rows: Callable[..., Iterator[Any]]) -> Callable[..., Iterator[Any]]:
    @wraps(iterate_rows)
    def iterate_partitions(frame: Any, prefetchPartitions: bool = False) -> Iterator[Any]:
        return iterate_rows(type(frame)(frame._plan.copy_for_iteration(), frame._session))

    return iterate_partitions
