"""Resolves the relations that apply a Python function to partitions or groups."""

from collections.abc import Sequence

from sparkish.sql.analyzer.context import Context
from sparkish.sql.analyzer.expressions.resolver import ExpressionResolver
from sparkish.sql.analyzer.scope import AnalyzedRelation, build_relation
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.casts.coercion import cast_to_common_type
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.syntax import relations as sr
from sparkish.sql.udf.relations import GroupedInput, build_map_groups, build_map_partitions, get_output_schema


def resolve_map_partitions(node: sr.MapPartitions, context: Context) -> AnalyzedRelation:
    child = context.resolve(node.child)
    plan = build_map_partitions(child.plan, child.schema, node.function, context.settings)
    return build_relation(plan, get_output_schema(node.function))


def resolve_map_groups(node: sr.MapGroups, context: Context) -> AnalyzedRelation:
    inputs = [_resolve_grouped_input(relation, keys, context) for relation, keys in node.inputs]
    if len(inputs) > 1:
        inputs = _match_keys(inputs[0], inputs[1], context)
    plan = build_map_groups(inputs, node.function, context.settings)
    return build_relation(plan, get_output_schema(node.function))


def _resolve_grouped_input(
    relation: sr.Relation, keys: Sequence[sx.Expression], context: Context
) -> GroupedInput:
    child = context.resolve(relation)
    resolver = ExpressionResolver(context, child)
    resolved_keys = resolver.resolve_all(key.operand if isinstance(key, sx.Alias) else key for key in keys)
    resolver.reject_aggregates_and_windows("a grouping key")
    return GroupedInput(child.plan, child.schema, [key.expression for key in resolved_keys])


def _match_keys(left: GroupedInput, right: GroupedInput, context: Context) -> list[GroupedInput]:
    """Return the inputs of a cogroup, with each pair of keys cast to one type."""
    pairs = [
        cast_to_common_type(pair, context.settings, promotes_strings=False)
        for pair in zip(left.keys, right.keys, strict=False)
    ]
    if len(left.keys) != len(right.keys) or not all(pairs):
        types = [", ".join(key.data_type.simpleString() for key in side.keys) for side in (left, right)]
        raise AnalysisError("COGROUP_KEY_MISMATCH", f"A cogroup has the keys ({types[0]}) and ({types[1]}).")
    return [side._replace(keys=[pair[i] for pair in pairs if pair]) for i, side in enumerate((left, right))]
