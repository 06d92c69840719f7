"""`VACUUM`, `RESTORE` and `CONVERT TO DELTA`: the statements that decide which versions a table has."""

import re
import time

from pyspark.sql.types import StructField, StructType

from sparkish.errors import UnsupportedError
from sparkish.settings.sql import DELTA_RETENTION_CHECK
from sparkish.sql.analyzer.relations.leaves import resolve_time_travel
from sparkish.sql.delta.history import load_past_snapshot
from sparkish.sql.delta.maintenance import vacuum
from sparkish.sql.delta.maintenance.convert import convert_directory
from sparkish.sql.delta.maintenance.restore import restore_version
from sparkish.sql.session_state import SessionState
from sparkish.sql.statements.maintenance.target import get_delta_table
from sparkish.sql.statements.results import build_result
from sparkish.sql.syntax import maintenance_commands as commands
from sparkish.sql.syntax import relations as rel
from sparkish.sql.types.constants import LONG


def vacuum_table(session: SessionState, command: commands.Vacuum) -> rel.Relation:
    table = get_delta_table(session, command.name, "VACUUM")
    # An unknown writer feature may keep files that the log does not list as data.
    table.check_writable(removes_rows=False)
    snapshot, is_checked = table.get_snapshot(), DELTA_RETENTION_CHECK.read(session.conf.values)
    retention_seconds = vacuum.get_retention_seconds(snapshot, command.retention_hours, is_checked)
    paths = vacuum.list_expired_files(snapshot, time.time() - retention_seconds)
    if command.is_dry_run:
        return build_result(["path"], zip(map(snapshot.log.filesystem.get_url, paths)))
    vacuum.remove_files(snapshot.log, paths)
    return build_result(["path"], [(snapshot.url,)])


def restore_table(session: SessionState, command: commands.Restore) -> rel.Relation:
    table = get_delta_table(session, command.name, "RESTORE")
    table.check_writable(removes_rows=True)
    current = table.get_snapshot()
    version = None if command.version is None else str(command.version)
    reference = rel.TableReference(command.name, version=version, timestamp=command.timestamp)
    time_travel = resolve_time_travel(reference, session.create_analyzer().build_context(rel.OneRow()))
    assert time_travel
    metrics = restore_version(current, load_past_snapshot(current, time_travel))
    session.refresh_table(table)
    names = (re.sub("[A-Z]", r"_\g<0>", name).lower() for name in metrics)
    return build_result([StructField(name, LONG) for name in names], [list(metrics.values())])


def convert_to_delta(session: SessionState, command: commands.ConvertToDelta) -> None:
    if len(command.name) != 2 or command.name[0].lower() != "parquet":
        raise UnsupportedError("CONVERT TO DELTA supports only a directory, named as in parquet.`/data/t`.")
    convert_directory(session, command.name[1], command.partition_schema or StructType())
