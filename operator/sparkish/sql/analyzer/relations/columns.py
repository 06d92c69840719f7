"""Resolves the relations that add, drop or rename columns."""

from msgspec.structs import replace

from sparkish.sql.analyzer.context import Context
from sparkish.sql.analyzer.expressions import references
from sparkish.sql.analyzer.expressions.resolver import ExpressionResolver
from sparkish.sql.analyzer.relations.select_list import SelectList
from sparkish.sql.analyzer.scope import AnalyzedRelation, Column
from sparkish.sql.errors import AnalysisError
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical.plan import BroadcastHint
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.syntax import relations as sr


def resolve_subquery_alias(node: sr.SubqueryAlias, context: Context) -> AnalyzedRelation:
    return qualify_relation(context.resolve(node.child), (node.name,), context)


def qualify_relation(
    relation: AnalyzedRelation, qualifier: tuple[str, ...], context: Context
) -> AnalyzedRelation:
    """Return `relation` under the name `qualifier`, which hides everything but its visible columns."""
    plan = relation.plan
    if context.normalize_name(qualifier[-1]) in context.broadcast_names:
        plan = BroadcastHint(plan)
    return AnalyzedRelation(
        plan, tuple([replace(column, qualifier=qualifier) for column in relation.columns])
    )


def resolve_to_df(node: sr.ToDF, context: Context) -> AnalyzedRelation:
    child = context.resolve(node.child)
    if len(node.names) != len(child.columns):
        raise AnalysisError(
            "ASSIGNMENT_ARITY_MISMATCH",
            f"There are {len(child.columns)} columns, but {len(node.names)} names.",
        )
    return _replace_columns(child, list(map(Column.rename, child.columns, node.names)))


def resolve_rename_columns(node: sr.RenameColumns, context: Context) -> AnalyzedRelation:
    child = result = context.resolve(node.child)
    # A later rename sees the result of an earlier one.
    for old_name, new_name in node.renames:
        columns = list(result.columns)
        for index in result.find_indexes(old_name, context.settings.is_case_sensitive):
            columns[index] = columns[index].rename(new_name)
        result = _replace_columns(child, columns)
    return result


def _replace_columns(child: AnalyzedRelation, columns: list[Column]) -> AnalyzedRelation:
    return replace(child, columns=tuple(columns), projection_input=child)


def resolve_with_columns(node: sr.WithColumns, context: Context) -> AnalyzedRelation:
    child = context.resolve(node.child)
    names = [context.normalize_name(alias.names[0]) for alias in node.columns]
    if len(set(names)) < len(names):
        raise AnalysisError("COLUMN_ALREADY_EXISTS", f"The new columns have duplicate names: {names}.")
    resolver = ExpressionResolver(context, child)
    select_list = SelectList(resolver)
    for alias in node.columns:
        select_list.add_item(alias)
    if resolver.has_aggregate:
        return _aggregate_with_columns(node, child, context)
    plan, new_items = select_list.compute_columns(resolver.build_input_plan())
    columns = list(child.columns)
    items: list[ex.Attribute | ex.Alias] = list(child.plan.output)
    for column, item in zip(select_list.columns, new_items, strict=True):
        indexes = child.find_indexes(column.name, context.settings.is_case_sensitive)
        if not indexes:
            columns.append(column)
            items.append(item)
        for index in indexes:
            columns[index], items[index] = column, item
    return child.project(plan, columns, items)


def _aggregate_with_columns(
    node: sr.WithColumns, child: AnalyzedRelation, context: Context
) -> AnalyzedRelation:
    """An aggregate makes the projection a global aggregation, which is valid if it replaces all columns."""
    kept_names = [
        c.name
        for c in child.columns
        if not any(context.is_same_name(c.name, a.names[0]) for a in node.columns)
    ]
    items = (*(sx.ColumnReference((name,)) for name in kept_names), *node.columns)
    return context.resolve(sr.Project(node.child, items))


def resolve_drop(node: sr.Drop, context: Context) -> AnalyzedRelation:
    child = context.resolve(node.child)
    is_case_sensitive = context.settings.is_case_sensitive
    indexes = {index for name in node.names for index in child.find_indexes(name, is_case_sensitive)}
    for expression in node.columns:
        indexes.update(_find_dropped_indexes(expression, child, context))
    if not indexes:
        return child
    columns = list(child.columns)
    for index in sorted(indexes, reverse=True):
        del columns[index]
    return child.project(child.plan, columns)


def _find_dropped_indexes(node: sx.Expression, child: AnalyzedRelation, context: Context) -> list[int]:
    """Return the indexes of the column that `node` is. Any other expression drops nothing."""
    if isinstance(node, sx.Star | sx.ColumnRegex):
        columns = [result.column for result in ExpressionResolver(context, child).resolve_all([node])]
        return [index for index, column in enumerate(child.columns) if column in columns]
    if not isinstance(node, sx.ColumnReference):
        return []
    source = child if node.plan_id is None else context.data_frames.get(node.plan_id, child)
    match = references.find_column(node.parts, source, context)
    if match is None or match[1] < len(node.parts):
        return []
    target = match[0]
    if node.plan_id is not None:
        # After a self-join, Spark drops the left side's column for either DataFrame.
        candidates = child.columns + child.hidden_columns
        target = next((column for column in candidates if column.identity == target.identity), target)
    key = target.identity, target.self_join_sides
    return [i for i, column in enumerate(child.columns) if (column.identity, column.self_join_sides) == key]
