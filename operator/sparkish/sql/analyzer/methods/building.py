"""The steps that several DataFrame methods share."""

from collections.abc import Iterable, Mapping

from sparkish.sql.analyzer.context import Context
from sparkish.sql.analyzer.expressions.resolved import Resolved
from sparkish.sql.analyzer.expressions.resolver import ExpressionResolver
from sparkish.sql.analyzer.grouping import AggregateCollector, Grouping
from sparkish.sql.analyzer.scope import AnalyzedRelation, create_column
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.syntax.column_names import split_column_name


def resolve_name(name: str, relation: AnalyzedRelation, context: Context) -> Resolved:
    """Return the column or the nested field that `col(name)` is."""
    visible = AnalyzedRelation(relation.plan, relation.columns) if relation.hidden_columns else relation
    return ExpressionResolver(context, visible).resolve(sx.ColumnReference(split_column_name(name)))


def aggregate_all_rows(
    relation: AnalyzedRelation, items: Iterable[tuple[str, ex.Expression]]
) -> lp.LogicalPlan:
    """Return one row, with a column for each name and aggregate expression in `items`."""
    grouping = Grouping(relation)
    collector = AggregateCollector(grouping)
    aliases = tuple(ex.create_alias(collector.rewrite(expression), name) for name, expression in items)
    return lp.Project(grouping.build_plan(relation.plan, collector.aggregates), aliases)


def replace_columns(relation: AnalyzedRelation, values: Mapping[int, ex.Expression]) -> AnalyzedRelation:
    """Return `relation` with new values for the columns at the indexes that are the keys of `values`."""
    columns = list(relation.columns)
    items: list[ex.Attribute | ex.Alias] = list(relation.plan.output)
    for index, value in values.items():
        items[index] = alias = ex.create_alias(value, columns[index].name)
        columns[index] = create_column(columns[index].name, alias.attribute)
    return relation.project(relation.plan, columns, items)
