"""Checks the declared types, default values and generation expressions of new columns."""

from collections.abc import Iterable

from pyspark.sql import types

from sparkish.errors import UnsupportedError
from sparkish.sql.analyzer.scope import AnalyzedRelation
from sparkish.sql.errors import AnalysisError, SqlError
from sparkish.sql.logical.expressions import Subquery, create_alias
from sparkish.sql.logical.plan import OneRow, Project
from sparkish.sql.logical.traversal import contains_class, is_deterministic, walk_plans
from sparkish.sql.parser.entry_points import parse_expression
from sparkish.sql.session_state import SessionState
from sparkish.sql.statements.column_assignment import ColumnAssigner, get_declared_type
from sparkish.sql.syntax import expressions as ex
from sparkish.sql.syntax import relations as rel
from sparkish.sql.syntax.table_definition import DEFAULT_VALUE_KEY, GENERATION_EXPRESSION_KEY
from sparkish.sql.types.nested import contains_type, is_nested

_PROVIDERS_WITHOUT_DEFAULTS = ("delta", "iceberg", "jdbc")


def check_columns(
    session: SessionState, fields: Iterable[types.StructField], schema: types.StructType, provider: str
) -> None:
    """Check `fields`, which are columns of a table with `schema`."""
    for field in fields:
        # Iceberg has only strings, so Spark treats its CHAR columns as strings too.
        declared_type = get_declared_type(field)
        if (
            provider != "iceberg"
            and is_nested(declared_type)
            and contains_type(declared_type, types.CharType)
        ):
            raise UnsupportedError(
                f"The type CHAR inside the column `{field.name}` is not supported. Use VARCHAR or STRING."
            )
        if DEFAULT_VALUE_KEY in field.metadata:
            if provider in _PROVIDERS_WITHOUT_DEFAULTS:
                raise UnsupportedError(
                    f"The DEFAULT of the column `{field.name}` is not supported for {provider}."
                )
            _check_default(session, field)
        if GENERATION_EXPRESSION_KEY in field.metadata:
            if provider != "delta":
                raise AnalysisError(
                    "UNSUPPORTED_FEATURE.TABLE_OPERATION",
                    f"The generated column `{field.name}` needs a Delta table.",
                )
            _check_generation_expression(session, field, schema)


def _check_default(session: SessionState, field: types.StructField) -> None:
    text = field.metadata[DEFAULT_VALUE_KEY]
    try:
        value = analyze_expression(session, text, types.StructType())
    except AnalysisError as error:
        raise AnalysisError(
            "INVALID_DEFAULT_VALUE.NOT_CONSTANT",
            f"The DEFAULT of `{field.name}` is invalid: {error.message}",
        ) from None
    if not is_row_expression(value):
        raise AnalysisError(
            "INVALID_DEFAULT_VALUE.NON_DETERMINISTIC", f"The DEFAULT of `{field.name}` is not a constant."
        )
    try:
        assigned = ColumnAssigner(session, "the new table", None).assign_value(value.plan.output[0], field)
        session.collect(Project(value.plan, (create_alias(assigned, field.name),)))
    except SqlError as error:
        raise AnalysisError(
            "INVALID_DEFAULT_VALUE.DATA_TYPE",
            f"The DEFAULT {text} does not fit `{field.name}`: {error.message}",
        ) from None


def _check_generation_expression(
    session: SessionState, field: types.StructField, schema: types.StructType
) -> None:
    inputs = types.StructType([other for other in schema if GENERATION_EXPRESSION_KEY not in other.metadata])
    try:
        value = analyze_expression(session, field.metadata[GENERATION_EXPRESSION_KEY], inputs)
    except AnalysisError as error:
        raise AnalysisError(
            "DELTA_INVALID_GENERATED_COLUMN_REFERENCES",
            f"The expression of `{field.name}` must use only columns that are not generated: {error.message}",
        ) from None
    if not is_row_expression(value):
        raise AnalysisError(
            "DELTA_NON_DETERMINISTIC_EXPRESSION_IN_GENERATED_COLUMN",
            f"The expression of `{field.name}` must be deterministic, with no aggregate, window or subquery.",
        )
    expected_type, actual_type = field.dataType.simpleString(), value.schema[0].dataType.simpleString()
    if actual_type != expected_type:
        raise AnalysisError(
            "DELTA_GENERATED_COLUMNS_EXPR_TYPE_MISMATCH",
            f"The column `{field.name}` has the type {expected_type}, but its expression has {actual_type}.",
        )


def analyze_expression(session: SessionState, text: str, schema: types.StructType) -> AnalyzedRelation:
    """Return the projection of `text` over one row of nulls with `schema`."""
    nulls = tuple(ex.Alias(ex.Literal(None, field.dataType), (field.name,)) for field in schema)
    row = rel.Project(rel.OneRow(), nulls) if nulls else rel.OneRow()
    return session.analyze(rel.Query(rel.Project(row, (parse_expression(text),))))


def is_row_expression(value: AnalyzedRelation) -> bool:
    """Return whether the result of `analyze_expression` is a deterministic function of one row."""
    return all(
        isinstance(plan, OneRow)
        or (
            isinstance(plan, Project)
            and all(map(is_deterministic, plan.items))
            and not contains_class(plan, Subquery)
        )
        for plan in walk_plans(value.plan)
    )
