"""`describe` and `summary`: one aggregation, whose results become one row of strings per statistic."""

from collections.abc import Sequence

from pyspark.sql import types

from sparkish.sql.analyzer.context import Context
from sparkish.sql.analyzer.expressions.resolved import Resolved, resolve_column
from sparkish.sql.analyzer.methods.building import aggregate_all_rows, resolve_name
from sparkish.sql.analyzer.scope import AnalyzedRelation, build_relation
from sparkish.sql.errors import EvaluationError
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.builders import build_call, build_literal
from sparkish.sql.types.constants import DOUBLE, STRING

_DESCRIBE_STATISTICS = ("count", "mean", "stddev", "min", "max")
_SUMMARY_STATISTICS = ("count", "mean", "stddev", "min", "25%", "50%", "75%", "max")
_FUNCTIONS_OF_ANY_VALUE = ("count", "approx_count_distinct", "min", "max")
_FUNCTIONS_OF_NUMBERS = ("mean", "stddev")


def describe_columns(child: AnalyzedRelation, context: Context, cols: Sequence[str]) -> AnalyzedRelation:
    columns = [resolve_name(name, child, context) for name in cols] or list(
        map(resolve_column, child.columns)
    )
    return _build_summary(child, columns, _DESCRIBE_STATISTICS, context)


def summarize_columns(
    child: AnalyzedRelation, context: Context, statistics: Sequence[str]
) -> AnalyzedRelation:
    return _build_summary(
        child, list(map(resolve_column, child.columns)), statistics or _SUMMARY_STATISTICS, context
    )


def _build_summary(
    child: AnalyzedRelation, columns: Sequence[Resolved], statistics: Sequence[str], context: Context
) -> AnalyzedRelation:
    arrays: list[tuple[str, ex.Expression]] = [
        ("summary", build_literal(tuple(statistics), types.ArrayType(STRING)))
    ]
    for column in columns:
        if isinstance(column.expression.data_type, types.NumericType | types.StringType):
            values = [_build_statistic(name, column.expression, context) for name in statistics]
            arrays.append(
                (column.output_name, context.invoke("array", *(context.cast(v, STRING) for v in values)))
            )
    if len(arrays) == 1:
        plan: lp.LogicalPlan = lp.Project(lp.OneRow(), (ex.create_alias(arrays[0][1], "summary"),))
    else:
        plan = aggregate_all_rows(child, arrays)
    items = tuple(ex.Alias(array, ex.create_attribute(array.name, STRING)) for array in plan.output)
    return build_relation(lp.Project(lp.Generate(plan, items), tuple(item.attribute for item in items)))


def _build_statistic(name: str, value: ex.Expression, context: Context) -> ex.Expression:
    number = build_cast(value, DOUBLE, context.settings, "try") if value.data_type == STRING else value
    if name.endswith("%"):
        result = context.invoke("percentile_approx", number, build_literal(_parse_percentage(name), DOUBLE))
        return (
            _format_decimal_percentile(result) if isinstance(value.data_type, types.DecimalType) else result
        )
    if name.lower() == "count_distinct":
        return context.invoke("count", value, is_distinct=True)
    if name.lower() in _FUNCTIONS_OF_ANY_VALUE:
        return context.invoke(name.lower(), value)
    if name.lower() in _FUNCTIONS_OF_NUMBERS:
        return context.invoke(name.lower(), number)
    raise EvaluationError("UNRECOGNIZED_STATISTIC", f"summary() has no statistic {name!r}.")


def _format_decimal_percentile(value: ex.Expression) -> ex.Expression:
    """Spark prints the digits of the double that it computed, without an exponent: 1.50 is `1.5`."""
    # DuckDB omits the leading zero of a decimal that has no integer digits.
    template = (
        "CASE WHEN {0} = trunc({0}) THEN CAST(CAST({0} AS HUGEINT) AS VARCHAR)"
        " || CASE WHEN abs({0}) < 10000000 THEN '.0' ELSE '' END"
        " ELSE regexp_replace(rtrim(CAST({0} AS VARCHAR), '0'), '^(-?)[.]', '\\10.') END"
    )
    return build_call("format_decimal_percentile", template, [value], STRING, True)


def _parse_percentage(text: str) -> float:
    try:
        return float(text.removesuffix("%")) / 100
    except ValueError:
        raise EvaluationError("UNRECOGNIZED_STATISTIC", f"{text!r} is not a percentage.") from None
