"""Builds the updates that change a table's schema, partitioning, order, references and properties."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pyiceberg.exceptions import ValidationError
from pyiceberg.schema import Schema, index_by_id
from pyiceberg.table import Table, Transaction
from pyiceberg.table import update as up
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER, NullOrder
from pyspark.sql.types import StructType

from sparkish.errors import UnsupportedError
from sparkish.sql.errors import AnalysisError
from sparkish.sql.iceberg import schemas
from sparkish.sql.iceberg.commits import build_conflict_error
from sparkish.sql.iceberg.metastores.interface import TableState
from sparkish.sql.iceberg.partition_specs import bind_transform, build_spec
from sparkish.sql.iceberg.snapshot_writer import build_branch_update
from sparkish.sql.iceberg.table_properties import check_properties
from sparkish.sql.syntax import table_definition as td

# `SHOW TBLPROPERTIES` lists these, but they are not stored as properties.
DERIVED_PROPERTIES = ("format", "current-snapshot-id", "provider", "location")


def require_same_definition(table: TableState, latest: TableState) -> None:
    old, new = table.metadata, latest.metadata
    if (old.schemas, old.current_schema_id) != (new.schemas, new.current_schema_id):
        raise build_conflict_error(table, "has changed its schema")
    if (old.partition_specs, old.default_spec_id) != (new.partition_specs, new.default_spec_id):
        raise build_conflict_error(table, "has changed its partitioning")


def plan_schema_merge(
    table: TableState, schema: StructType | None
) -> Callable[[TableState], Sequence[up.TableUpdate]]:
    """Return a function that gives the updates with which a later state of `table` gets `schema`."""
    old = table.metadata.schema()
    if schema is None or schema == schemas.convert_to_spark_schema(old):
        return lambda latest: ()
    schemas.require_writable_types(old)
    new = schemas.convert_to_iceberg_schema(schema, old, table.metadata.last_column_id)
    if not (index_by_id(old).keys() <= index_by_id(new).keys() and schemas.can_read_files(old, new)):
        raise AnalysisError(
            "INCOMPATIBLE_DATA_FOR_TABLE",
            f"A write can only add nullable columns to the Iceberg table {table.name}, or widen int, float "
            f"and decimal columns. To give it the schema {schema.simpleString()}, replace the table.",
        )

    def build_updates(latest: TableState) -> Sequence[up.TableUpdate]:
        if new in (old, latest.metadata.schema()):
            return ()
        require_same_definition(table, latest)
        return _build_schema_updates(latest.metadata, new)

    return build_updates


def _build_schema_updates(metadata: TableMetadata, schema: Schema) -> list[up.TableUpdate]:
    for existing in metadata.schemas:
        if existing == schema:
            return [up.SetCurrentSchemaUpdate(schema_id=existing.schema_id)]
    schema_id = max(existing.schema_id for existing in metadata.schemas) + 1
    added = Schema(*schema.fields, schema_id=schema_id, identifier_field_ids=schema.identifier_field_ids)
    return [up.AddSchemaUpdate(schema_=added), up.SetCurrentSchemaUpdate(schema_id=-1)]


def build_replacement_updates(
    table: TableState,
    spark_schema: StructType,
    partitioning: Sequence[td.Transform],
    location: str | None,
    properties: Mapping[str, str],
) -> list[up.TableUpdate]:
    """Return the updates of `REPLACE TABLE`. As in Iceberg, snapshots and other properties are kept."""
    metadata = table.metadata
    schema = schemas.convert_to_iceberg_schema(spark_schema, metadata.schema(), metadata.last_column_id)
    spec = build_spec(partitioning, schema, metadata)
    updates = _build_schema_updates(metadata, schema)
    if spec != metadata.spec() and metadata.format_version == 1 and metadata.spec().fields:
        raise UnsupportedError(
            "Replacing the partitioning of a table with format-version=1 is not supported."
        )
    if spec in metadata.partition_specs:
        updates.append(up.SetDefaultSpecUpdate(spec_id=spec.spec_id))
    else:
        updates += [up.AddPartitionSpecUpdate(spec=spec), up.SetDefaultSpecUpdate(spec_id=-1)]
    if not metadata.sort_order().is_unsorted:
        if UNSORTED_SORT_ORDER not in metadata.sort_orders:
            updates.append(up.AddSortOrderUpdate(sort_order=UNSORTED_SORT_ORDER))
        updates.append(up.SetDefaultSortOrderUpdate(sort_order_id=UNSORTED_SORT_ORDER.order_id))
    if location not in (None, metadata.location):
        updates.append(up.SetLocationUpdate(location=location))
    return updates + _build_property_updates(metadata, properties)


def _build_property_updates(
    metadata: TableMetadata, properties: Mapping[str, str | None]
) -> list[up.TableUpdate]:
    values = {key: value for key, value in properties.items() if value is not None}
    check_properties(values)
    for key in values.keys() & {*DERIVED_PROPERTIES, "identifier-fields", "sort-order"}:
        raise UnsupportedError(f"Setting the Iceberg table property {key} is not supported.")
    updates: list[up.TableUpdate] = []
    version = int(values.pop("format-version", metadata.format_version))
    if version < metadata.format_version:
        raise UnsupportedError(f"A table with format-version={metadata.format_version} cannot be downgraded.")
    if version > metadata.format_version:
        updates.append(up.UpgradeFormatVersionUpdate(format_version=version))
    if values:
        updates.append(up.SetPropertiesUpdate(updates=values))
    if removals := [key for key, value in properties.items() if value is None and key in metadata.properties]:
        updates.append(up.RemovePropertiesUpdate(removals=removals))
    return updates


def build_alter_updates(table: TableState, changes: Sequence[td.TableChange]) -> list[up.TableUpdate]:
    updates: list[up.TableUpdate] = []
    try:
        for change in changes:
            change_updates = _build_change_updates(table, change)
            table = table.apply_updates(change_updates)
            updates += change_updates
    except (ValueError, ValidationError) as error:
        raise AnalysisError("UNSUPPORTED_TABLE_CHANGE", f"Cannot alter {table.name}: {error}") from None
    return updates


def _build_change_updates(table: TableState, change: td.TableChange) -> Sequence[up.TableUpdate]:
    if isinstance(change, td.SetProperties):
        return _build_property_updates(table.metadata, change.properties)
    if isinstance(change, td.SetReference | td.DropReference):
        return _build_reference_updates(table.metadata, change)
    # The transaction only collects updates, so it needs no catalog.
    no_catalog: Any = None
    transaction = Transaction(Table(table.identifier, table.metadata, "", table.storage, no_catalog))
    if isinstance(change, td.ChangePartitioning):
        _change_partitioning(transaction, table.metadata, change)
    elif isinstance(change, td.SetWriteOrder):
        _change_write_order(transaction, change)
    else:
        _change_schema(transaction, table.metadata.schema(), change)
    return transaction._updates


def _change_partitioning(
    transaction: Transaction, metadata: TableMetadata, change: td.ChangePartitioning
) -> None:
    schema, fields = metadata.schema(), metadata.spec().fields
    with transaction.update_spec() as update:
        if change.dropped:
            # `DROP PARTITION FIELD ts_day` is parsed as the identity of a column with that name.
            name = ".".join(change.dropped.column)
            if change.dropped.kind != "identity" or all(field.name != name for field in fields):
                bound = bind_transform(change.dropped, schema)
                name = next((f.name for f in fields if (f.source_id, f.transform) == bound), name)
            update.remove_field(name)
        if change.added:
            source_id, transform = bind_transform(change.added, schema)
            update.add_field(schema.find_column_name(source_id) or "", transform)


def _change_schema(transaction: Transaction, schema: Schema, change: td.TableChange) -> None:
    with transaction.update_schema() as update:
        match change:
            case td.AddColumn(parent, field):
                struct = schemas.convert_to_iceberg_type(StructType([field]), "", None, itertools.count(1))
                (added,) = schemas.list_child_fields(struct)
                update.add_column((*parent, field.name), added.field_type, added.doc, added.required)
            case td.DropColumn(column):
                update.delete_column(column)
            case td.RenameColumn(column, new_name):
                update.rename_column(column, new_name)
            case td.MoveColumn(column, None):
                update.move_first(column)
            case td.MoveColumn(column, str(after)):
                update.move_after(column, (*column[:-1], after))
            case td.AlterColumn(column, data_type, is_nullable, comment):
                name, new_type = ".".join(column), None
                if data_type is not None:
                    old_type = schema.find_type(name)
                    new_type = schemas.convert_to_iceberg_type(data_type, name, None, itertools.count(1))
                    # `pyiceberg` allows more, such as from string to binary.
                    if not schemas.can_promote(old_type, new_type):
                        raise ValueError(f"the type {old_type} of `{name}` cannot become {new_type}.")
                update.update_column(
                    column, new_type, None if is_nullable is None else not is_nullable, comment
                )
            case _:
                raise UnsupportedError(f"The change {type(change).__name__} is not supported for Iceberg.")


def _build_reference_updates(
    metadata: TableMetadata, change: td.SetReference | td.DropReference
) -> list[up.TableUpdate]:
    """Return the updates of `ALTER TABLE` for a branch or a tag."""
    ref, description = metadata.refs.get(change.name), f"the {change.kind} `{change.name}`"
    if ref and ref.snapshot_ref_type.value != change.kind:
        raise ValueError(f"`{change.name}` is a {ref.snapshot_ref_type.value}.")
    if isinstance(change, td.DropReference):
        if change.name == MAIN_BRANCH or not (ref or change.if_exists):
            raise ValueError(f"{description} {'cannot be dropped' if ref else 'does not exist'}.")
        return [up.RemoveSnapshotRefUpdate(ref_name=change.name)] if ref else []
    if ref and change.if_not_exists:
        return []
    if not (change.replaces if ref else change.creates):
        raise ValueError(f"{description} {'already exists' if ref else 'does not exist'}.")
    snapshot_id = metadata.current_snapshot_id if change.snapshot_id is None else change.snapshot_id
    if snapshot_id is None:
        raise UnsupportedError(f"Creating a {change.kind} of a table without a snapshot is not supported.")
    old = build_branch_update(metadata, change.name, snapshot_id)
    return [
        up.SetSnapshotRefUpdate(
            ref_name=change.name,
            type=SnapshotRefType.BRANCH if change.kind == "branch" else SnapshotRefType.TAG,
            snapshot_id=snapshot_id,
            max_ref_age_ms=change.max_age_ms or old.max_ref_age_ms,
            max_snapshot_age_ms=change.max_snapshot_age_ms or old.max_snapshot_age_ms,
            min_snapshots_to_keep=change.min_snapshot_count or old.min_snapshots_to_keep,
        )
    ]


def _change_write_order(transaction: Transaction, change: td.SetWriteOrder) -> None:
    schema = transaction.table_metadata.schema()
    with transaction.update_sort_order() as update:
        for transform, is_ascending, nulls_first in change.order:
            source_id, bound = bind_transform(transform, schema)
            null_order = NullOrder.NULLS_FIRST if nulls_first else NullOrder.NULLS_LAST
            (update.asc if is_ascending else update.desc)(
                schema.find_column_name(source_id) or "", bound, null_order
            )
    transaction.set_properties({"write.distribution-mode": change.distribution_mode})
