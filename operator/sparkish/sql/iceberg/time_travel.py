"""Selects the snapshot that a read's options or its `AS OF` clause name."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType
from pyiceberg.table.snapshots import Operation, Snapshot, ancestors_of

from sparkish.errors import UnsupportedError
from sparkish.sql.codegen.evaluation import evaluate_constant
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.records.options import Options
from sparkish.sql.iceberg.manifests import ManifestReader
from sparkish.sql.iceberg.metastores.interface import TableState
from sparkish.sql.iceberg.snapshot import AppendedRows, IcebergSnapshot
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.settings import SqlSettings
from sparkish.sql.tables.table import TimeTravel
from sparkish.sql.types.constants import STRING, TIMESTAMP

SelectorKind = Literal["branch", "tag", "snapshot-id", "as-of-timestamp", "start-snapshot-id"]
_OPTION_KINDS: tuple[SelectorKind, ...] = (
    "branch",
    "tag",
    "snapshot-id",
    "as-of-timestamp",
    "start-snapshot-id",
)


class SnapshotSelector(NamedTuple):
    """A read option and its value. A timestamp is in milliseconds."""

    kind: SelectorKind
    value: str
    end_snapshot_id: str | None = None


CURRENT_SNAPSHOT = SnapshotSelector("branch", MAIN_BRANCH)


def parse_selector(
    table: TableState, default: SnapshotSelector, options: Options, time_travels: Sequence[TimeTravel]
) -> SnapshotSelector:
    """Return the only selector among `options`, `time_travels`, and a `default` from the table's name."""
    options.reject_unsupported(dict.fromkeys(("start-timestamp", "end-timestamp"), ()))
    end_id = options.find("end-snapshot-id")
    if end_id is not None and options.find("start-snapshot-id") is None:
        raise AnalysisError("INVALID_TIME_TRAVEL_SPEC", "The option end-snapshot-id needs start-snapshot-id.")
    selectors = {
        SnapshotSelector(kind, value, end_id)
        for kind in _OPTION_KINDS
        if (value := options.find(kind)) is not None
    }
    if default != CURRENT_SNAPSHOT:
        selectors.add(default)
    selectors.update(_convert_time_travel(table, time_travel) for time_travel in time_travels)
    if len(selectors) > 1:
        kinds = " and ".join(sorted(selector.kind for selector in selectors))
        raise AnalysisError("INVALID_TIME_TRAVEL_SPEC", f"A read of {table.name} cannot have both {kinds}.")
    return selectors.pop() if selectors else CURRENT_SNAPSHOT


def list_time_travels(
    options: Options, time_travel: TimeTravel | None, settings: SqlSettings
) -> list[TimeTravel]:
    """Return `time_travel`, and what Spark's options `versionAsOf` and `timestampAsOf` specify."""
    time_travels = [time_travel] if time_travel else []
    if (version := options.find("versionAsOf")) is not None:
        time_travels.append(TimeTravel(version=version))
    if (text := options.find("timestampAsOf")) is not None:
        timestamp = evaluate_constant(build_cast(build_literal(text, STRING), TIMESTAMP, settings, "try"))
        if timestamp is None:
            raise AnalysisError(
                "INVALID_TIME_TRAVEL_TIMESTAMP_EXPR.OPTION", f"timestampAsOf={text} is invalid."
            )
        time_travels.append(TimeTravel(timestamp=timestamp))
    return time_travels


def _convert_time_travel(table: TableState, time_travel: TimeTravel) -> SnapshotSelector:
    if time_travel.timestamp is not None:
        return SnapshotSelector("as-of-timestamp", str(time_travel.timestamp // 1000))
    version = str(time_travel.version)
    if (ref := table.metadata.refs.get(version)) is None:
        return SnapshotSelector("snapshot-id", version)
    return SnapshotSelector("branch" if ref.snapshot_ref_type == SnapshotRefType.BRANCH else "tag", version)


def open_snapshot(table: TableState, reader: ManifestReader, selector: SnapshotSelector) -> IcebergSnapshot:
    """As in Iceberg, a branch has the table's current schema, and any other snapshot has its own."""
    metadata = table.metadata
    if selector.kind == "start-snapshot-id":
        return AppendedRows(table, reader, _list_appends(table, selector), metadata.schema())
    snapshot = find_snapshot(table, selector)
    if selector.kind == "branch":
        branch = None if selector == CURRENT_SNAPSHOT else selector.value
        return IcebergSnapshot(table, reader, snapshot, metadata.schema(), branch)
    schema_id = snapshot.schema_id if snapshot else None
    schema = None if schema_id is None else metadata.schema_by_id(schema_id)
    return IcebergSnapshot(table, reader, snapshot, schema or metadata.schema())


def find_snapshot(table: TableState, selector: SnapshotSelector) -> Snapshot | None:
    """Return None only for the current snapshot of a table that has none."""
    metadata, snapshot_id = table.metadata, None
    if selector == CURRENT_SNAPSHOT:
        return metadata.current_snapshot()
    match selector.kind:
        case "branch" | "tag":
            ref = metadata.refs.get(selector.value)
            snapshot_id = ref.snapshot_id if ref else None
        case "snapshot-id":
            snapshot_id = _parse_integer(selector.value)
        case "as-of-timestamp" if (timestamp := _parse_integer(selector.value)) is not None:
            entries = [entry for entry in metadata.snapshot_log if entry.timestamp_ms <= timestamp]
            snapshot_id = entries[-1].snapshot_id if entries else None
        case "start-snapshot-id":
            raise UnsupportedError("The option start-snapshot-id applies only to the rows of a table.")
    if snapshot_id is not None and (snapshot := metadata.snapshot_by_id(snapshot_id)):
        return snapshot
    raise AnalysisError(
        "SNAPSHOT_NOT_FOUND",
        f"The Iceberg table {table.name} has no snapshot for {selector.kind}={selector.value}.",
    )


def _list_appends(table: TableState, selector: SnapshotSelector) -> list[Snapshot]:
    """Return the appends after the start snapshot, up to and including the end snapshot."""
    end_id = selector.end_snapshot_id
    end = find_snapshot(
        table, CURRENT_SNAPSHOT if end_id is None else SnapshotSelector("snapshot-id", end_id)
    )
    start_id, appends = _parse_integer(selector.value), []
    if end and end.snapshot_id == start_id:
        return []
    for snapshot in ancestors_of(end, table.metadata):
        if snapshot.summary and snapshot.summary.operation == Operation.APPEND:
            appends.append(snapshot)
        if start_id is not None and snapshot.parent_snapshot_id == start_id:
            return appends[::-1]
    raise AnalysisError(
        "SNAPSHOT_NOT_FOUND", f"start-snapshot-id={selector.value} is not an ancestor of the end snapshot."
    )


def _parse_integer(text: str) -> int | None:
    return int(text) if text.removeprefix("-").isdecimal() else None
