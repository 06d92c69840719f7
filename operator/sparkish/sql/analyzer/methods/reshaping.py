"""`crosstab`, `transpose` and `tail`, each of which runs a job during analysis."""

from msgspec.structs import replace
from pyspark.sql import types

from sparkish.sql.analyzer.context import Context
from sparkish.sql.analyzer.expressions.resolved import resolve_column
from sparkish.sql.analyzer.expressions.resolver import ExpressionResolver
from sparkish.sql.analyzer.methods.building import aggregate_all_rows, replace_columns, resolve_name
from sparkish.sql.analyzer.relations.leaves import build_local_relation
from sparkish.sql.analyzer.relations.pivot import apply_pivot
from sparkish.sql.analyzer.scope import AnalyzedRelation, build_relation
from sparkish.sql.errors import AnalysisError
from sparkish.sql.execution.values import convert_scalar
from sparkish.sql.functions.casts.coercion import find_common_type
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.builders import TRUE, build_is_not_null, build_literal
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.syntax import relations as sr
from sparkish.sql.types.constants import LONG, STRING
from sparkish.sql.types.ddl import format_type

# The default of `spark.sql.transposeMaxValues`.
_MAX_TRANSPOSED_ROW_COUNT = 500


def build_contingency_table(
    child: AnalyzedRelation, context: Context, col1: str, col2: str
) -> AnalyzedRelation:
    row_label, column_label = (
        context.invoke(
            "coalesce",
            context.cast(resolve_name(name, child, context).expression, STRING),
            build_literal("null", STRING),
        )
        for name in (col1, col2)
    )
    column_label = context.invoke("replace", column_label, build_literal("`", STRING))
    row_name = f"{col1}_{col2}"
    labels = (ex.create_alias(row_label, row_name), ex.create_alias(column_label, f"{row_name}_label"))
    keys = tuple(sx.ColumnReference((label.attribute.name,)) for label in labels)
    count = sx.FunctionCall("count", (sx.Star(),))
    counts = apply_pivot(
        build_relation(lp.Project(child.plan, labels)), keys[:1], sr.Pivot(keys[1], None), (count,), context
    )
    zero = build_literal(0, LONG)
    values = {i: context.invoke("coalesce", count, zero) for i, count in enumerate(counts.plan.output) if i}
    return replace_columns(counts, values)


def transpose_rows(
    child: AnalyzedRelation, context: Context, indexColumn: sx.Expression | None
) -> AnalyzedRelation:
    resolver = ExpressionResolver(context, child)
    index = resolver.resolve(indexColumn) if indexColumn else resolve_column(child.columns[0])
    if not isinstance(index.expression.data_type, types.AtomicType):
        raise AnalysisError(
            "TRANSPOSE_INVALID_INDEX_COLUMN",
            f'The index "{index.text}" is {format_type(index.expression.data_type)}, which is not atomic.',
        )
    columns = [column for column in child.columns if column is not index.column]
    data_type = _find_value_type([column.attribute.data_type for column in columns], context)
    values = [
        context.cast(index.expression, STRING),
        *(context.cast(c.attribute, data_type) for c in columns),
    ]
    plan = lp.Sort(
        lp.Filter(resolver.build_input_plan(), build_is_not_null(index.expression)),
        (ex.SortOrder(index.expression),),
    )
    items = tuple(ex.create_alias(value, "value") for value in values)
    table = context.collect(lp.Project(lp.Limit(plan, _MAX_TRANSPOSED_ROW_COUNT + 1), items))
    if table.num_rows > _MAX_TRANSPOSED_ROW_COUNT:
        raise AnalysisError(
            "TRANSPOSE_EXCEED_ROW_LIMIT", f"transpose() takes at most {_MAX_TRANSPOSED_ROW_COUNT} rows."
        )
    rows = list(zip(*(map(convert_scalar, column) for column in table.columns), strict=True))
    fields = [
        types.StructField("key", STRING, False),
        *(types.StructField(row[0], data_type) for row in rows),
    ]
    return build_local_relation(
        [[c.name for c in columns], *(row[1:] for row in rows)], types.StructType(fields)
    )


def _find_value_type(data_types: list[types.DataType], context: Context) -> types.DataType:
    data_type = (
        find_common_type(data_types, replace(context.settings, is_ansi=True), promotes_strings=False)
        if data_types
        else STRING
    )
    if data_type is None:
        raise AnalysisError(
            "TRANSPOSE_NO_LEAST_COMMON_TYPE",
            f"The transposed columns have no common type: {', '.join(map(format_type, data_types))}.",
        )
    return data_type


def take_last_rows(child: AnalyzedRelation, context: Context, num: int) -> AnalyzedRelation:
    if num < 0:
        raise AnalysisError(
            "INVALID_LIMIT_LIKE_EXPRESSION.IS_NEGATIVE", f"`num` must not be negative, but is {num}."
        )
    count_plan = aggregate_all_rows(child, [("count", context.invoke("count", TRUE))])
    (row_count,) = context.collect(count_plan).column(0).to_pylist()
    return child.replace_plan(lp.Limit(child.plan, num, max(0, row_count - num)))
