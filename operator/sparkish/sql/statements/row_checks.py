"""Enforces `NOT NULL`, `CHECK` constraints and generated columns, in the tasks that write the rows."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pyspark.sql import types
from pyspark.sql.types import DataType, StructType

from sparkish.sql.analyzer.data_types import require_boolean
from sparkish.sql.functions.collections.structs import build_field_access
from sparkish.sql.functions.lowering import build_element_lambda
from sparkish.sql.logical.builders import build_call, build_literal
from sparkish.sql.logical.expressions import Expression, Lambda, create_alias
from sparkish.sql.logical.plan import LogicalPlan, Project
from sparkish.sql.parser.entry_points import parse_expression
from sparkish.sql.session_state import SessionState
from sparkish.sql.statements.column_assignment import ColumnAssigner
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.syntax import relations as rel
from sparkish.sql.tables.table import RowRules
from sparkish.sql.types.constants import BOOLEAN, STRING
from sparkish.sql.types.ddl import quote_name
from sparkish.sql.types.nested import is_nested

_DELTA_CHECK_CONDITION = "DELTA_VIOLATE_CONSTRAINT_WITH_VALUES"


class RowCheck(NamedTuple):
    """A row for which `predicate` is false or null fails the write with `condition` and `message`."""

    predicate: sx.Expression
    condition: str
    message: str


class _Violation(NamedTuple):
    is_violated: Expression
    error_text: Expression


def add_row_checks(
    session: SessionState,
    plan: LogicalPlan,
    schema: StructType,
    rules: RowRules,
    provider: str | None,
    extra_checks: Sequence[RowCheck] = (),
) -> LogicalPlan:
    """Return `plan`, whose output has `schema`, but failing at the first row that breaks a rule."""
    checks = [*_parse_checks(rules, schema, provider), *extra_checks]
    if checks:
        plan = _append_values(session, plan, schema, [check.predicate for check in checks])
    columns = plan.output[: len(schema)]
    violations = list(_build_null_violations(columns, schema, provider))
    for check, result in zip(checks, plan.output[len(schema) :], strict=True):
        require_boolean(result, result.name, "DATATYPE_MISMATCH.FILTER_NOT_BOOLEAN")
        is_violated = build_call("is_not_true", "{0} IS NOT TRUE", [result], BOOLEAN, False)
        violations.append(_Violation(is_violated, _build_error_text(check.condition, check.message)))
    if not violations:
        return plan
    # The checks are part of a written column. A filter could be pushed down to rows that are never written.
    index = next((index for index, field in enumerate(schema) if not is_nested(field.dataType)), 0)
    checked_column = create_alias(_guard_value(columns[index], violations), schema[index].name)
    return Project(plan, (*columns[:index], checked_column, *columns[index + 1 :]))


def compute_generated_columns(
    session: SessionState, plan: LogicalPlan, schema: StructType, expressions: Mapping[str, str]
) -> LogicalPlan:
    """Return `plan`, whose output has `schema`, with each column in `expressions` recomputed."""
    if not expressions:
        return plan
    plan = _append_values(session, plan, schema, [parse_expression(text) for text in expressions.values()])
    values = dict(zip(expressions, plan.output[len(schema) :], strict=True))
    assigner = ColumnAssigner(session, "a generated column", "delta")
    return Project(
        plan,
        tuple(
            create_alias(assigner.assign_value(values[f.name], f), f.name) if f.name in values else attribute
            for f, attribute in zip(schema, plan.output, strict=False)
        ),
    )


def _append_values(
    session: SessionState, plan: LogicalPlan, schema: StructType, values: Sequence[sx.Expression]
) -> LogicalPlan:
    rows = rel.Planned(plan, schema)
    return session.analyze(rel.Project(rows, (sx.Star(), *values))).plan


def _parse_checks(rules: RowRules, schema: StructType, provider: str | None) -> Iterator[RowCheck]:
    condition = _DELTA_CHECK_CONDITION if provider == "delta" else "CHECK_CONSTRAINT_VIOLATION"
    for name, text in rules.checks.items():
        yield RowCheck(
            parse_expression(text), condition, f"A row violates the CHECK constraint {name} ({text})."
        )
    for name, text in rules.generation_expressions.items():
        expected = sx.Cast(parse_expression(text), schema[name].dataType)
        yield RowCheck(
            sx.FunctionCall("<=>", (sx.ColumnReference((name,)), expected)),
            condition,
            f"A value of the generated column {quote_name([name])} differs from its expression ({text}).",
        )


def _build_null_violations(
    columns: Sequence[Expression], schema: StructType, provider: str | None
) -> Iterator[_Violation]:
    condition = "DELTA_NOT_NULL_CONSTRAINT_VIOLATED" if provider == "delta" else "NOT_NULL_ASSERT_VIOLATION"
    for column, field in zip(columns, schema, strict=True):
        for path, is_null in _find_nulls(column, field.dataType, field.nullable, (field.name,)):
            message = f"NOT NULL constraint violated for column: {'.'.join(path)}."
            yield _Violation(is_null, _build_error_text(condition, message))


def _find_nulls(
    value: Expression, data_type: DataType, is_nullable: bool, path: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], Expression]]:
    """Yield each path in `value` that must not be null, and a predicate that is true where it is."""
    if not is_nullable:
        # The optimizer would fold `build_is_null` for a value that is declared non-nullable.
        yield path, build_call("is_null", "({0}) IS NULL", [value], BOOLEAN, False)
    if isinstance(data_type, StructType):
        for index, field in enumerate(data_type):
            member = build_field_access(value, index)
            for member_path, is_null in _find_nulls(
                member, field.dataType, field.nullable, (*path, field.name)
            ):
                yield (
                    member_path,
                    build_call("has_null", "({0}) IS NOT NULL AND {1}", [value, is_null], BOOLEAN),
                )
        return
    collections: list[tuple[str, str, DataType, bool]] = []
    if isinstance(data_type, types.ArrayType):
        collections = [("element", "{0}", data_type.elementType, data_type.containsNull)]
    elif isinstance(data_type, types.MapType):
        collections = [
            ("key", "map_keys({0})", data_type.keyType, True),
            ("value", "map_values({0})", data_type.valueType, data_type.valueContainsNull),
        ]
    for name, elements, element_type, contains_null in collections:
        [element] = build_element_lambda(element_type, True, lambda element: element).parameters
        for element_path, is_null in _find_nulls(element, element_type, contains_null, (*path, name)):
            function = Lambda(BOOLEAN, True, (element,), is_null)
            template = f"list_contains(list_transform({elements}, {{1}}), true)"
            yield element_path, build_call("has_null", template, [value, function], BOOLEAN, True)


def _build_error_text(condition: str, message: str) -> Expression:
    return build_literal(f"[{condition}] {message}", STRING)


def _guard_value(value: Expression, violations: Sequence[_Violation]) -> Expression:
    branches = " ".join(
        f"WHEN {{{2 * index + 1}}} THEN error({{{2 * index + 2}}})" for index in range(len(violations))
    )
    arguments = [value, *(part for violation in violations for part in violation)]
    return build_call("check_row", f"CASE {branches} ELSE {{0}} END", arguments, value.data_type, True)
