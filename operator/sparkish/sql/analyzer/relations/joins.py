"""Resolves joins."""

from collections.abc import Sequence

from msgspec.structs import replace

from sparkish.errors import UnsupportedError
from sparkish.sql.analyzer.context import Context
from sparkish.sql.analyzer.data_types import require_boolean
from sparkish.sql.analyzer.expressions.resolver import ExpressionResolver
from sparkish.sql.analyzer.plan_building import rewrite_outer_references
from sparkish.sql.analyzer.scope import AnalyzedRelation, Column, create_column
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.casts.char_padding import find_char_length, pad_operands
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.builders import TRUE, build_and
from sparkish.sql.logical.traversal import contains_class
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.syntax import relations as sr
from sparkish.sql.udf.table_functions import has_table_function

_FILTERING_KINDS = ("semi", "anti")


def resolve_join(node: sr.Join, context: Context) -> AnalyzedRelation:
    left = context.resolve(node.left)
    if node.is_lateral:
        left, right = _resolve_lateral_side(node, left, context)
    else:
        right = context.resolve(node.right)
    left, right = separate_sides(node, left, right)
    if node.using or node.is_natural:
        return _resolve_using_join(node, left, right, context)
    both_sides = _build_relation(lp.Join(left.plan, right.plan, "inner", TRUE), left, right)
    resolver = ExpressionResolver(context, both_sides)
    resolver.join = node
    condition = TRUE if node.condition is None else _resolve_condition(node.condition, resolver, left, right)
    inputs = resolver.build_input_plan()
    assert isinstance(inputs, lp.Join)
    result = _build_relation(_build_join(node, left.plan, right.plan, condition), left, right)
    if resolver.missing_columns:
        return replace(
            result,
            plan=lp.Project(_build_join(node, inputs.left, inputs.right, condition), result.plan.output),
        )
    return result


def _resolve_lateral_side(
    node: sr.Join, left: AnalyzedRelation, context: Context
) -> tuple[AnalyzedRelation, AnalyzedRelation]:
    if node.kind not in ("inner", "left"):
        raise AnalysisError("INVALID_LATERAL_JOIN_TYPE", f"A lateral join cannot be a {node.kind} join.")
    # The right side does not see hidden columns, since the left side's plan would have to change.
    outer = ExpressionResolver(context, AnalyzedRelation(left.plan, left.columns))
    right = context.derive(outer=outer).resolve(node.right)
    if node.kind == "left" and node.condition is None and has_table_function(right.plan):
        # Spark drops the unmatched rows of this form only, although it is an outer join.
        raise UnsupportedError(
            "A left lateral join of a Python table function needs a condition, such as ON true."
        )
    return left, right


def _build_join(
    node: sr.Join, left: lp.LogicalPlan, right: lp.LogicalPlan, condition: ex.Expression
) -> lp.LogicalPlan:
    if not node.is_lateral:
        return lp.Join(left, right, node.kind, condition)
    # A table function of the left side's columns needs no join.
    if (
        isinstance(right, lp.Generate)
        and isinstance(right.child, lp.OneRow)
        and node.kind == "inner"
        and condition == TRUE
    ):
        attributes = {attribute.id: attribute for attribute in left.output}
        return replace(
            rewrite_outer_references(right, lambda reference: attributes[reference.id]), child=left
        )
    return lp.Join(left, right, node.kind, condition, is_lateral=True)


def separate_sides(
    node: sr.Join, left: AnalyzedRelation, right: AnalyzedRelation
) -> tuple[AnalyzedRelation, AnalyzedRelation]:
    """Return the sides with distinct attribute ids, and with the columns that are on both sides marked."""
    left_columns = left.columns + left.hidden_columns
    left_ids = {column.attribute.id for column in left_columns}
    if any(column.attribute.id in left_ids for column in right.columns + right.hidden_columns):
        hidden_columns = tuple(c for c in right.hidden_columns if c.attribute.id not in left_ids)
        right = replace(right.renew_attributes(), hidden_columns=hidden_columns)
    identities = {c.identity for c in left_columns} & {
        c.identity for c in right.columns + right.hidden_columns
    }
    if not identities:
        return left, right
    return _mark_side(left, identities, (0, node.left)), _mark_side(right, identities, (1, node.right))


def _mark_side(
    relation: AnalyzedRelation, identities: set[int], side: tuple[int, sr.Relation]
) -> AnalyzedRelation:
    def mark_columns(columns: Sequence[Column]) -> tuple[Column, ...]:
        return tuple(
            replace(c, self_join_sides=(*c.self_join_sides, side)) if c.identity in identities else c
            for c in columns
        )

    return AnalyzedRelation(
        relation.plan, mark_columns(relation.columns), mark_columns(relation.hidden_columns)
    )


def _build_relation(
    plan: lp.LogicalPlan, left: AnalyzedRelation, right: AnalyzedRelation
) -> AnalyzedRelation:
    """Return the columns of `plan`, which joins `left` and `right` and may make either side nullable."""
    if not isinstance(plan, lp.Join):
        return AnalyzedRelation(plan, left.columns + right.columns, left.hidden_columns)
    sides = [left] if plan.kind in _FILTERING_KINDS else [left, right]
    columns: list[Column] = []
    hidden_columns: list[Column] = []
    for index, side in enumerate(sides):
        is_nullable = plan.kind in ("full", ("right", "left")[index])
        columns += map(_make_nullable, side.columns) if is_nullable else side.columns
        for column in map(_make_nullable, side.hidden_columns) if is_nullable else side.hidden_columns:
            hidden_columns.append(replace(column, join_path=(index, *column.join_path)))
    return AnalyzedRelation(plan, tuple(columns), tuple(hidden_columns))


