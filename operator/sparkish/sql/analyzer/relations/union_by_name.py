"""Reorders the columns and nested fields of the inputs of `unionByName`, so that they match by position."""

from collections.abc import Sequence

from pyspark.sql.types import ArrayType, DataType, StructField, StructType

from sparkish.sql.analyzer.context import Context
from sparkish.sql.analyzer.expressions.fields import rebuild_struct, transform_elements
from sparkish.sql.analyzer.scope import AnalyzedRelation, create_column
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.collections.structs import build_field_access
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.plan import Project


def align_by_name(
    left: AnalyzedRelation, right: AnalyzedRelation, allows_missing_columns: bool, context: Context
) -> tuple[AnalyzedRelation, AnalyzedRelation]:
    """Return both inputs with the left one's columns, followed by those that only the right one has."""
    for side in (left, right):
        names = [context.normalize_name(column.name) for column in side.columns]
        if len(set(names)) < len(names):
            raise AnalysisError(
                "COLUMN_ALREADY_EXISTS", f"An input of unionByName has duplicate names: {names}."
            )
    aligner = _Aligner(allows_missing_columns, context)
    schema = aligner.merge_structs(left.schema, right.schema, is_top_level=True)
    return aligner.align_relation(left, schema), aligner.align_relation(right, schema)


class _Aligner:
    def __init__(self, allows_missing_fields: bool, context: Context) -> None:
        self._allows_missing_fields = allows_missing_fields
        self._context = context

    def merge_structs(self, left: StructType, right: StructType, is_top_level: bool = False) -> StructType:
        """Return the fields of both, in the result's order. Only the names and the nesting are final."""
        right_fields = {self._context.normalize_name(field.name): field for field in right}
        fields = []
        for field in left:
            other = right_fields.pop(self._context.normalize_name(field.name), None)
            if other is None and not self._allows_missing_fields:
                raise AnalysisError(
                    "UNRESOLVED_COLUMN_AMONG_FIELD_NAMES" if is_top_level else "FIELD_NOT_FOUND",
                    f"The second input of unionByName has no `{field.name}`; it has {right.names}.",
                )
            fields.append(
                StructField(field.name, self._merge_types(field.dataType, (other or field).dataType))
            )
        if right_fields and not self._allows_missing_fields:
            raise AnalysisError(
                "NUM_COLUMNS_MISMATCH" if is_top_level else "INCOMPATIBLE_COLUMN_TYPE",
                f"The first input of unionByName has no {list(right_fields)}.",
            )
        return StructType([*fields, *right_fields.values()])

    def align_relation(self, relation: AnalyzedRelation, schema: StructType) -> AnalyzedRelation:
        existing_columns = {self._context.normalize_name(column.name): column for column in relation.columns}
        columns, items = [], []
        for field in schema:
            column = existing_columns.get(self._context.normalize_name(field.name))
            value = self._align_value(column.attribute if column else None, field.dataType)
            item = (
                column.attribute
                if column and value is column.attribute
                else ex.create_alias(value, field.name)
            )
            columns.append(
                create_column(field.name, item.attribute) if isinstance(item, ex.Alias) else column
            )
            items.append(item)
        return AnalyzedRelation(Project(relation.plan, tuple(items)), tuple(filter(None, columns)))

    def _merge_types(self, left: DataType, right: DataType) -> DataType:
        if isinstance(left, StructType) and isinstance(right, StructType) and left != right:
            return self.merge_structs(left, right)
        if isinstance(left, ArrayType) and isinstance(right, ArrayType):
            return ArrayType(self._merge_types(left.elementType, right.elementType), left.containsNull)
        return left

    def _align_value(self, value: ex.Expression | None, target: DataType) -> ex.Expression:
        """Return `value` with its struct fields in the order of `target`, or a null if it is missing."""
        if value is None:
            return build_literal(None, target)
        source = value.data_type
        if source.simpleString() == target.simpleString():
            return value
        if isinstance(source, ArrayType) and isinstance(target, ArrayType):
            return transform_elements(value, lambda element: self._align_value(element, target.elementType))
        if isinstance(source, StructType) and isinstance(target, StructType):
            return rebuild_struct(value, self._align_fields(value, source, target))
        return value

    def _align_fields(
        self, struct: ex.Expression, source: StructType, target: StructType
    ) -> Sequence[tuple[StructField, ex.Expression]]:
        indexes = {self._context.normalize_name(name): index for index, name in enumerate(source.names)}
        fields = []
        for field in target:
            index = indexes.get(self._context.normalize_name(field.name))
            value = self._align_value(
                None if index is None else build_field_access(struct, index), field.dataType
            )
            fields.append((StructField(field.name, value.data_type, value.is_nullable), value))
        return fields
