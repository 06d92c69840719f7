"""`DESCRIBE HISTORY` and `DESCRIBE DETAIL`."""

import itertools
import json
from collections.abc import Sequence
from typing import Any

from sparkish.sql.delta import features
from sparkish.sql.delta.history import CommitHistory, CommitRecord
from sparkish.sql.parser.entry_points import parse_schema
from sparkish.sql.session_state import SessionState
from sparkish.sql.statements.maintenance.target import get_delta_table
from sparkish.sql.statements.results import build_result
from sparkish.sql.syntax import maintenance_commands as commands
from sparkish.sql.syntax.relations import Relation

_HISTORY_COLUMNS = """
    version bigint, timestamp timestamp, userId string, userName string, operation string,
    operationParameters map<string, string>,
    job struct<jobId string, jobName string, jobRunId string, runId string, jobOwnerId string,
        triggerType string>,
    notebook struct<notebookId string>, clusterId string, readVersion bigint, isolationLevel string,
    isBlindAppend boolean, operationMetrics map<string, string>, userMetadata string, engineInfo string
"""
_DETAIL_COLUMNS = """
    format string, id string, name string, description string, location string, createdAt timestamp,
    lastModified timestamp, partitionColumns array<string>, clusteringColumns array<string>,
    numFiles bigint, sizeInBytes bigint, properties map<string, string>, minReaderVersion int,
    minWriterVersion int, tableFeatures array<string>
"""
# By the names of Spark's types.
_JSON_CLASSES = {"long": int, "boolean": bool, "string": str, "map": dict, "struct": dict}


def describe_history(session: SessionState, command: commands.DescribeHistory) -> Relation:
    snapshot = get_delta_table(session, command.name, "DESCRIBE HISTORY").get_snapshot()
    fields = parse_schema(_HISTORY_COLUMNS).fields
    records = itertools.islice(CommitHistory(snapshot).read_commits(), command.limit)
    return build_result(fields, [_build_history_row(record, fields[2:]) for record in records])


def describe_detail(session: SessionState, command: commands.DescribeDetail) -> Relation:
    snapshot = get_delta_table(session, command.name, "DESCRIBE DETAIL").get_snapshot()
    action, protocol = snapshot.metadata.action, snapshot.metadata.protocol
    files = snapshot.list_files(()).file_index.files
    # Only a path has two parts when it is expanded.
    parts = session.catalog.expand_name(command.name)
    name = action.name if len(parts) == 2 else ".".join(parts)
    row: tuple[object, ...] = (
        *("delta", action.id, name, action.description, snapshot.url),
        action.created_time and action.created_time * 1000,
        CommitHistory(snapshot).get_timestamp(snapshot.version) * 1000,
        *(action.partition_columns, [], len(files), sum(file.size for file in files), action.configuration),
        *(protocol.min_reader_version, protocol.min_writer_version, sorted(features.list_features(protocol))),
    )
    return build_result(parse_schema(_DETAIL_COLUMNS).fields, [row])


def _build_history_row(record: CommitRecord, fields: Sequence[Any]) -> list[Any]:
    """`commitInfo` may have any JSON, so a value of an unexpected type becomes null."""
    row: list[Any] = [record.version, record.timestamp * 1000]
    for field in fields:
        value, kind = record.commit_info.get(field.name), field.dataType.typeName()
        if not isinstance(value, _JSON_CLASSES[kind]):
            row.append(None)
        elif isinstance(value, dict):
            texts = {key: item if isinstance(item, str) else json.dumps(item) for key, item in value.items()}
            row.append(texts if kind == "map" else tuple(map(texts.get, field.dataType.names)))
        else:
            row.append(value)
    return row