def _make_nullable(column: Column) -> Column:
    attribute = column.attribute
    return (
        column if attribute.is_nullable else replace(column, attribute=replace(attribute, is_nullable=True))
    )


def _resolve_condition(
    node: sx.Expression, resolver: ExpressionResolver, left: AnalyzedRelation, right: AnalyzedRelation
) -> ex.Expression:
    if isinstance(node, sx.FunctionCall) and node.name == "and":
        operands = [_resolve_condition(operand, resolver, left, right) for operand in node.arguments]
        return build_and(*operands)
    if keys := _find_self_join_keys(node, resolver.context, left, right):
        assert isinstance(node, sx.FunctionCall)
        return resolver.context.invoke(node.name, *keys)
    result = resolver.resolve(node)
    resolver.reject_aggregates_and_windows("a join condition")
    if contains_class(result.expression, ex.RowIndex):
        raise AnalysisError(
            "INVALID_NON_DETERMINISTIC_EXPRESSIONS",
            f'The join condition "{result.text}" is nondeterministic.',
        )
    return require_boolean(result.expression, result.text, "JOIN_CONDITION_IS_NOT_BOOLEAN_TYPE")


def _find_self_join_keys(
    node: sx.Expression, context: Context, left: AnalyzedRelation, right: AnalyzedRelation
) -> list[ex.Attribute] | None:
    """Return the left and the right side's column, if `node` equates a column of both sides to itself."""
    match node:
        case sx.FunctionCall(
            "==" | "=" | "<=>",
            (sx.ColumnReference((name,), int(first_id)), sx.ColumnReference((other_name,), int(second_id))),
        ):
            identities = [
                {data_frame.columns[index].identity for index in data_frame.find_indexes(column_name, False)}
                for column_name, plan_id in ((name, first_id), (other_name, second_id))
                if (data_frame := context.data_frames.get(plan_id))
            ]
            if len(identities) == 2 and identities[0] == identities[1]:
                keys = [
                    [c.attribute for c in side.columns if c.identity in identities[0]]
                    for side in (left, right)
                ]
                if all(len(attributes) == 1 for attributes in keys):
                    return [attribute for (attribute,) in keys]
    return None


def _resolve_using_join(
    node: sr.Join, left: AnalyzedRelation, right: AnalyzedRelation, context: Context
) -> AnalyzedRelation:
    """The output has one column per key, followed by the other columns of each side."""
    is_case_sensitive = context.settings.is_case_sensitive
    names: Sequence[str] = node.using
    if node.is_natural:
        names = list(
            dict.fromkeys(c.name for c in left.columns if right.find_indexes(c.name, is_case_sensitive))
        )
    pairs = [
        (_find_key(name, left, "left", context), _find_key(name, right, "right", context)) for name in names
    ]
    keys = [
        pad_operands(
            [left.plan.output[i], right.plan.output[j]],
            [find_char_length(left.columns[i].metadata), find_char_length(right.columns[j].metadata)],
        )
        for i, j in pairs
    ]
    condition = build_and(*(context.invoke("==", *operands) for operands in keys))
    joined = _build_relation(_build_join(node, left.plan, right.plan, condition), left, right)

    if node.kind in _FILTERING_KINDS:
        return _merge_key_columns(joined, node.kind, [[left_index] for left_index, _ in pairs], context)
    return _merge_key_columns(joined, node.kind, [[i, len(left.columns) + j] for i, j in pairs], context)


def _merge_key_columns(
    joined: AnalyzedRelation, kind: str, index_groups: Sequence[Sequence[int]], context: Context
) -> AnalyzedRelation:
    """Return `joined` with one leading column per group of key indexes. The other key columns are hidden."""
    columns: list[Column] = []
    items: list[ex.Attribute | ex.Alias] = []
    hidden_columns: list[Column] = []
    key_indexes = {index for indexes in index_groups for index in indexes}
    for indexes in index_groups:
        keys = [joined.columns[index] for index in indexes]
        if kind == "full":
            alias = ex.create_alias(
                context.invoke("coalesce", *(key.attribute for key in keys)), keys[0].name
            )
            columns.append(create_column(keys[0].name, alias.attribute))
            items.append(alias)
        else:
            columns.append(keys.pop(1 if kind == "right" else 0))
            items.append(columns[-1].attribute)
        hidden_columns += keys
    other_columns = [column for index, column in enumerate(joined.columns) if index not in key_indexes]
    plan = lp.Project(joined.plan, (*items, *(column.attribute for column in other_columns)))
    return AnalyzedRelation(plan, (*columns, *other_columns), (*hidden_columns, *joined.hidden_columns))


def _find_key(name: str, relation: AnalyzedRelation, side_name: str, context: Context) -> int:
    indexes = relation.find_indexes(name, context.settings.is_case_sensitive)
    if not indexes:
        raise AnalysisError(
            "UNRESOLVED_USING_COLUMN_FOR_JOIN",
            f"The {side_name} side of the join has no column `{name}`; it has {relation.schema.names}.",
        )
    return indexes[0]
