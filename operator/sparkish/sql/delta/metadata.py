"""The protocol and the metadata of a table: how they are created, validated and altered."""

from __future__ import annotations

import json
import re
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace
from pyspark.sql import types
from pyspark.sql.types import DataType, StructField, StructType

from sparkish.errors import UnsupportedError
from sparkish.sql.delta import features, schemas
from sparkish.sql.delta.actions import Metadata, Protocol
from sparkish.sql.delta.properties import (
    MAX_COLUMN_ID,
    get_constraints,
    is_enabled,
    normalize_key,
    normalize_properties,
)
from sparkish.sql.errors import AnalysisError
from sparkish.sql.syntax import table_definition as td
from sparkish.sql.tables.table import RowRules
from sparkish.sql.types.constants import DATE, NULL
from sparkish.sql.types.ddl import format_type


class TableMetadata(NamedTuple):
    """The `protocol` and `metaData` actions of a version, and the schema with all of its field metadata."""

    protocol: Protocol
    action: Metadata
    schema: StructType

    @property
    def properties(self) -> Mapping[str, str]:
        return self.action.configuration

    @property
    def mapping_mode(self) -> str:
        """The property has no effect unless the protocol has the feature."""
        reader_version, reader_features = self.protocol.min_reader_version, self.protocol.reader_features
        has_feature = reader_version == 2 or "columnMapping" in (reader_features or ())
        return schemas.get_mapping_mode(self.properties) if has_feature else "none"

    @property
    def partition_fields(self) -> list[StructField]:
        fields = {field.name.lower(): field for field in self.schema}
        return [fields[name.lower()] for name in self.action.partition_columns]

    @property
    def physical_partition_names(self) -> list[str]:
        return [schemas.get_physical_name(field, self.mapping_mode) for field in self.partition_fields]

    @property
    def has_change_feed(self) -> bool:
        return is_enabled(self.properties, "delta.enableChangeDataFeed")

    @property
    def has_commit_timestamps(self) -> bool:
        """Whether commits record their time. Otherwise it is the modification time of the commit file."""
        has_feature = "inCommitTimestamp" in features.list_features(self.protocol)
        return has_feature and is_enabled(self.properties, "delta.enableInCommitTimestamps")


def create_metadata(
    url: str, definition: td.TableDefinition, schema: StructType, replaced: TableMetadata | None
) -> TableMetadata:
    """Return the metadata of a new table. If it replaces one, it keeps that table's id and protocol."""
    # A replacement may keep a property that another writer set, and that a user could not set here.
    kept = definition.properties.items() & (replaced.properties.items() if replaced else set())
    properties = dict(sorted(kept)) | normalize_properties(dict(sorted(definition.properties.items() - kept)))
    action = Metadata(
        replaced.action.id if replaced else str(uuid.uuid4()),
        {"provider": "parquet", "options": {}},
        "",
        get_partition_columns(definition.partitioning),
        {},
        description=definition.comment,
        created_time=time.time_ns() // 1_000_000,
    )
    if replaced and replaced.mapping_mode != "none":
        kept_keys = ("delta.columnMapping.mode", MAX_COLUMN_ID)
        properties = {k: v for k, v in replaced.properties.items() if k in kept_keys} | properties
    protocol = replaced.protocol if replaced else features.DEFAULT_PROTOCOL
    schema = schemas.remove_metadata(schema, schemas.STORAGE_KEY_PREFIXES)
    return build_metadata(url, protocol, replace(action, configuration=properties), schema)


def get_partition_columns(partitioning: Sequence[td.Transform]) -> list[str]:
    for transform in partitioning:
        if transform.kind != "identity" or len(transform.column) > 1:
            raise UnsupportedError(
                f"A Delta table cannot be partitioned by {transform.kind}({'.'.join(transform.column)}). "
                "Partition it by top-level columns."
            )
    return [transform.column[0] for transform in partitioning]


def build_metadata(url: str, protocol: Protocol, action: Metadata, schema: StructType) -> TableMetadata:
    """Validate `action` with `schema` in place of its own, assign column ids, and upgrade `protocol`."""
    properties = dict(action.configuration)
    mapping_mode = schemas.get_mapping_mode(properties)
    schemas.check_schema(schema, mapping_mode)
    if mapping_mode != "none":
        schema, max_id = schemas.assign_column_ids(schema, int(properties.get(MAX_COLUMN_ID, 0)), False)
        properties[MAX_COLUMN_ID] = str(max_id)
    protocol = features.upgrade_protocol(protocol, schema, properties)
    features.check_writable(url, protocol, schema, properties)
    if is_enabled(properties, "delta.enableChangeDataFeed"):
        _check_change_feed_names(schema)
    action = replace(
        action,
        schema_string=schema.json(),
        partition_columns=_resolve_partition_columns(schema, action.partition_columns),
        configuration={k: v for k, v in properties.items() if not features.is_protocol_property(k)},
    )
    return TableMetadata(protocol, action, schema)


