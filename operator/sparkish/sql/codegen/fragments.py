"""A logical plan without exchanges as a `Fragment`: one DuckDB query per run of native operators.

Each node becomes a `SELECT` whose columns are named by position, so attribute ids never reach the text.
"""

from collections.abc import Callable, Iterable, Sequence

import pyarrow as pa

from sparkish.sql.codegen.expressions import INPUT_ORDER, ROW_INDEX_COLUMN, ExpressionGenerator
from sparkish.sql.codegen.literals import format_literal
from sparkish.sql.execution.stage import FallbackFunction, Fragment, Input, PythonInput
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.builders import build_call, normalize_zero
from sparkish.sql.logical.expressions import Alias, Attribute
from sparkish.sql.types.constants import NULL
from sparkish.sql.types.engine import build_engine_schema

_PLACEHOLDER_COLUMN = "CAST(NULL AS INTEGER)"


def build_schema(attributes: Sequence[Attribute]) -> pa.Schema:
    """Return the schema of an `Input` with `attributes`, which has a placeholder if there are none."""
    return build_engine_schema([attribute.data_type for attribute in attributes] or [NULL])


def build_fragment(
    plan: lp.LogicalPlan, bind_scan: Callable[[lp.Scan], Input], keeps_join_order: bool = False
) -> Fragment:
    """Return the fragment that computes `plan` from the inputs that `bind_scan` returns for its scans."""
    generator = _QueryGenerator(bind_scan, keeps_join_order)
    sql = generator.generate(plan)
    if generator.shared_tables:
        tables = (f"{name} AS MATERIALIZED ({query})" for name, query in generator.shared_tables.values())
        sql = f"WITH {', '.join(tables)} SELECT * FROM ({sql})"
    return Fragment(sql, generator.inputs, generator.functions, build_schema(plan.output), keeps_join_order)


class _QueryGenerator:
    """Generates one query, and collects its `inputs` and `functions`."""

    def __init__(self, bind_scan: Callable[[lp.Scan], Input], keeps_join_order: bool) -> None:
        self._bind_scan = bind_scan
        self._keeps_join_order = keeps_join_order
        self.inputs: dict[str, Input] = {}
        self.functions: dict[str, FallbackFunction] = {}
        # The name and the query of each `Shared` node's child. A query reads only earlier tables.
        self.shared_tables: dict[lp.LogicalPlan, tuple[str, str]] = {}

    def generate(self, plan: lp.LogicalPlan) -> str:
        # A chain of unary nodes can be longer than the recursion limit.
        chain = []
        while isinstance(plan, lp.UnaryPlan) and not isinstance(plan, lp.MapBatches | lp.Shared):
            chain.append(plan)
            plan = plan.child
        sql = self._generate_base(plan)
        for node in reversed(chain):
            sql = self._generate_unary(node, sql)
        return sql

    def _generate_base(self, plan: lp.LogicalPlan) -> str:
        match plan:
            case lp.Scan():
                return self._add_input(self._bind_scan(plan))
            case lp.MapBatches():
                child = build_fragment(plan.child, self._bind_scan, self._keeps_join_order)
                return self._add_input(PythonInput(child, plan.function, build_schema(plan.output)))
            case lp.Shared(child):
                if child not in self.shared_tables:
                    sql = self.generate(child)
                    self.shared_tables[child] = f"shared{len(self.shared_tables)}", sql
                return f"SELECT * FROM {self.shared_tables[child][0]}"
            case lp.OneRow():
                return _format_select([])
            case lp.Union():
                return _format_union([self.generate(child) for child in plan.children])
            case lp.Join():
                return self._generate_join(plan)
        raise TypeError(f"{type(plan).__name__} must be replaced before code generation.")

    def _add_input(self, input_: Input) -> str:
        name = f"input{len(self.inputs)}"
        self.inputs[name] = input_
        return f"SELECT * FROM {name}"

    def _generate_unary(self, plan: lp.UnaryPlan, child_sql: str) -> str:
        expressions = ExpressionGenerator(_name_columns(plan.child.output), self.functions)
        source = f"FROM ({child_sql})"
        match plan:
            case lp.Project():
                return _generate_project(plan, expressions, source)
            case lp.Filter():
                condition = expressions.generate_predicate(plan.condition)
                return f"{_select_all(expressions, source)} WHERE {condition}"
            case lp.Aggregate():
                return _generate_aggregate(plan, expressions, source)
            case lp.Deduplicate() if not plan.keys:
                return f"SELECT * {source} LIMIT 1"
            case lp.Deduplicate():
                keys = set(plan.keys)
                columns = (normalize_zero(column) if column in keys else column for column in plan.output)
                items = _format_items([expressions.generate(column) for column in columns])
                return f"SELECT DISTINCT ON ({expressions.generate_list(plan.keys)}) {items} {source}"
            case lp.Window():
                calls = [expressions.generate(item.expression) for item in plan.items]
                source = _add_row_index(source) if expressions.uses_row_index else source
                return f"{_format_select(_list_columns(plan.child) + calls)} {source}"
            case lp.Generate():
                arrays = [item.expression for item in plan.items]
                if plan.is_outer:
                    template = "CASE WHEN len({0}) > 0 THEN {0} ELSE [NULL] END"
                    arrays[0] = build_call("pad", template, arrays[:1], arrays[0].data_type)
                calls = [f"unnest({expressions.generate(array)})" for array in arrays]
                return f"{_format_select(_list_columns(plan.child) + calls)} {source}"
            case lp.Sort():
                # DuckDB's sort is not stable, but one within partitions must keep an earlier sort's order.
                order = expressions.generate_order(
                    plan.order if plan.is_global else (*plan.order, INPUT_ORDER)
                )
                return _select_all(expressions, source) + order
            case lp.Limit():
                count = "ALL" if plan.count is None else f"{plan.count:d}"
                return f"SELECT * {source} LIMIT {count}" + f" OFFSET {plan.offset:d}" * bool(plan.offset)
            case lp.BroadcastHint():
                return child_sql
        raise TypeError(f"{type(plan).__name__} must be replaced before code generation.")

    def _generate_join(self, join: lp.Join) -> str:
        left, right = f"({self.generate(join.left)}) AS l", f"({self.generate(join.right)}) AS r"
        column_names = _name_columns(join.left.output, "l.") | _name_columns(join.right.output, "r.")
        condition = ExpressionGenerator(column_names, self.functions).generate_predicate(join.condition)
        columns = _list_columns(join.left, "l.")
        if join.kind == "mark":
            columns.append(f"EXISTS (SELECT 1 FROM {right} WHERE {condition})")
            return f"{_format_select(columns)} FROM {left}"
        if join.builds_left and self._keeps_join_order:
            sides = f"{right} JOIN BY (TYPE right_{join.kind}) {left}"
            return f"{_format_select(columns)} FROM {sides} ON {condition}"
        if join.kind not in ("semi", "anti"):
            columns += _list_columns(join.right, "r.")
        return f"{_format_select(columns)} FROM {left} {join.kind} JOIN {right} ON {condition}"


