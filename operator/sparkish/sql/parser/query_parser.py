"""The productions for queries: `WITH`, set operations, `SELECT` blocks, grouping, ordering and hints."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal

from sparkish.errors import UnsupportedError
from sparkish.sql.parser.call_parser import WindowSpecification
from sparkish.sql.parser.relation_parser import RelationParser
from sparkish.sql.parser.token_parser import END
from sparkish.sql.parser.tokenizer import HINT_TOKEN
from sparkish.sql.syntax import expressions as ex
from sparkish.sql.syntax import relations as rel
from sparkish.sql.types.constants import INT

_GroupingSet = tuple[ex.Expression, ...]
_Hint = tuple[str, tuple[ex.Expression, ...]]
_SetOperator = Literal["union", "intersect", "except"]
_SET_OPERATORS: dict[str, _SetOperator] = {"UNION": "union", "EXCEPT": "except", "MINUS": "except"}
# A longer chain of `UNION ALL` becomes a tree, to bound its depth. Shorter ones keep Spark's left-to-right
# widening of column types.
_MAX_UNION_CHAIN_LENGTH = 32

# The keys with which a query can start.
QUERY_KEYS = ("SELECT", "WITH", "VALUES", "FROM", "TABLE", "(")


class QueryParser(RelationParser):
    def parse_query(self) -> rel.Relation:
        if not self.accept("WITH"):
            return self._parse_query_body()
        add_tables = self.parse_common_tables()
        return add_tables(self._parse_query_body())

    def parse_common_tables(self) -> Callable[[rel.Relation], rel.Relation]:
        """Parse the definitions after `WITH`. The result makes them visible to a query."""
        is_recursive = self.peek(1) not in ("AS", "(") and self.accept("RECURSIVE")
        tables = self.parse_list(self._parse_common_table)
        if len({name.lower() for name, _ in tables}) < len(tables):
            self.reject("DUPLICATED_CTE_NAMES", "Two common table expressions have the same name.")
        return lambda query: rel.With(query, tables, is_recursive)

    def parse_hint_list(self) -> list[_Hint]:
        """Parse the text inside a hint comment."""
        hints = []
        while self.peek() != END:
            name = self.parse_identifier()
            has_parameters = self.peek() == "("
            hints.append(
                (name, self.parse_parenthesized_list(self.parse_expression) if has_parameters else ())
            )
            self.accept(",")
        return hints

    def _parse_common_table(self) -> tuple[str, rel.Relation]:
        name = self.parse_identifier()
        has_columns = self.peek() == "(" and not self.is_at_subquery()
        column_names = self.parse_parenthesized_list(self.parse_identifier) if has_columns else ()
        if self.is_at("MAX", "RECURSION"):
            raise UnsupportedError("MAX RECURSION LEVEL is not supported.")
        self.accept("AS")
        query = self.parse_parenthesized(self.parse_query)
        return name, rel.ToDF(query, column_names) if column_names else query

    def _parse_query_body(self) -> rel.Relation:
        enclosing_windows, self.named_windows = self.named_windows, {}
        query = self._parse_result_clauses(self._parse_set_operations_chain())
        if self.peek() == "|>":
            raise UnsupportedError("SQL pipe syntax (|>) is not supported.")
        self.named_windows = enclosing_windows
        return query

    def _parse_set_operations_chain(self) -> rel.Relation:
        # The operands of the `UNION ALL` that is being parsed.
        operands = [self._parse_intersections()]
        while operator := self.accept_any(_SET_OPERATORS):
            kind, is_all = _SET_OPERATORS[operator], self._parse_set_quantifier()
            right = self._parse_intersections()
            if kind == "union" and is_all:
                operands.append(right)
            else:
                operands = [rel.SetOperation(_build_union(operands), right, kind, is_all)]
        return _build_union(operands)

    def _parse_intersections(self) -> rel.Relation:
        query = self._parse_primary_query()
        while self.accept("INTERSECT"):
            is_all = self._parse_set_quantifier()
            query = rel.SetOperation(query, self._parse_primary_query(), "intersect", is_all)
        return query

    def _parse_set_quantifier(self) -> bool:
        return self.accept_any(("ALL", "DISTINCT")) == "ALL"

    def _parse_primary_query(self) -> rel.Relation:
        match self.peek():
            case "SELECT":
                return self._parse_select_block(None)
            case "(":
                return self.parse_parenthesized(self.parse_query)
            case "VALUES":
                return self.parse_values()
            case "TABLE":
                self.consume()
                return rel.TableReference(self.parse_table_name())
            case "FROM":
                source = self.parse_from_clause()
                return self._parse_select_block(source) if self.peek() == "SELECT" else source
        self.raise_syntax_error("a query")

    def _parse_select_block(self, source: rel.Relation | None) -> rel.Relation:
        """Parse a `SELECT` block. `source` is its `FROM` clause if that came first."""
        self.expect("SELECT")
        if self.is_at("TRANSFORM", "(") and self.peek(self.find_closing_offset(1) + 1) in ("USING", "ROW"):
            raise UnsupportedError("SELECT TRANSFORM with a script is not supported.")
        self.named_windows = self._read_ahead_window_clause()
        hints = self._parse_hint_comments()
        is_distinct = self.peek(1) not in (",", "FROM") and self.accept_any(("ALL", "DISTINCT")) == "DISTINCT"
        items = self.parse_list(self.parse_named_expression)
        if source is None:
            source = self.parse_from_clause() if self.peek() == "FROM" else rel.OneRow()
        source = self.parse_lateral_views(source)
        if self.accept("WHERE"):
            source = rel.Filter(source, self.parse_expression())
        query: rel.Relation
        if self.accept("GROUP", "BY"):
            query = self._parse_grouping(source, items)
        else:
            # `HAVING` without `GROUP BY` makes a global aggregation.
            query = (
                rel.Aggregate(source, (), items) if self.peek() == "HAVING" else rel.Project(source, items)
            )
        if self.accept("HAVING"):
            query = rel.Having(query, self.parse_expression())
        self._skip_window_clause()
        if self.accept("QUALIFY"):
            query = rel.Qualify(query, self.parse_expression())
        if is_distinct:
            query = rel.Deduplicate(query)
        for name, parameters in reversed(hints):
            query = rel.Hint(query, name, parameters)
        return query

    def _read_ahead_window_clause(self) -> Mapping[str, WindowSpecification]:
        """Return the definitions of this block's `WINDOW` clause, which follows their uses."""
        start_index, offset = self._index, 0
        while (key := self.peek(offset)) not in (END, ")", "SELECT"):
            if self.is_at_window_clause(offset):
                self._index += offset
                windows = self.parse_window_clause()
                self._index = start_index
                return windows
            offset = (self.find_closing_offset(offset) if key == "(" else offset) + 1
        return {}

    def _skip_window_clause(self) -> None:
        if self.is_at_window_clause():
            self.parse_window_clause()

    def _parse_hint_comments(self) -> list[_Hint]:
        hints = []
        while self.accept(HINT_TOKEN):
            hints += QueryParser(self.get_previous_text()).parse_hint_list()
        return hints

    def _parse_grouping(self, source: rel.Relation, items: tuple[ex.Expression, ...]) -> rel.Aggregate:
        if self.peek() == "ALL" and self.peek(1) not in (",", "(", "."):
            self.consume()
            return rel.Aggregate(source, None, items)
        elements = self.parse_list(self._parse_group_by_element)
        keys = tuple(element for element in elements if isinstance(element, ex.Expression))
        if len(keys) < len(elements):
            # Several elements give the cross product of their sets.
            factors = [
                [(element,)] if isinstance(element, ex.Expression) else element for element in elements
            ]
            sets = [_concatenate_sets(choice) for choice in itertools.product(*factors)]
            return _build_grouping_sets(source, items, sets, ())
        if self.peek() == "WITH":
            self.consume()
            sets = _expand_grouping(self.expect_any("ROLLUP", "CUBE"), [(key,) for key in keys])
            return _build_grouping_sets(source, items, sets, ())
        if self.accept("GROUPING", "SETS"):
            return _build_grouping_sets(source, items, self._parse_grouping_sets_list(), keys)
        return rel.Aggregate(source, keys, items)

    def _parse_group_by_element(self) -> ex.Expression | list[_GroupingSet]:
        return self._parse_optional_grouping_analytics() or self._parse_ordinal_or_expression()

    def _parse_optional_grouping_analytics(self) -> list[_GroupingSet] | None:
        if self.accept("GROUPING", "SETS"):
            return self._parse_grouping_sets_list()
        if self.peek(1) == "(" and (keyword := self.accept_any(("ROLLUP", "CUBE"))):
            return _expand_grouping(keyword, self.parse_parenthesized_list(self._parse_grouping_set_columns))
        return None

    def _parse_grouping_sets_list(self) -> list[_GroupingSet]:
        elements = self.parse_parenthesized_list(
            lambda: self._parse_optional_grouping_analytics() or [self._parse_grouping_set_columns()]
        )
        return list(itertools.chain.from_iterable(elements))

    def _parse_grouping_set_columns(self) -> _GroupingSet:
        if self.peek() == "(" and self.peek(self.find_closing_offset() + 1) in (",", ")"):
            return self.parse_parenthesized_list(self._parse_ordinal_or_expression, may_be_empty=True)
        return (self._parse_ordinal_or_expression(),)

    def _parse_ordinal_or_expression(self) -> ex.Expression:
        expression = self.parse_expression()
        if isinstance(expression, ex.Literal) and expression.data_type == INT:
            return ex.ColumnOrdinal(expression.value)
        return expression

    def _parse_result_clauses(self, query: rel.Relation) -> rel.Relation:
        query = self._parse_ordering(query)
        if self.peek() in ("ORDER", "SORT", "CLUSTER", "DISTRIBUTE") and self.peek(1) == "BY":
            self.reject(
                "UNSUPPORTED_FEATURE.COMBINATION_QUERY_RESULT_CLAUSES",
                f"{self.peek()} BY cannot follow the clause before it.",
            )
        self._skip_window_clause()
        count = self.parse_expression() if self.accept("LIMIT") and not self.accept("ALL") else None
        offset = self.parse_expression() if self.accept("OFFSET") else None
        return rel.Limit(query, count, offset) if count or offset else query

    def _parse_ordering(self, query: rel.Relation) -> rel.Relation:
        if self.accept("ORDER", "BY"):
            return rel.Sort(query, self._parse_sort_orders())
        if self.accept("CLUSTER", "BY"):
            keys = self.parse_list(self.parse_expression)
            return rel.Sort(
                rel.Repartition(query, None, keys), tuple(map(ex.SortOrder, keys)), is_global=False
            )
        if self.accept("DISTRIBUTE", "BY"):
            query = rel.Repartition(query, None, self.parse_list(self.parse_expression))
        if self.accept("SORT", "BY"):
            return rel.Sort(query, self._parse_sort_orders(), is_global=False)
        return query

    def _parse_sort_orders(self) -> tuple[ex.SortOrder, ...]:
        return self.parse_list(lambda: self.parse_sort_order(self._parse_ordinal_or_expression))