def _check_change_feed_names(schema: StructType) -> None:
    for name in schema.names:
        if name.lower() in (field.name for field in schemas.CHANGE_FEED_FIELDS):
            raise AnalysisError(
                "DELTA_TABLE_ALREADY_CONTAINS_CDC_COLUMNS",
                f"A table with delta.enableChangeDataFeed cannot have a column named `{name}`.",
            )


def _resolve_partition_columns(schema: StructType, names: Sequence[str]) -> list[str]:
    """Return `names` as `schema` spells them."""
    data_fields = {field.name.lower(): field for field in schema}
    resolved = []
    for name in names:
        field = data_fields.pop(name.lower(), None)
        if field is None:
            raise AnalysisError(
                "DELTA_PARTITION_COLUMN_NOT_FOUND",
                f"The partition column `{name}` is listed twice, or is not in {schema.simpleString()}.",
            )
        if not isinstance(field.dataType, types.AtomicType):
            raise AnalysisError(
                "DELTA_INVALID_PARTITION_COLUMN_TYPE",
                f"The partition column `{name}` cannot have the type {format_type(field.dataType)}.",
            )
        _check_partition_type_changes(field)
        resolved.append(field.name)
    if all(field.dataType == NULL for field in data_fields.values()):
        raise AnalysisError(
            "DELTA_CANNOT_USE_ALL_COLUMNS_FOR_PARTITION",
            "A Delta table needs a column that is not a partition column.",
        )
    return resolved


def _check_partition_type_changes(field: StructField) -> None:
    """Raise if `deltalake` could not parse the partition values that were written before `field` widened."""
    for change in field.metadata.get(schemas.TYPE_CHANGES_KEY, ()):
        old_type, new_type = (
            StructField.fromJson({**field.jsonValue(), "type": change[key]}).dataType
            for key in ("fromType", "toType")
        )
        if old_type == DATE or getattr(old_type, "scale", 0) != getattr(new_type, "scale", 0):
            raise UnsupportedError(
                f"Changing the partition column `{field.name}` from {format_type(old_type)} to "
                f"{format_type(new_type)} is not supported. Rewrite the table with overwriteSchema."
            )


def read_row_rules(metadata: TableMetadata) -> RowRules:
    checks = get_constraints(metadata.properties)
    for field in schemas.walk_fields(metadata.schema):
        if invariant := field.metadata.get(schemas.INVARIANTS_KEY):
            predicate = json.loads(invariant)["expression"]["expression"]
            checks[f"EXPRESSION({predicate})"] = predicate
    key = td.GENERATION_EXPRESSION_KEY
    return RowRules(checks, {f.name: f.metadata[key] for f in metadata.schema if key in f.metadata})


def apply_change(url: str, metadata: TableMetadata, change: td.TableChange) -> TableMetadata:
    """Return `metadata` after one change of `ALTER TABLE`."""
    action, schema = metadata.action, metadata.schema
    match change:
        case td.SetProperties():
            action, schema = _set_properties(metadata, change.properties)
        case td.AddColumn():
            schema = _edit_struct(schema, change.parent, lambda fields: [*fields, _check_new_field(change)])
        case td.DropColumn():
            _check_name_change(metadata, change.column, "DROP")
            if len(change.column) == 1 and change.column[0] in action.partition_columns:
                raise AnalysisError(
                    "DELTA_UNSUPPORTED_DROP_PARTITION_COLUMN",
                    f"The partition column `{change.column[0]}` cannot be dropped.",
                )
            schema = _edit_field(schema, change.column, lambda _: [])
        case td.RenameColumn():
            _check_name_change(metadata, change.column, "RENAME")
            schema = _edit_field(
                schema, change.column, lambda f: [schemas.replace_field(f, name=change.new_name)]
            )
            names = [change.new_name if (n,) == change.column else n for n in action.partition_columns]
            action = replace(action, partition_columns=names)
        case td.MoveColumn():
            schema = _edit_struct(schema, change.column[:-1], lambda fields: _move_field(fields, change))
        case td.AlterColumn():
            schema = _edit_field(schema, change.column, lambda f: [_alter_field(metadata, f, change)])
        case _:
            raise UnsupportedError("The partitioning of a Delta table changes only if the table is replaced.")
    return build_metadata(url, metadata.protocol, action, schema)


def _set_properties(
    metadata: TableMetadata, changes: Mapping[str, str | None]
) -> tuple[Metadata, StructType]:
    changes, schema = dict(changes), metadata.schema
    description = changes.pop("comment", metadata.action.description)
    removed_keys = {normalize_key(key) for key, value in changes.items() if value is None}
    properties = {k: v for k, v in metadata.properties.items() if normalize_key(k) not in removed_keys}
    properties |= normalize_properties({k: v for k, v in changes.items() if v is not None})
    if properties.get(MAX_COLUMN_ID) != metadata.properties.get(MAX_COLUMN_ID):
        raise UnsupportedError(f"The table property {MAX_COLUMN_ID} cannot be changed.")
    modes = metadata.mapping_mode, schemas.get_mapping_mode(properties)
    if modes == ("none", "name"):
        # The existing files use the current names.
        schema = schemas.remove_metadata(schema, schemas.COLUMN_MAPPING_PREFIX)
        schema, _ = schemas.assign_column_ids(schema, 0, keeps_names=True)
    elif modes[0] != modes[1]:
        raise UnsupportedError(
            f"Changing delta.columnMapping.mode from {modes[0]} to {modes[1]} is not supported."
        )
    return replace(metadata.action, configuration=properties, description=description), schema


