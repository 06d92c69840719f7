"""Resolves repartitioning and hints. As in Spark, a hint that does not apply is ignored."""

from collections.abc import Sequence
from typing import Literal

from sparkish.sql.analyzer.context import Context
from sparkish.sql.analyzer.expressions.resolver import ExpressionResolver
from sparkish.sql.analyzer.plan_building import project_operands
from sparkish.sql.analyzer.relations.rows import resolve_operands
from sparkish.sql.analyzer.scope import AnalyzedRelation
from sparkish.sql.errors import AnalysisError, EvaluationError
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.syntax import relations as sr

_BROADCAST_HINTS = ("broadcast", "broadcastjoin", "mapjoin")
_PARTITIONING_HINTS = ("coalesce", "repartition", "repartition_by_range", "rebalance")


def resolve_repartition(node: sr.Repartition, context: Context) -> AnalyzedRelation:
    child = context.resolve(node.child)
    if node.partition_count is not None and node.partition_count <= 0:
        raise EvaluationError(
            "INVALID_PARAMETER_VALUE",
            f"The number of partitions must be positive, but is {node.partition_count}.",
        )
    kind: Literal["hash", "range", "round_robin", "coalesce"] = "round_robin" if node.shuffles else "coalesce"
    if node.keys:
        kind = "range" if any(isinstance(key, sx.SortOrder) for key in node.keys) else "hash"
    order = [key if isinstance(key, sx.SortOrder) else sx.SortOrder(key) for key in node.keys]

    def resolve_keys(resolver: ExpressionResolver) -> list[ex.Expression]:
        return [resolver.resolve_sort_order(item)[0].expression for item in order]

    plan, values = resolve_operands(child, context, resolve_keys, "a partitioning key")
    keys = tuple(
        ex.SortOrder(v, item.is_ascending, item.nulls_first) for v, item in zip(values, order, strict=True)
    )
    return child.replace_plan(project_operands(lp.Repartition(plan, kind, node.partition_count, keys)))


def resolve_hint(node: sr.Hint, context: Context) -> AnalyzedRelation:
    name = node.name.lower()
    if name in _PARTITIONING_HINTS:
        return resolve_repartition(_convert_partitioning_hint(name, node), context)
    if name not in _BROADCAST_HINTS:
        return context.resolve(node.child)
    if node.parameters:
        names = {context.normalize_name(_get_relation_name(parameter)) for parameter in node.parameters}
        return context.derive(broadcast_names=context.broadcast_names | names).resolve(node.child)
    child = context.resolve(node.child)
    return child.replace_plan(lp.BroadcastHint(child.plan))


def _get_relation_name(parameter: sx.Expression) -> str:
    match parameter:
        case sx.ColumnReference(parts):
            return parts[-1]
        case sx.Literal(str(name)):
            return name
    raise AnalysisError(
        "_LEGACY_ERROR_TEMP_1046", "A parameter of a join hint must be the name of a relation."
    )


def _convert_partitioning_hint(name: str, node: sr.Hint) -> sr.Repartition:
    parameters: Sequence[sx.Expression] = node.parameters
    partition_count = None
    if parameters and isinstance(parameters[0], sx.Literal) and isinstance(parameters[0].value, int):
        partition_count, parameters = parameters[0].value, parameters[1:]
    keys = [
        sx.ColumnReference((p.value,)) if isinstance(p, sx.Literal) and isinstance(p.value, str) else p
        for p in parameters
    ]
    if not all(isinstance(key, sx.ColumnReference) for key in keys) or (
        name == "coalesce" and (keys or partition_count is None)
    ):
        raise AnalysisError(
            "_LEGACY_ERROR_TEMP_1047", f"The hint {name.upper()} takes a partition count or column names."
        )
    if name == "repartition_by_range":
        keys = list(map(sx.SortOrder, keys))
    return sr.Repartition(node.child, partition_count, tuple(keys), shuffles=name != "coalesce")
