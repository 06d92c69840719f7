"""Resolves `WITH`. Every reference to a common table expression shares its plan."""

import pyarrow as pa
from pyspark.sql.types import StructField, StructType

from sparkish.errors import UnsupportedError
from sparkish.sql.analyzer.context import Context
from sparkish.sql.analyzer.relations.set_operations import cast_columns
from sparkish.sql.analyzer.scope import AnalyzedRelation, build_relation
from sparkish.sql.errors import AnalysisError, EvaluationError
from sparkish.sql.execution.local_sources import TableSource
from sparkish.sql.logical.source import build_scan
from sparkish.sql.logical.traversal import walk_plans
from sparkish.sql.syntax import relations as sr

# The defaults of `spark.sql.cteRecursionLevelLimit` and `spark.sql.cteRecursionRowLimit`.
_MAX_RECURSION_LEVEL = 100
_MAX_RECURSION_ROW_COUNT = 1_000_000


def resolve_with(node: sr.With, context: Context) -> AnalyzedRelation:
    return define_tables(node, context).resolve(node.child)


def define_tables(node: sr.With, context: Context) -> Context:
    """Return the context of the child of `node`."""
    for name, relation in node.tables:
        table = (
            _resolve_recursive(name, relation, context) if node.is_recursive else context.resolve(relation)
        )
        context = _define_table(name, table, context)
    return context


def _define_table(name: str, table: AnalyzedRelation, context: Context) -> Context:
    return context.derive(common_tables={**context.common_tables, context.normalize_name(name): table})


def _resolve_recursive(name: str, relation: sr.Relation, context: Context) -> AnalyzedRelation:
    """Evaluate `anchor UNION ALL step` in the driver, with one job per level of the recursion."""
    union = relation.child if isinstance(relation, sr.ToDF) else relation
    if not isinstance(union, sr.SetOperation) or union.kind != "union":
        return context.resolve(relation)
    anchor = context.resolve(
        sr.ToDF(union.left, relation.names) if isinstance(relation, sr.ToDF) else union.left
    )
    schema = StructType([StructField(column.name, column.attribute.data_type) for column in anchor.columns])
    probe = build_relation(build_scan(TableSource(pa.table({}), schema)))
    if probe.plan not in walk_plans(_resolve_step(name, union.right, probe, context).plan):
        return context.resolve(relation)
    if not union.is_all:
        raise AnalysisError(
            "UNION_NOT_SUPPORTED_IN_RECURSIVE_CTE", f"The recursive table `{name}` must use UNION ALL."
        )
    if context.outer is not None:
        raise UnsupportedError("A recursive common table expression inside a subquery is not supported.")

    levels = [context.collect(anchor.plan)]
    while levels[-1].num_rows:
        if len(levels) > _MAX_RECURSION_LEVEL:
            raise EvaluationError(
                "RECURSION_LEVEL_LIMIT_EXCEEDED",
                f"The table `{name}` has over {_MAX_RECURSION_LEVEL} levels.",
            )
        if sum(level.num_rows for level in levels) > _MAX_RECURSION_ROW_COUNT:
            raise EvaluationError(
                "RECURSION_ROW_LIMIT_EXCEEDED",
                f"The table `{name}` has over {_MAX_RECURSION_ROW_COUNT} rows.",
            )
        previous = build_relation(build_scan(TableSource(levels[-1], schema)))
        step = _resolve_step(name, union.right, previous, context)
        levels.append(context.collect(cast_columns(step.plan, [field.dataType for field in schema], context)))
    return build_relation(build_scan(TableSource(pa.concat_tables(levels), schema)))


def _resolve_step(
    name: str, step: sr.Relation, previous: AnalyzedRelation, context: Context
) -> AnalyzedRelation:
    result = _define_table(name, previous, context).resolve(step)
    if len(result.columns) != len(previous.columns):
        raise AnalysisError(
            "NUM_COLUMNS_MISMATCH", f"The two parts of `{name}` have different numbers of columns."
        )
    return result