def _build_union(operands: Sequence[rel.Relation]) -> rel.Relation:
    if len(operands) > _MAX_UNION_CHAIN_LENGTH:
        middle = len(operands) // 2
        operands = [_build_union(operands[:middle]), _build_union(operands[middle:])]
    union = operands[0]
    for operand in operands[1:]:
        union = rel.SetOperation(union, operand, "union", is_all=True)
    return union


def _concatenate_sets(sets: Iterable[_GroupingSet]) -> _GroupingSet:
    return tuple(itertools.chain.from_iterable(sets))


def _expand_grouping(keyword: str, elements: Sequence[_GroupingSet]) -> list[_GroupingSet]:
    """Return the grouping sets of `ROLLUP` or `CUBE`."""
    if keyword == "ROLLUP":
        return [_concatenate_sets(elements[:length]) for length in range(len(elements), -1, -1)]
    return [
        _concatenate_sets(choice) for choice in itertools.product(*[(element, ()) for element in elements])
    ]


def _build_grouping_sets(
    source: rel.Relation,
    items: tuple[ex.Expression, ...],
    sets: list[_GroupingSet],
    listed_keys: _GroupingSet,
) -> rel.Aggregate:
    keys: list[ex.Expression] = []
    for key in listed_keys + _concatenate_sets(sets):
        if key not in keys:
            keys.append(key)
    indexes = tuple(tuple(sorted({keys.index(key) for key in grouping_set})) for grouping_set in sets)
    return rel.Aggregate(source, tuple(keys), items, indexes)
