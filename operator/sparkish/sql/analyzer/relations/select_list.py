"""Resolves the items of a projection, and builds the nodes that compute them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from msgspec.structs import replace
from pyspark.sql.types import ArrayType

from sparkish.sql.analyzer.expressions.resolved import Resolved
from sparkish.sql.analyzer.expressions.resolver import ExpressionResolver
from sparkish.sql.analyzer.expressions.scalars import apply_alias
from sparkish.sql.analyzer.plan_building import append_columns, extract_windows, project_operands
from sparkish.sql.analyzer.scope import Column, create_column
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.registry import Generator
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.traversal import collect_attribute_ids
from sparkish.sql.syntax import expressions as sx


class SelectList:
    """The output columns of a projection, and their definitions.

    Generators, and the aliases that other expressions use, are computed by nodes below the final `Project`.
    """

    def __init__(
        self, resolver: ExpressionResolver, keys: Sequence[tuple[sx.Expression, Resolved]] = ()
    ) -> None:
        """An item that is written as one of the grouping `keys` is that key, even if nondeterministic."""
        self.columns: list[Column] = []
        self._resolver = resolver
        self._keys = keys
        # By attribute id, for the columns that the plan does not yet output, in the order of the select list.
        self._expressions: dict[int, ex.Expression] = {}
        # By the id of each of a generator's columns: all of its attributes, and whether it is outer.
        self._generators: dict[int, tuple[list[ex.Attribute], bool]] = {}

    def add_item(self, node: sx.Expression, is_named_by_text: bool = False) -> None:
        if isinstance(node, sx.Star | sx.ColumnRegex):
            for result in self._resolver.resolve_all([node]):
                self.add_column(result)
            return
        alias = node if isinstance(node, sx.Alias) else None
        operand = alias.operand if alias else node
        while isinstance(operand, sx.Alias):
            operand = operand.operand
        result = self._resolve_operand(operand)
        first_index = len(self.columns)
        if isinstance(result.expression, Generator):
            self.add_generator(result.expression, alias.names if alias else ())
        elif alias is None:
            self.add_column(replace(result, name=None) if is_named_by_text else result)
        else:
            self.add_column(apply_alias(result, alias))
        if alias is not None:
            self._resolver.lateral_aliases += self.columns[first_index:]

    def add_generator(self, generator: Generator, names: Sequence[str]) -> None:
        """Add the columns of `generator`, with `names` or else its default names."""
        if names and len(names) != len(generator.names):
            raise AnalysisError(
                "UDTF_ALIAS_NUMBER_MISMATCH",
                f"The generator returns {len(generator.names)} columns, but has the names {list(names)}.",
            )
        attributes = []
        for name, array in zip(names or generator.names, generator.arrays, strict=True):
            assert isinstance(array.data_type, ArrayType)
            is_nullable = array.data_type.containsNull or generator.is_outer
            attributes.append(ex.create_attribute(name, array.data_type.elementType, is_nullable))
            self.columns.append(create_column(name, attributes[-1]))
            self._expressions[attributes[-1].id] = array
        self._generators |= {attribute.id: (attributes, generator.is_outer) for attribute in attributes}

    def rewrite_expressions(self, rewrite: Callable[[ex.Expression], ex.Expression]) -> None:
        """Apply `rewrite` to the definition of every column, including those that are passed through."""
        for index, column in enumerate(self.columns):
            attribute = column.attribute
            if attribute.id in self._expressions:
                self._expressions[attribute.id] = rewrite(self._expressions[attribute.id])
            elif isinstance(result := rewrite(attribute), ex.Attribute):
                self.columns[index] = replace(column, attribute=result)

    def compute_filter_inputs(self, plan: lp.LogicalPlan, condition: ex.Expression) -> lp.LogicalPlan:
        """Return `plan` with the columns that `condition` reads, which is applied before any window."""
        required_ids, attributes = collect_attribute_ids(condition), []
        for column in reversed(self.columns):
            if column.attribute.id in required_ids and column.attribute.id in self._expressions:
                required_ids |= collect_attribute_ids(self._expressions[column.attribute.id])
                attributes.append(column.attribute)
        for attribute in reversed(attributes):
            plan = self._compute_column(plan, attribute)
        return plan

    def compute_columns(self, plan: lp.LogicalPlan) -> tuple[lp.LogicalPlan, list[ex.Attribute | ex.Alias]]:
        """Return `plan` with everything that the columns depend on, and a projection item for each column."""
        attributes = [column.attribute for column in self.columns]
        for attribute in attributes:
            if attribute.id in self._generators or attribute.id in self._resolver.used_alias_ids:
                plan = self._compute_column(plan, attribute)
        plan, aliases = self._take_definitions(plan, [a for a in attributes if a.id in self._expressions])
        aliases_by_id = {alias.attribute.id: alias for alias in aliases}
        return plan, [aliases_by_id.get(attribute.id, attribute) for attribute in attributes]

    def _compute_column(self, plan: lp.LogicalPlan, attribute: ex.Attribute) -> lp.LogicalPlan:
        if attribute.id not in self._expressions:
            return plan
        if attribute.id not in self._generators:
            return append_columns(*self._take_definitions(plan, [attribute]))
        attributes, is_outer = self._generators[attribute.id]
        plan, aliases = self._take_definitions(plan, attributes)
        return project_operands(lp.Generate(plan, tuple(aliases), is_outer))

    def _resolve_operand(self, node: sx.Expression) -> Resolved:
        grouping = self._resolver.grouping
        for key_node, key in self._keys:
            if grouping and node == key_node:
                return replace(key, expression=grouping.key_attributes[key.expression])
        return self._resolver.resolve(node, allows_generator=True)

    def add_column(self, result: Resolved) -> None:
        name, expression = result.output_name, result.expression
        if result.column is not None and isinstance(expression, ex.Attribute):
            column = result.column
            if column.name != name or column.attribute is not expression or column.join_path:
                column = replace(column, name=name, attribute=expression, join_path=())
            self.columns.append(column)
            return
        attribute = ex.create_attribute(name, expression.data_type, expression.is_nullable)
        self.columns.append(create_column(name, attribute, result.metadata))
        self._expressions[attribute.id] = expression

    def _take_definitions(
        self, plan: lp.LogicalPlan, attributes: Sequence[ex.Attribute]
    ) -> tuple[lp.LogicalPlan, list[ex.Alias]]:
        """Return `plan` with the windows that `attributes` use, and aliases for the caller to compute."""
        expressions = [self._expressions.pop(attribute.id) for attribute in attributes]
        if self._resolver.has_window:
            plan, expressions = extract_windows(plan, expressions)
        return plan, list(map(ex.Alias, expressions, attributes))
