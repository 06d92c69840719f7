"""Resolves the assignments of `UPDATE` and `INSERT` clauses to new values of whole columns."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace
from pyspark.sql.types import StructField, StructType

from sparkish.sql.analyzer.expressions import references
from sparkish.sql.analyzer.expressions.fields import find_field_index
from sparkish.sql.analyzer.expressions.resolver import ExpressionResolver
from sparkish.sql.analyzer.scope import AnalyzedRelation, create_column
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.collections.structs import build_field_access, build_struct
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical.builders import build_engine_cast, build_literal
from sparkish.sql.logical.plan import OneRow
from sparkish.sql.logical.traversal import substitute_attributes
from sparkish.sql.parser.entry_points import parse_expression
from sparkish.sql.statements.column_assignment import ColumnAssigner
from sparkish.sql.statements.rewrites.target import TargetTable
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.syntax.row_commands import Assignment, MergeAction
from sparkish.sql.types.ddl import format_type, quote_name

# A column's index in the schema, and then the index of a field in each nested struct.
FieldPath = tuple[int, ...]
FieldValue = tuple[FieldPath, ex.Expression]


class Clause(NamedTuple):
    """An action on the rows for which `condition` is true."""

    action: MergeAction
    condition: ex.Expression
    # By column index. An insert has all columns, and a delete has none.
    values: Mapping[int, ex.Expression] = {}


class AssignmentResolver:
    """Builds rows with `schema`, which is the target's own schema or an evolution of it."""

    def __init__(self, target: TargetTable, schema: StructType, fills_missing_fields: bool = False) -> None:
        self.schema = schema
        self._target = target
        self._context = target.context
        self._assigner = ColumnAssigner(
            target.session, target.table.name, target.provider, fills_missing_fields
        )
        columns = (
            create_column(field.name, ex.create_attribute(field.name, field.dataType)) for field in schema
        )
        self._relation = AnalyzedRelation(
            OneRow(), tuple(replace(c, qualifier=target.qualifier) for c in columns)
        )
        self._generation_texts = {
            schema.names.index(name): text
            for name, text in target.table.get_row_rules().generation_expressions.items()
        }
        self.old_values = convert_old_values(target, schema)

    def is_generated(self, column_index: int) -> bool:
        return column_index in self._generation_texts

    def resolve_assignments(
        self, assignments: Sequence[Assignment], resolver: ExpressionResolver
    ) -> list[FieldValue]:
        field_values = []
        for assignment in assignments:
            path, field = self._find_field(assignment.column)
            if not _is_default(assignment.value, resolver):
                value = self._target.resolve_value(assignment.value, resolver, "an assignment")
                field_values.append((path, value))
            elif not self.is_generated(path[0]):
                field_values.append((path, self._assigner.build_default(field)))
        return field_values

    def build_values(
        self, action: MergeAction, field_values: Sequence[FieldValue]
    ) -> dict[int, ex.Expression]:
        """Return the columns that an update or an insert sets, which include the generated ones."""
        values = {}
        for index, field in enumerate(self.schema):
            base = self._assigner.build_default(field) if action == "insert" else self.old_values[index]
            if assigned := _select_subpaths(field_values, index):
                values[index] = self._build_field(field, base, assigned, (field.name,))
            elif action == "insert" and not self.is_generated(index):
                values[index] = self._target.start_time.bind_expression(base)
        row = {
            column.attribute.id: values.get(index, self.old_values[index])
            for index, column in enumerate(self._relation.columns)
        }
        for index, text in self._generation_texts.items():
            if index not in values:
                resolved = ExpressionResolver(self._context, self._relation).resolve(parse_expression(text))
                value = self._assigner.assign_value(resolved.expression, self.schema[index])
                values[index] = substitute_attributes(value, row)
        return values

    def _find_field(self, parts: tuple[str, ...]) -> tuple[FieldPath, StructField]:
        match = references.find_column(parts, self._relation, self._context)
        if match is None:
            references.reject_unresolved_column(parts, self._relation.columns)
        column, part_count = match
        path = [self._relation.columns.index(column)]
        field = self.schema[path[0]]
        for name in parts[part_count:]:
            if not isinstance(field.dataType, StructType):
                raise AnalysisError(
                    "DATATYPE_MISMATCH.INVALID_ROW_LEVEL_OPERATION_ASSIGNMENTS",
                    f"Cannot assign {quote_name(parts)}: `{field.name}` is {format_type(field.dataType)}, "
                    "not a struct.",
                )
            path.append(find_field_index(field.dataType, name, self._context))
            field = field.dataType[path[-1]]
        return tuple(path), field

    def _build_field(
        self, field: StructField, base: ex.Expression, assigned: Sequence[FieldValue], names: tuple[str, ...]
    ) -> ex.Expression:
        """Return `base` with the values in `assigned`, whose paths are relative to `field`."""
        if not assigned:
            return base
        if not all(path for path, _ in assigned):
            if len(assigned) > 1:
                raise AnalysisError(
                    "DATATYPE_MISMATCH.INVALID_ROW_LEVEL_OPERATION_ASSIGNMENTS",
                    f"{quote_name(names)} has conflicting assignments.",
                )
            return self._assigner.assign_value(assigned[0][1], field)
        assert isinstance(field.dataType, StructType)
        # As in Spark, assigning a field of a null struct gives a struct whose other fields are null.
        members = [
            self._build_field(
                member,
                build_field_access(base, index),
                _select_subpaths(assigned, index),
                (*names, member.name),
            )
            for index, member in enumerate(field.dataType)
        ]
        return build_engine_cast(build_struct(field.dataType.names, members), field.dataType)


def convert_old_values(target: TargetTable, schema: StructType) -> list[ex.Expression]:
    """Return the target's columns with `schema`, in which new columns and fields are null."""
    assigner = ColumnAssigner(target.session, target.table.name, target.provider, fills_missing_fields=True)
    attributes = dict(zip(target.schema.names, target.attributes, strict=True))
    values: list[ex.Expression] = []
    for field in schema:
        value = attributes.get(field.name) or build_literal(None, field.dataType)
        values.append(value if value.data_type == field.dataType else assigner.assign_value(value, field))
    return values


def _select_subpaths(field_values: Sequence[FieldValue], index: int) -> list[FieldValue]:
    return [(path[1:], value) for path, value in field_values if path[0] == index]


def _is_default(node: sx.Expression, resolver: ExpressionResolver) -> bool:
    """Return whether `node` is the keyword `DEFAULT`, rather than a column of that name."""
    return (
        isinstance(node, sx.ColumnReference)
        and [part.upper() for part in node.parts] == ["DEFAULT"]
        and references.find_reference(node, resolver) is None
    )
