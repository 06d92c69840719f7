"""Gives a query's rows the columns of a table, whose schema may first evolve to hold them."""

from collections.abc import Sequence
from typing import NamedTuple

from pyspark.sql.types import StructField, StructType

from sparkish.settings import sql as sql_keys
from sparkish.sql.analyzer.scope import AnalyzedRelation
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.records.options import Options
from sparkish.sql.logical.expressions import Expression, create_alias
from sparkish.sql.logical.plan import LogicalPlan, Project
from sparkish.sql.session_state import SessionState
from sparkish.sql.statements.column_assignment import ColumnAssigner, check_column_count
from sparkish.sql.statements.row_checks import compute_generated_columns
from sparkish.sql.statements.schema_evolution import merge_schemas
from sparkish.sql.statements.writes.request import WriteRequest
from sparkish.sql.syntax.table_definition import DEFAULT_VALUE_KEY
from sparkish.sql.tables.table import RowRules, Table, VersionedTable
from sparkish.sql.types.ddl import quote_name


class AlignedRows(NamedTuple):
    """The output of `plan` has the order and the types of `schema`."""

    plan: LogicalPlan
    schema: StructType
    # What remains to be checked: a generated column that has been computed needs no check.
    rules: RowRules


def get_table_schema(table: Table) -> StructType:
    assert table.definition.schema is not None
    return table.definition.schema


def align_rows(
    session: SessionState, table: Table, data: AnalyzedRelation, request: WriteRequest
) -> AlignedRows:
    provider, schema = table.definition.provider, get_table_schema(table)
    rules = table.get_row_rules() if isinstance(table, VersionedTable) else RowRules()
    evolves_schema = _allows_evolution(session, table, request)
    data_schema = data.schema
    if request.matching == "position":
        fields = [field for field in schema if field.name not in request.static_partition]
        data_schema = _name_columns_by_position(table, data_schema, fields, rules, evolves_schema)
    elif provider != "delta" and not evolves_schema and len(data_schema) > len(schema):
        check_column_count(table.name, data_schema.names, schema.names)

    is_delta_frame = provider == "delta" and request.matching == "data_frame"
    if evolves_schema or is_delta_frame:
        schema = _evolve_schema(session, table, data_schema, request, evolves_schema)
    assigner = ColumnAssigner(session, table.name, provider, evolves_schema or is_delta_frame)
    fields = [field for field in schema if field.name not in request.static_partition]
    values: dict[str, Expression] = dict(request.static_partition)
    for field, index in zip(fields, assigner.match_by_name(data_schema, fields), strict=True):
        if index is not None:
            is_by_name = request.matching in ("name", "data_frame")
            values[field.name] = assigner.assign_value(data.plan.output[index], field, is_by_name)
    _check_iceberg_nullability(session, table, values, request)

    generated = rules.generation_expressions
    omitted_generated = {name: text for name, text in generated.items() if name not in values}
    for field in schema:
        if field.name not in values:
            if not (field.nullable or field.name in generated or DEFAULT_VALUE_KEY in field.metadata):
                raise assigner.build_missing_error((field.name,))
            values[field.name] = assigner.build_default(field)
    plan: LogicalPlan = Project(data.plan, tuple(create_alias(values[name], name) for name in schema.names))
    plan = compute_generated_columns(session, plan, schema, omitted_generated)
    given_generated = {name: text for name, text in generated.items() if name not in omitted_generated}
    return AlignedRows(plan, schema, RowRules(rules.checks, given_generated))


def _allows_evolution(session: SessionState, table: Table, request: WriteRequest) -> bool:
    options, conf = Options(request.options), session.conf.values
    if request.evolves_schema:
        if not isinstance(table, VersionedTable):
            raise AnalysisError(
                "UNSUPPORTED_INSERT_WITH_SCHEMA_EVOLUTION",
                f"Schema evolution needs a Delta or Iceberg table, which {table.name} is not.",
            )
        return True
    if table.definition.provider == "delta":
        return options.get_boolean("mergeSchema", sql_keys.DELTA_AUTO_MERGE.read(conf))
    is_requested = options.get_boolean("mergeSchema", sql_keys.ICEBERG_MERGE_SCHEMA.read(conf))
    return _accepts_any_schema(table) and options.get_boolean("merge-schema", is_requested)


def _accepts_any_schema(table: Table) -> bool:
    return _is_enabled(table, "iceberg", "write.spark.accept-any-schema")


def _is_enabled(table: Table, provider: str, key: str) -> bool:
    """Return whether `table` has the format `provider`, and the value `true` for its property `key`."""
    definition = table.definition
    return definition.provider == provider and definition.properties.get(key, "").lower() == "true"


def _name_columns_by_position(
    table: Table,
    data_schema: StructType,
    fields: Sequence[StructField],
    rules: RowRules,
    evolves_schema: bool,
) -> StructType:
    """Return `data_schema` with the names of `fields`. Any further columns keep their own."""
    names = [field.name for field in fields]
    omitted_names = names[len(data_schema) :]
    if omitted_names:
        is_count_valid = all(name in rules.generation_expressions for name in omitted_names)
    else:
        is_count_valid = evolves_schema
    if not is_count_valid:
        check_column_count(table.name, data_schema.names, names)
    renamed_fields = [StructField(name, f.dataType) for name, f in zip(names, data_schema, strict=False)]
    return StructType([*renamed_fields, *data_schema.fields[len(names) :]])


def _evolve_schema(
    session: SessionState, table: Table, data_schema: StructType, request: WriteRequest, is_allowed: bool
) -> StructType:
    provider, schema = table.definition.provider, get_table_schema(table)
    if request.matching in ("position", "column_list"):
        # The names of nested fields mean nothing here, so only whole columns are added.
        data_schema = StructType([field for field in data_schema if field.name not in schema.names])
    keeps_types = provider == "delta" and request.matching != "data_frame"
    has_type_widening = _is_enabled(table, "delta", "delta.enableTypeWidening")
    is_case_sensitive = session.settings.is_case_sensitive
    merged = merge_schemas(schema, data_schema, provider, is_case_sensitive, keeps_types, has_type_widening)
    if merged != schema and not is_allowed:
        raise AnalysisError(
            "DELTA_METADATA_MISMATCH",
            f"A schema mismatch detected when writing to the Delta table {table.name}.\n"
            f"Table schema: {schema.simpleString()}\nData schema: {data_schema.simpleString()}\n"
            "Set the option mergeSchema=true to add columns, or overwriteSchema=true to replace the schema.",
        )
    return merged


def _check_iceberg_nullability(
    session: SessionState, table: Table, values: dict[str, Expression], request: WriteRequest
) -> None:
    """Apply `check-nullability`. Without it, and for other tables, only an actual null is an error."""
    is_enabled = sql_keys.ICEBERG_CHECK_NULLABILITY.read(session.conf.values)
    if not (
        _accepts_any_schema(table) and Options(request.options).get_boolean("check-nullability", is_enabled)
    ):
        return
    for field in get_table_schema(table):
        if not field.nullable and field.name in values and values[field.name].is_nullable:
            raise AnalysisError(
                "INCOMPATIBLE_DATA_FOR_TABLE.NULLABLE_COLUMN",
                f"Cannot write to {table.name}: {quote_name([field.name])} is required, but is nullable in "
                "the data. Set the option check-nullability=false to check each value instead.",
            )