def _generate_project(plan: lp.Project, expressions: ExpressionGenerator, source: str) -> str:
    inputs = plan.child.output
    # DuckDB expands a star much faster than it parses a list of columns.
    start = len(inputs) if len(plan.items) > len(inputs) and plan.items[: len(inputs)] == inputs else 0
    items = (item.expression if isinstance(item, Alias) else item for item in plan.items[start:])
    columns = [expressions.generate(item) for item in items]
    star = "*"
    if expressions.uses_row_index:
        star, source = f"* EXCLUDE ({ROW_INDEX_COLUMN})", _add_row_index(source)
    select = f"SELECT {star}, {_format_items(columns, start)}" if start else _format_select(columns)
    return f"{select} {source}"


def _generate_aggregate(plan: lp.Aggregate, expressions: ExpressionGenerator, source: str) -> str:
    keys = [f"k{index}" for index in range(len(plan.keys))]
    columns = keys + [expressions.generate(item.expression) for item in plan.aggregates]
    if keys:
        definitions = (
            f"{expressions.generate(normalize_zero(key.expression))} AS {name}"
            for key, name in zip(plan.keys, keys, strict=True)
        )
        source = f"FROM (SELECT *, {', '.join(definitions)} {source})"
    grouping = ", ".join(keys) or "()"
    if plan.grouping_sets is not None:
        sets = (f"({', '.join(keys[index] for index in indexes)})" for indexes in plan.grouping_sets)
        # In Spark, the empty grouping set gives no row for an empty input.
        grouping = f"GROUPING SETS ({', '.join(sets)}) HAVING count(*) > 0"
        grouped_indexes = {index for indexes in plan.grouping_sets for index in indexes}
        bits = []
        for index, key in enumerate(plan.keys):
            # DuckDB rejects a key that is in no grouping set.
            if index not in grouped_indexes:
                columns[index] = format_literal(None, key.attribute.data_type)
            is_omitted = f"grouping_id({keys[index]})" if index in grouped_indexes else "1"
            bits.append(f"{is_omitted} * CAST({1 << len(keys) - 1 - index} AS UBIGINT)")
        columns.append(f"CAST({' + '.join(bits) or 0} AS BIGINT)")
    return f"{_format_select(columns or ['CAST(sign(count(*)) AS INTEGER)'])} {source} GROUP BY {grouping}"


def _name_columns(attributes: Sequence[Attribute], prefix: str = "") -> dict[int, str]:
    return {attribute.id: f"{prefix}c{index}" for index, attribute in enumerate(attributes)}


def _list_columns(plan: lp.LogicalPlan, prefix: str = "") -> list[str]:
    return [f"{prefix}c{index}" for index in range(len(plan.output))]


def _format_select(columns: Iterable[str]) -> str:
    return f"SELECT {_format_items(columns) or _format_items([_PLACEHOLDER_COLUMN])}"


def _format_items(columns: Iterable[str], start: int = 0) -> str:
    return ", ".join([f"{column} AS c{index}" for index, column in enumerate(columns, start)])


def _format_union(queries: Sequence[str]) -> str:
    """Return the concatenation of `queries` as a balanced tree, since DuckDB limits the nesting depth."""
    if len(queries) == 1:
        return queries[0]
    middle = len(queries) // 2
    return f"({_format_union(queries[:middle])}) UNION ALL ({_format_union(queries[middle:])})"


def _select_all(expressions: ExpressionGenerator, source: str) -> str:
    """Return a `SELECT` of the columns of `source`, for further clauses that `expressions` has generated."""
    if expressions.uses_row_index:
        return f"SELECT * EXCLUDE ({ROW_INDEX_COLUMN}) {_add_row_index(source)}"
    return f"SELECT * {source}"


def _add_row_index(source: str) -> str:
    return f"FROM (SELECT *, row_number() OVER () - 1 AS {ROW_INDEX_COLUMN} {source})"
