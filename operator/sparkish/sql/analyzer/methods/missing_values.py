"""`fillna`, `dropna` and `replace`. NaN counts as a missing value."""

from collections.abc import Sequence

from pyspark.sql import types

from sparkish.errors import UnsupportedError
from sparkish.sql.analyzer.context import Context
from sparkish.sql.analyzer.methods.building import replace_columns, resolve_name
from sparkish.sql.analyzer.scope import AnalyzedRelation
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical.builders import (
    build_and,
    build_call,
    build_is_not_null,
    build_literal,
    build_not,
    build_or,
    format_placeholders,
)
from sparkish.sql.logical.plan import Filter
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.types.constants import BOOLEAN, DOUBLE, LONG
from sparkish.sql.types.numbers import is_floating

# A single value applies to the columns of its own family.
_TYPE_FAMILIES = (types.NumericType, types.StringType, types.BooleanType)


def fill_missing_values(
    child: AnalyzedRelation, context: Context, value: Sequence[sx.Literal], subset: Sequence[str]
) -> AnalyzedRelation:
    """`value` has one value for all columns of its type family, or one per name in `subset`."""
    if len(value) == 1:
        # Classic PySpark sends a number as a double, which decides whether the result is nullable.
        literal = sx.Literal(float(value[0].value), DOUBLE) if value[0].data_type == LONG else value[0]
        fill_values = dict.fromkeys(_find_indexes(subset, child, context, literal.data_type), literal)
    else:
        fill_values = {
            i: v for name, v in zip(subset, value, strict=True) for i in _find_indexes([name], child, context)
        }
    results = {}
    for index, literal in fill_values.items():
        column: ex.Expression = child.plan.output[index]
        if is_floating(column.data_type):
            column = context.invoke("nanvl", column, build_literal(None, column.data_type))
        results[index] = context.invoke(
            "coalesce", column, context.cast(_convert_literal(literal), column.data_type)
        )
    return replace_columns(child, results)


def drop_incomplete_rows(
    child: AnalyzedRelation, context: Context, thresh: int | None, subset: Sequence[str]
) -> AnalyzedRelation:
    """Keep the rows with at least `thresh` values, or with all values if it is None."""
    values = [resolve_name(name, child, context).expression for name in subset] or list(child.plan.output)
    conditions = [build_is_present(value, context) for value in values]
    if thresh is None:
        condition = build_and(*conditions)
    elif thresh == 1:
        condition = build_or(*conditions)
    else:
        template = f"coalesce(list_sum([{format_placeholders(len(conditions))}]::INTEGER[]), 0) >= {thresh:d}"
        condition = build_call("atleastnnonnulls", template, conditions, BOOLEAN)
    return child.replace_plan(Filter(child.plan, condition))


def build_is_present(value: ex.Expression, context: Context) -> ex.Expression:
    if is_floating(value.data_type):
        return build_and(build_is_not_null(value), build_not(context.invoke("isnan", value)))
    return build_is_not_null(value)


def replace_values(
    child: AnalyzedRelation,
    context: Context,
    replacements: Sequence[tuple[sx.Literal, sx.Literal]],
    subset: Sequence[str],
) -> AnalyzedRelation:
    if not replacements:
        return child
    if any(resolve_name(name, child, context).column is None for name in subset):
        raise UnsupportedError(f"replace() does not support the nested fields in {list(subset)}.")
    results = {}
    for index in _find_indexes(subset, child, context, replacements[0][0].data_type):
        column = child.plan.output[index]
        branches = []
        for old_value, new_value in replacements:
            branches.append(context.invoke("==", column, _convert_literal(old_value)))
            branches.append(context.cast(_convert_literal(new_value), column.data_type))
        results[index] = context.invoke("when", *branches, column)
    return replace_columns(child, results)


def _find_indexes(
    names: Sequence[str], child: AnalyzedRelation, context: Context, value_type: types.DataType | None = None
) -> list[int]:
    """Return the indexes of the columns in `names`, or of all, whose type family is that of `value_type`."""
    columns = [resolve_name(name, child, context).column for name in names]
    families = tuple(family for family in _TYPE_FAMILIES if isinstance(value_type, family))
    return [
        index
        for index, column in enumerate(child.columns)
        if (not names or column in columns)
        and (value_type is None or isinstance(column.attribute.data_type, families))
    ]


def _convert_literal(literal: sx.Literal) -> ex.Literal:
    return build_literal(literal.value, literal.data_type)