def _check_new_field(change: td.AddColumn) -> StructField:
    field = schemas.remove_metadata(StructType([change.field]), schemas.STORAGE_KEY_PREFIXES)[0]
    if not field.nullable or td.GENERATION_EXPRESSION_KEY in field.metadata:
        raise UnsupportedError(
            f"The new column `{field.name}` of a Delta table cannot be NOT NULL or generated: "
            "existing rows have no value for it."
        )
    return field


def _check_name_change(metadata: TableMetadata, column: Sequence[str], verb: str) -> None:
    if metadata.mapping_mode == "none":
        raise AnalysisError(
            f"DELTA_UNSUPPORTED_{verb}_COLUMN",
            f"{verb} COLUMN needs the table property delta.columnMapping.mode to be name or id.",
        )
    _check_no_dependents(metadata, column)


def _check_no_dependents(metadata: TableMetadata, column: Sequence[str]) -> None:
    """Raise if a constraint or a generated column may refer to `column`."""
    rules = read_row_rules(metadata)
    reference = re.compile(rf"(?<!\w){re.escape(column[-1].replace('`', '``'))}(?!\w)", re.IGNORECASE)
    for kind, expressions in (
        ("CONSTRAINT", rules.checks),
        ("GENERATED_COLUMNS", rules.generation_expressions),
    ):
        for name, expression in expressions.items():
            if reference.search(expression):
                raise AnalysisError(
                    f"DELTA_{kind}_DEPENDENT_COLUMN_CHANGE",
                    f"The column `{'.'.join(column)}` cannot change: {name} is defined as {expression}.",
                )


def _move_field(fields: list[StructField], change: td.MoveColumn) -> list[StructField]:
    field = fields.pop(_find_field_index(fields, change.column[-1]))
    fields.insert(0 if change.after is None else _find_field_index(fields, change.after) + 1, field)
    return fields


def _alter_field(metadata: TableMetadata, field: StructField, change: td.AlterColumn) -> StructField:
    if change.data_type is not None and change.data_type != field.dataType:
        _check_no_dependents(metadata, change.column)
        allows_widening = is_enabled(metadata.properties, "delta.enableTypeWidening")
        field = schemas.evolve_field(
            field, schemas.replace_field(field, dataType=change.data_type), allows_widening
        )
    if change.is_nullable is False and field.nullable:
        raise UnsupportedError(
            f"SET NOT NULL is not supported for the Delta column `{field.name}`. "
            "Use ALTER TABLE ... ADD CONSTRAINT with CHECK (... IS NOT NULL)."
        )
    comment = {} if change.comment is None else {"comment": change.comment}
    return schemas.replace_field(
        field, nullable=field.nullable or bool(change.is_nullable), metadata=field.metadata | comment
    )


def _edit_field(
    schema: StructType, column: Sequence[str], edit: Callable[[StructField], list[StructField]]
) -> StructType:
    """Return `schema` with the field at the path `column` replaced by the fields that `edit` returns."""

    def edit_fields(fields: list[StructField]) -> list[StructField]:
        index = _find_field_index(fields, column[-1])
        return [*fields[:index], *edit(fields[index]), *fields[index + 1 :]]

    return _edit_struct(schema, column[:-1], edit_fields)


def _edit_struct(
    schema: StructType, path: Sequence[str], edit: Callable[[list[StructField]], list[StructField]]
) -> StructType:
    """Return `schema` with `edit` applied to the fields of the struct at `path`."""

    def edit_type(data_type: DataType, remaining: Sequence[str]) -> DataType:
        match data_type, remaining:
            case StructType(), []:
                return StructType(edit(list(data_type)))
            case StructType(), [name, *rest]:
                fields = list(data_type)
                index = _find_field_index(fields, name)
                fields[index] = schemas.replace_field(
                    fields[index], dataType=edit_type(fields[index].dataType, rest)
                )
                return StructType(fields)
            case types.ArrayType(), ["element", *rest]:
                return types.ArrayType(edit_type(data_type.elementType, rest), data_type.containsNull)
            case types.MapType(), ["value", *rest]:
                value_type = edit_type(data_type.valueType, rest)
                return types.MapType(data_type.keyType, value_type, data_type.valueContainsNull)
        raise UnsupportedError(f"Changing `{'.'.join(path)}` is not supported, since it is not a struct.")

    edited = edit_type(schema, list(path))
    assert isinstance(edited, StructType)
    return edited


def _find_field_index(fields: Sequence[StructField], name: str) -> int:
    names = [field.name for field in fields]
    if name not in names:
        raise AnalysisError("FIELD_NOT_FOUND", f"The field `{name}` is not among {', '.join(names)}.")
    return names.index(name)
