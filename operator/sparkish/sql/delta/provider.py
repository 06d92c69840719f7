"""The `TableProvider` of the format `delta`: finds and creates tables by location."""

import posixpath
import re
from collections.abc import Mapping

from msgspec.structs import replace

from sparkish.errors import UnsupportedError
from sparkish.sql.delta.history import load_past_snapshot
from sparkish.sql.delta.log import DeltaLog
from sparkish.sql.delta.metadata import create_metadata
from sparkish.sql.delta.options import get_default_properties, get_option_properties, parse_timestamp
from sparkish.sql.delta.snapshot import find_snapshot
from sparkish.sql.delta.table import DeltaTable, format_json, read_matching_files
from sparkish.sql.delta.writer import DeltaWriter
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.records.options import Options
from sparkish.sql.syntax.table_definition import TableDefinition
from sparkish.sql.tables.table import TableSession, TableWrite, TimeTravel

# `@v3`, or `@` and a timestamp in the format yyyyMMddHHmmssSSS.
_TIME_TRAVEL_PATH = re.compile(r"(?P<location>.+)@(?:[vV](?P<version>[0-9]+)|(?P<timestamp>[0-9]{17}))")


class DeltaProvider:
    def find_table(
        self, session: TableSession, location: str | None, options: Mapping[str, str]
    ) -> DeltaTable | None:
        location = _require_location(location or Options(options).find("path"))
        log = create_log(session, location)
        if snapshot := find_snapshot(log):
            return DeltaTable(session, snapshot)
        match = _TIME_TRAVEL_PATH.fullmatch(location)
        if match and (snapshot := find_snapshot(create_log(session, match["location"]))):
            time_travel = TimeTravel(version=match["version"])
            if digits := match["timestamp"]:
                text = re.sub(r"(....)(..)(..)(..)(..)(..)(...)", r"\1-\2-\3 \4:\5:\6.\7", digits)
                time_travel = parse_timestamp(text, session.settings)
            return DeltaTable(session, load_past_snapshot(snapshot, time_travel), is_time_travel=True)
        _refuse_partition_directory(log)
        return None

    def create_table(
        self, session: TableSession, definition: TableDefinition, write: TableWrite | None, replaces: bool
    ) -> None:
        log = create_log(session, _require_location(definition.location))
        snapshot = find_snapshot(log)
        if snapshot and not replaces:
            raise AnalysisError("DELTA_PATH_EXISTS", f"The Delta table {log.url} already exists.")
        if snapshot:
            DeltaTable(session, snapshot).check_writable(removes_rows=True)
        schema = write.schema if write else definition.schema
        if schema is None:
            raise AnalysisError(
                "DELTA_CREATE_EXTERNAL_TABLE_WITHOUT_SCHEMA",
                f"{log.url} has no Delta table, so creating one there needs a list of columns or a query.",
            )
        options = {**definition.options, **(write.options if write else {})}
        properties = {
            **get_default_properties(session.conf.values),
            **get_option_properties(options),
            **definition.properties,
        }
        definition = replace(definition, properties=properties)
        metadata = create_metadata(log.url, definition, schema, snapshot.metadata if snapshot else None)
        writer = DeltaWriter(session, log, snapshot, metadata, options, is_idempotent=write is not None)
        if writer.is_already_committed():
            return
        if write:
            writer.write_files(write.plan)
        parameters = {"partitionBy": format_json(metadata.action.partition_columns)}
        if write and write.save_mode:
            operation = "WRITE"
            parameters["mode"] = write.save_mode.capitalize().replace("ifexists", "IfExists")
        else:
            operation = (
                f"{'CREATE OR REPLACE' if snapshot else 'CREATE'} TABLE{' AS SELECT' if write else ''}"
            )
            parameters["properties"] = format_json(metadata.properties)
        read_set = read_matching_files(snapshot, ()) if snapshot else None
        writer.commit_files(operation, parameters, read_set, read_set.files if read_set else None)


def create_log(session: TableSession, location: str) -> DeltaLog:
    return DeltaLog(location, session.context._driver.conf, session.settings.time_zone)


def _require_location(location: str | None) -> str:
    if not location:
        raise AnalysisError("DELTA_PATH_NOT_SPECIFIED", "The format delta needs a path.")
    return location


def _refuse_partition_directory(log: DeltaLog) -> None:
    """Raise if the directory of `log` is a partition of a table. A write would nest another table there."""
    directory = log.directory
    while "=" in posixpath.basename(directory):
        directory = posixpath.dirname(directory)
        if log.filesystem.get_status(f"{directory}/_delta_log"):
            raise UnsupportedError(
                f"{log.url} is a partition of the Delta table {log.filesystem.get_url(directory)}. "
                "Use the table's path, with a filter or with the option replaceWhere."
            )
