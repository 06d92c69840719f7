"""Matches the source's columns with the target's: for `*`, and for the schema evolution of `MERGE`."""

from collections.abc import Iterator, Sequence

from pyspark.sql.types import StructField, StructType

from sparkish.sql.analyzer.context import Context
from sparkish.sql.analyzer.expressions.references import find_column
from sparkish.sql.analyzer.scope import AnalyzedRelation, has_qualifier
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.collections.structs import build_field_access
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.statements.rewrites.clauses import AssignmentResolver, FieldPath, FieldValue
from sparkish.sql.statements.rewrites.target import TargetTable
from sparkish.sql.statements.schema_evolution import merge_schemas
from sparkish.sql.syntax.row_commands import MergeClause


def evolve_schema(
    target: TargetTable, source_schema: StructType, clauses: Sequence[MergeClause]
) -> StructType:
    """Return the target's schema with those new columns and fields of the source that `clauses` assign."""
    if all(clause.assignments is not None for clause in clauses):
        paths = [
            _remove_qualifier(assignment.column, target)
            for clause in clauses
            for assignment in clause.assignments or ()
        ]
        source_schema = _select_fields(source_schema, paths, target.context)
    is_case_sensitive = target.context.settings.is_case_sensitive
    return merge_schemas(target.schema, source_schema, target.provider, is_case_sensitive, keeps_types=True)


def expand_star(
    assignments: AssignmentResolver, source: AnalyzedRelation, context: Context, evolves_schema: bool
) -> list[FieldValue]:
    """Assign each column the source's of its name. If `evolves_schema`, the source may lack some."""
    field_values: list[FieldValue] = []
    for index, field in enumerate(assignments.schema):
        if match := find_column([field.name], source, context):
            value = match[0].attribute
            field_values += (
                _expand_fields((index,), field, value, context) if evolves_schema else [((index,), value)]
            )
        elif not (evolves_schema or assignments.is_generated(index)):
            raise AnalysisError(
                "UNRESOLVED_COLUMN.WITH_SUGGESTION",
                f"`*` assigns the target's column `{field.name}`, but the source has only "
                f"{source.schema.names}. List the assignments, or use MERGE WITH SCHEMA EVOLUTION.",
            )
    return field_values


def _expand_fields(
    path: FieldPath, field: StructField, value: Expression, context: Context
) -> Iterator[FieldValue]:
    """Assign a struct field by field if `value` lacks some, so that those keep their values."""
    if not (isinstance(field.dataType, StructType) and isinstance(value.data_type, StructType)):
        yield path, value
        return
    indexes = {context.normalize_name(name): index for index, name in enumerate(value.data_type.names)}
    is_complete = True
    field_values: list[FieldValue] = []
    for index, member in enumerate(field.dataType):
        source_index = indexes.get(context.normalize_name(member.name))
        if source_index is None:
            is_complete = False
        else:
            field_values += _expand_fields(
                (*path, index), member, build_field_access(value, source_index), context
            )
    if is_complete and all(len(member_path) == len(path) + 1 for member_path, _ in field_values):
        yield path, value
    else:
        yield from field_values


def _remove_qualifier(parts: tuple[str, ...], target: TargetTable) -> tuple[str, ...]:
    is_case_sensitive = target.context.settings.is_case_sensitive
    columns, part_count = target.relation.find_columns(parts, is_case_sensitive)
    if columns:
        return parts[part_count - 1 :]
    for length in reversed(range(1, len(parts))):
        if has_qualifier(target.relation.columns[0], parts[:length], is_case_sensitive):
            return parts[length:]
    return parts


def _select_fields(schema: StructType, paths: Sequence[tuple[str, ...]], context: Context) -> StructType:
    fields = []
    for field in schema:
        subpaths = [path[1:] for path in paths if context.is_same_name(path[0], field.name)]
        if () in subpaths:
            fields.append(field)
        elif isinstance(field.dataType, StructType) and (
            members := _select_fields(field.dataType, subpaths, context)
        ):
            fields.append(StructField(field.name, members))
    return StructType(fields)
