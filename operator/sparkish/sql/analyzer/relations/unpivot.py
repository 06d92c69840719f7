"""Resolves `UNPIVOT` and `melt`, which become a `Generate` over arrays of the unpivoted values."""

from collections.abc import Sequence

from pyspark.sql.types import ArrayType

from sparkish.sql.analyzer.context import Context
from sparkish.sql.analyzer.expressions.resolved import Resolved, resolve_column
from sparkish.sql.analyzer.expressions.resolver import ExpressionResolver
from sparkish.sql.analyzer.relations.select_list import SelectList
from sparkish.sql.analyzer.scope import AnalyzedRelation
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.casts.coercion import find_common_type
from sparkish.sql.functions.registry import Generator
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.builders import build_is_not_null, build_literal, build_or
from sparkish.sql.logical.traversal import collect_attribute_ids
from sparkish.sql.syntax import relations as sr
from sparkish.sql.types.constants import NULL, STRING
from sparkish.sql.types.ddl import format_type

# One value per value column, and the label of the row that they become.
_ValueGroup = tuple[list[Resolved], str]


def resolve_unpivot(node: sr.Unpivot, context: Context) -> AnalyzedRelation:
    child = context.resolve(node.child)
    resolver = ExpressionResolver(context, child)
    ids = None if node.ids is None else resolver.resolve_all(node.ids)
    groups = _resolve_groups(node, resolver)
    if node.values is None:
        groups = [([value], value.output_name) for value in _find_other_columns(child, ids or [])]
    if ids is None:
        ids = _find_other_columns(child, [value for values, _ in groups for value in values])
    if not groups:
        raise AnalysisError("UNPIVOT_REQUIRES_VALUE_COLUMNS", "UNPIVOT requires at least one value column.")
    if any(len(values) != len(node.value_names) for values, _ in groups):
        raise AnalysisError(
            "UNPIVOT_VALUE_SIZE_MISMATCH", f"Each group of UNPIVOT must have {len(node.value_names)} columns."
        )
    resolver.reject_aggregates_and_windows("UNPIVOT")

    labels = build_literal(tuple(label for _, label in groups), ArrayType(STRING, False))
    arrays = [
        _build_value_array(values, context) for values in zip(*(values for values, _ in groups), strict=True)
    ]
    select_list = SelectList(resolver)
    for value in ids:
        select_list.add_column(value)
    select_list.add_generator(
        Generator(NULL, True, (labels, *arrays), (node.variable_name, *node.value_names)), ()
    )
    plan, items = select_list.compute_columns(resolver.build_input_plan())
    if not node.includes_nulls:
        value_columns = select_list.columns[-len(arrays) :]
        plan = lp.Filter(plan, build_or(*(build_is_not_null(column.attribute) for column in value_columns)))
    return AnalyzedRelation(lp.Project(plan, tuple(items)), tuple(select_list.columns))


def _resolve_groups(node: sr.Unpivot, resolver: ExpressionResolver) -> list[_ValueGroup]:
    groups: list[_ValueGroup] = []
    for nodes, label in node.values or ():
        values = resolver.resolve_all(nodes)
        # A star stands for several groups of one column.
        for group in [[value] for value in values] if len(nodes) == 1 else [values]:
            groups.append((group, "_".join(value.output_name for value in group) if label is None else label))
    return groups


def _find_other_columns(relation: AnalyzedRelation, values: Sequence[Resolved]) -> list[Resolved]:
    if any(value.column is None for value in values):
        raise AnalysisError(
            "UNPIVOT_REQUIRES_ATTRIBUTES",
            "UNPIVOT requires plain columns unless it lists both ids and values.",
        )
    used_ids = set().union(*(collect_attribute_ids(value.expression) for value in values))
    return [resolve_column(column) for column in relation.columns if column.attribute.id not in used_ids]


def _build_value_array(values: Sequence[Resolved], context: Context) -> ex.Expression:
    data_types = list(dict.fromkeys(value.expression.data_type for value in values))
    data_type = find_common_type(data_types, context.settings, promotes_strings=False)
    if data_type is None:
        raise AnalysisError(
            "UNPIVOT_VALUE_DATA_TYPE_MISMATCH",
            f"The unpivoted columns have no common type: {', '.join(map(format_type, data_types))}.",
        )
    return context.invoke("array", *(context.cast(value.expression, data_type) for value in values))
