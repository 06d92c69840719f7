"""Resolves the expressions of one relation against the columns of its input."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from sparkish.sql.analyzer.data_types import check_orderable
from sparkish.sql.analyzer.expressions import calls, fields, references, scalars, stars, subqueries, windows
from sparkish.sql.analyzer.expressions.resolved import Resolved
from sparkish.sql.analyzer.plan_building import expose_attribute
from sparkish.sql.analyzer.scope import AnalyzedRelation, Column, build_one_row
from sparkish.sql.codegen.expressions import format_direction
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.registry import Generator
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical.plan import LogicalPlan
from sparkish.sql.syntax import expressions as sx

if TYPE_CHECKING:
    from sparkish.sql.analyzer.context import Context
    from sparkish.sql.analyzer.expressions.time_windows import TimeWindow
    from sparkish.sql.analyzer.grouping import Grouping
    from sparkish.sql.syntax.relations import Join

_HANDLERS: dict[type[sx.Expression], Callable[[Any, ExpressionResolver], Resolved]] = {
    sx.Literal: scalars.resolve_literal,
    sx.DatetimeLiteral: scalars.resolve_datetime_literal,
    sx.Parameter: scalars.resolve_parameter,
    sx.Cast: scalars.resolve_cast,
    sx.Alias: scalars.resolve_alias,
    sx.ColumnReference: references.resolve_reference,
    sx.ExtractValue: fields.resolve_extract_value,
    sx.UpdateField: fields.resolve_update_field,
    sx.FunctionCall: calls.resolve_function_call,
    sx.PythonCall: calls.resolve_python_call,
    sx.WindowCall: windows.resolve_window_call,
    sx.Subquery: subqueries.resolve_subquery,
}
# The error condition and the description of each node that is valid only inside certain other nodes.
_MISPLACED_NODES: dict[type[sx.Expression], tuple[str, str]] = {
    sx.Star: ("INVALID_USAGE_OF_STAR_OR_REGEX", "A star"),
    sx.ColumnRegex: ("INVALID_USAGE_OF_STAR_OR_REGEX", "A column regex"),
    sx.Lambda: ("INVALID_LAMBDA_FUNCTION_CALL.NON_HIGHER_ORDER_FUNCTION", "A lambda function"),
    sx.NamedArgument: ("NAMED_PARAMETERS_NOT_SUPPORTED", "A named argument"),
    sx.SortOrder: ("UNSUPPORTED_EXPR_FOR_OPERATOR", "A sort order"),
    sx.ColumnOrdinal: ("UNSUPPORTED_EXPR_FOR_OPERATOR", "A column position"),
}


class ExpressionResolver:
    """The names that expressions can use, and a record of what the resolved expressions need."""

    def __init__(self, context: Context, input_: AnalyzedRelation | None = None) -> None:
        self.context = context
        self.input = input_ or build_one_row()

        # Set by the relation's resolver, to make more names visible. `references.py` has their precedence.
        self.sees_dropped_columns = False
        self.grouping: Grouping | None = None
        self.prefers_grouping_input = False
        self.lateral_aliases: list[Column] = []
        self.preferred_aliases: list[Column] = []
        self.alias_definitions: list[sx.Alias] = []
        self.join: Join | None = None

        # The position in the expression that is being resolved.
        self.lambda_scopes: list[dict[str, ex.LambdaVariable]] = []
        self.is_in_aggregate = False
        self._substitutes_keys = True

        # What the expressions so far contain.
        self.has_aggregate = False
        self.has_window = False
        self.used_alias_ids: set[int] = set()
        self.missing_columns: dict[int, Column] = {}
        self.outer_reference_names: list[str] = []
        self.time_window: TimeWindow | None = None

    def resolve(self, node: sx.Expression, *, allows_generator: bool = False) -> Resolved:
        handler = _HANDLERS.get(type(node))
        if handler is None:
            condition, description = _MISPLACED_NODES[type(node)]
            raise AnalysisError(condition, f"{description} is not allowed in this position.")
        if self.grouping and self.grouping.grouping_id and (key := self._resolve_as_key(node, self.grouping)):
            return key
        result = handler(node, self)
        if isinstance(result.expression, Generator) and not allows_generator:
            subcondition = "OUTSIDE_SELECT" if self.sees_dropped_columns else "NESTED_IN_EXPRESSIONS"
            raise AnalysisError(
                f"UNSUPPORTED_GENERATOR.{subcondition}",
                f'The generator "{result.text}" must be a whole item of a select list.',
            )
        return result

    def resolve_all(self, nodes: Iterable[sx.Expression]) -> list[Resolved]:
        """Resolve `nodes`, of which a star or a regex gives any number of results."""
        results = []
        for node in nodes:
            if isinstance(node, sx.Star | sx.ColumnRegex):
                results += stars.expand_star(node, self)
            else:
                results.append(self.resolve(node))
        return results

    def resolve_sort_order(self, node: sx.SortOrder) -> tuple[ex.SortOrder, str]:
        """Return the sort order and its text."""
        operand = self.resolve(node.operand)
        check_orderable(operand.expression.data_type, operand.text)
        order = ex.SortOrder(operand.expression, node.is_ascending, node.nulls_first)
        return order, f"{operand.text} {format_direction(order)}"

    def build_input_plan(self) -> LogicalPlan:
        """Return the input's plan, with every attribute that the resolved expressions read."""
        plan = self.input.plan
        for column in self.missing_columns.values():
            plan = expose_attribute(plan, column.attribute.id, column.join_path)
        if self.time_window is None:
            return plan
        return self.time_window.extend_plan(plan, list(self.grouping.key_attributes) if self.grouping else [])

    def reject_aggregates_and_windows(
        self, clause: str, condition: str = "UNSUPPORTED_EXPR_FOR_OPERATOR"
    ) -> None:
        if self.has_aggregate or self.has_window:
            kind = "A window" if self.has_window else "An aggregate"
            raise AnalysisError(condition, f"{kind} function is not allowed in {clause}.")

    @contextlib.contextmanager
    def override(self, **values: object) -> Iterator[None]:
        """Set attributes of this resolver for the duration of a block."""
        previous_values = {name: getattr(self, name) for name in values}
        vars(self).update(values)
        try:
            yield
        finally:
            vars(self).update(previous_values)

    def resolve_ungrouped(self, node: sx.Expression) -> Resolved:
        """Resolve `node` as a grouping key is resolved."""
        with self.override(_substitutes_keys=False):
            return self.resolve(node, allows_generator=True)

    def _resolve_as_key(self, node: sx.Expression, grouping: Grouping) -> Resolved | None:
        """Return the key of a grouping set that `node` computes, if any.

        Such a key is null in some rows even if its input is not, which the functions around it must know.
        """
        if self.is_in_aggregate or not self._substitutes_keys or isinstance(node, sx.Literal | sx.Subquery):
            return None
        result = self.resolve_ungrouped(node)
        attribute = grouping.key_attributes.get(result.expression)
        return replace(result, expression=attribute) if attribute else None
