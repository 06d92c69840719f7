"""Resolves a select list with its `GROUP BY`, `HAVING` and `QUALIFY` clauses.

The nodes are, from the input upward: aggregation, `HAVING`, generators, windows, `QUALIFY`, projection.
"""

from collections.abc import Sequence

from sparkish.sql.analyzer.context import Context
from sparkish.sql.analyzer.data_types import require_boolean
from sparkish.sql.analyzer.expressions.resolved import Resolved
from sparkish.sql.analyzer.expressions.resolver import ExpressionResolver
from sparkish.sql.analyzer.grouping import AggregateCollector, Grouping, UngroupedColumnError
from sparkish.sql.analyzer.plan_building import extract_windows
from sparkish.sql.analyzer.relations.grouping_keys import resolve_keys
from sparkish.sql.analyzer.relations.select_list import SelectList
from sparkish.sql.analyzer.scope import AnalyzedRelation
from sparkish.sql.errors import AnalysisError
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.traversal import contains_class
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.syntax import relations as sr
from sparkish.sql.types.constants import BOOLEAN


def resolve_query_block(node: sr.Relation, context: Context) -> AnalyzedRelation:
    qualify = having = None
    if isinstance(node, sr.Qualify):
        qualify, node = node.condition, node.child
    if isinstance(node, sr.Having):
        having, node = node.condition, node.child
    assert isinstance(node, sr.Project | sr.Aggregate)
    return _QueryBlock(node, context).build_relation(having, qualify)


class _QueryBlock:
    def __init__(self, node: sr.Project | sr.Aggregate, context: Context) -> None:
        self._input = context.resolve(node.child)
        self._resolver = resolver = ExpressionResolver(context, self._input)
        keys: Sequence[tuple[sx.Expression, Resolved]] = ()
        if isinstance(node, sr.Aggregate):
            keys = resolve_keys(node, resolver)
            resolver.grouping = Grouping(self._input, [key.expression for _, key in keys], node.grouping_sets)
        self._select_list = SelectList(resolver, keys)
        for item in node.items:
            # Unlike `select`, `groupBy` and `agg` do not name a cast after its column.
            is_unnamed_cast = (
                isinstance(item, sx.Cast) and isinstance(node, sr.Aggregate) and not context.is_sql_text
            )
            self._select_list.add_item(item, is_named_by_text=is_unnamed_cast)

    def build_relation(self, having: sx.Expression | None, qualify: sx.Expression | None) -> AnalyzedRelation:
        resolver, select_list = self._resolver, self._select_list
        qualify_condition = self._resolve_qualify(qualify) if qualify else None
        grouping = resolver.grouping
        if grouping is None and having is None and not resolver.has_aggregate:
            plan, items = select_list.compute_columns(resolver.build_input_plan())
            return self._input.project(_apply_qualify(plan, qualify_condition), select_list.columns, items)

        grouping = resolver.grouping = grouping or Grouping(self._input)
        collector = AggregateCollector(grouping)
        select_list.rewrite_expressions(collector.rewrite)
        qualify_condition = qualify_condition and collector.rewrite(qualify_condition)
        having_condition = self._resolve_having(having, grouping, collector) if having else None
        plan = grouping.build_plan(resolver.build_input_plan(), collector.aggregates)
        if having_condition is not None:
            plan = lp.Filter(select_list.compute_filter_inputs(plan, having_condition), having_condition)
        plan, items = select_list.compute_columns(plan)
        plan = lp.Project(_apply_qualify(plan, qualify_condition), tuple(items))
        return AnalyzedRelation(plan, tuple(select_list.columns), grouping=grouping)

    def _resolve_having(
        self, node: sx.Expression, grouping: Grouping, collector: AggregateCollector
    ) -> ex.Expression:
        """A name is an input column where that is grouped or aggregated, and otherwise an alias."""
        resolver = self._resolver
        try:
            return collector.rewrite(self._resolve_condition(node, "HAVING"))
        except AnalysisError:
            key_names = {
                c.lowercase_name for c in self._input.columns if c.attribute in grouping.key_attributes
            }
        aliases = [c for c in self._select_list.columns if c.lowercase_name not in key_names]
        try:
            with resolver.override(preferred_aliases=aliases):
                return collector.rewrite(self._resolve_condition(node, "HAVING"))
        except UngroupedColumnError as error:
            raise error.as_unresolved_column() from None

    def _resolve_qualify(self, node: sx.Expression) -> ex.Expression:
        condition = self._resolve_condition(node, "QUALIFY")
        if not self._resolver.has_window:
            raise AnalysisError(
                "QUALIFY_REQUIRES_WINDOW_FUNCTION",
                "QUALIFY requires a window function in it or in the select list.",
            )
        return condition

    def _resolve_condition(self, node: sx.Expression, clause: str) -> ex.Expression:
        result = self._resolver.resolve(node)
        if clause == "HAVING":
            if contains_class(result.expression, ex.WindowCall):
                raise AnalysisError(
                    "WINDOW_FUNCTION_NOT_ALLOWED_IN_CLAUSE", "A window function is not allowed in HAVING."
                )
            return self._resolver.context.cast(result.expression, BOOLEAN)
        return require_boolean(result.expression, result.text, "DATATYPE_MISMATCH.FILTER_NOT_BOOLEAN")


def _apply_qualify(plan: lp.LogicalPlan, condition: ex.Expression | None) -> lp.LogicalPlan:
    if condition is None:
        return plan
    plan, (condition,) = extract_windows(plan, [condition])
    return lp.Filter(plan, condition)
