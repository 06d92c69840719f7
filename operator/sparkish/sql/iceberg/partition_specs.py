"""Conversion between Iceberg's partition specs and the transforms of `PARTITIONED BY`."""

import itertools
from collections.abc import Sequence
from typing import Any

from pyiceberg import transforms as ice
from pyiceberg.partitioning import PARTITION_FIELD_ID_START, PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.types import IcebergType, NestedField, StructType

from sparkish.errors import UnsupportedError
from sparkish.sql.errors import AnalysisError
from sparkish.sql.iceberg.schemas import find_field_path
from sparkish.sql.syntax.table_definition import Transform, TransformKind

# The class of each transform, and the suffix of its field's name.
_TRANSFORMS: dict[TransformKind, tuple[type[ice.Transform[Any, Any]], str]] = {
    "identity": (ice.IdentityTransform, ""),
    "years": (ice.YearTransform, "_year"),
    "months": (ice.MonthTransform, "_month"),
    "days": (ice.DayTransform, "_day"),
    "hours": (ice.HourTransform, "_hour"),
    "bucket": (ice.BucketTransform, "_bucket"),
    "truncate": (ice.TruncateTransform, "_trunc"),
}
_KINDS = {transform_class: kind for kind, (transform_class, _) in _TRANSFORMS.items()}


def list_active_fields(spec: PartitionSpec) -> list[PartitionField]:
    """Omit the always-null fields that format version 1 leaves in place of dropped ones."""
    return [field for field in spec.fields if not isinstance(field.transform, ice.VoidTransform)]


def convert_to_transform(field: PartitionField, schema: Schema) -> Transform:
    kind = _KINDS.get(type(field.transform))
    if kind is None:
        raise UnsupportedError(
            f"The transform of the Iceberg partition field `{field.name}` is not supported."
        )
    column = tuple(part.name for _, part in find_field_path(schema.as_struct(), field.source_id))
    argument = getattr(field.transform, "num_buckets", None) or getattr(field.transform, "width", None)
    return Transform(kind, column, argument)


def bind_transform(transform: Transform, schema: Schema) -> tuple[int, ice.Transform[Any, Any]]:
    """Return the id of the source column of `transform`, and Iceberg's transform."""
    source = _find_column(schema, transform.column)
    if transform.argument is not None and not 0 < transform.argument < 1 << 31:
        raise AnalysisError(
            "INVALID_PARAMETER_VALUE", f"The argument of {transform.kind} must be a positive 32-bit integer."
        )
    arguments: list[Any] = [] if transform.argument is None else [transform.argument]
    bound = _TRANSFORMS[transform.kind][0](*arguments)
    if not bound.can_transform(source.field_type):
        raise AnalysisError(
            "INVALID_PARTITION_COLUMN_DATA_TYPE",
            f"The transform {transform.kind} does not apply to `{source.name}` of type {source.field_type}.",
        )
    return source.field_id, bound


def _find_column(schema: Schema, column: Sequence[str]) -> NestedField:
    data_type: IcebergType = schema.as_struct()
    for name in column:
        fields = data_type.fields if isinstance(data_type, StructType) else ()
        matches = [f for f in fields if f.name == name] or [
            f for f in fields if f.name.lower() == name.lower()
        ]
        if len(matches) != 1:
            raise AnalysisError(
                "PARTITION_COLUMN_NOT_FOUND_IN_SCHEMA",
                f"The partition column `{'.'.join(column)}` is not in the table's schema.",
            )
        data_type = matches[0].field_type
    return matches[0]


def build_spec(
    partitioning: Sequence[Transform], schema: Schema, history: TableMetadata | None = None
) -> PartitionSpec:
    """Return the spec of `partitioning`. It keeps the ids of the equal specs and fields in `history`."""
    old_specs = history.partition_specs if history else []
    old_ids = {(f.source_id, str(f.transform), f.name): f.field_id for spec in old_specs for f in spec.fields}
    new_ids = itertools.count(max([PARTITION_FIELD_ID_START - 1, *old_ids.values()]) + 1)
    fields: list[PartitionField] = []
    for transform in partitioning:
        source_id, bound = bind_transform(transform, schema)
        name = f"{schema.find_column_name(source_id)}{_TRANSFORMS[transform.kind][1]}"
        is_column_name = transform.kind != "identity" and any(field.name == name for field in schema.fields)
        if is_column_name or any(field.name == name for field in fields):
            raise AnalysisError(
                "COLUMN_ALREADY_EXISTS", f"The name `{name}` of a partition field is already in use."
            )
        field_id = old_ids.get((source_id, str(bound), name)) or next(new_ids)
        fields.append(PartitionField(source_id, field_id, bound, name))
    time_sources = [field.source_id for field in fields if isinstance(field.transform, ice.TimeTransform)]
    if len(set(time_sources)) < len(time_sources):
        raise AnalysisError(
            "INVALID_PARTITION_OPERATION", "A column can have only one of years, months, days and hours."
        )
    spec = PartitionSpec(*fields, spec_id=max((old.spec_id + 1 for old in old_specs), default=0))
    return next((old for old in old_specs if old.fields == spec.fields), spec)


def build_source_schema(metadata: TableMetadata, spec: PartitionSpec) -> Schema:
    """Return the newest schema that has the source columns of `spec`, some of which may have been dropped.

    Its struct fields are optional, since `pyiceberg` cannot write a null partition of a required one.
    """

    def make_optional(field: NestedField) -> NestedField:
        data_type = field.field_type
        if isinstance(data_type, StructType):
            data_type = StructType(*map(make_optional, data_type.fields))
        return NestedField(field.field_id, field.name, data_type, False, field.doc)

    schema = max(
        [metadata.schema(), *reversed(metadata.schemas)],
        key=lambda schema: sum(bool(find_field_path(schema.as_struct(), f.source_id)) for f in spec.fields),
    )
    return Schema(*map(make_optional, schema.fields), schema_id=schema.schema_id)
