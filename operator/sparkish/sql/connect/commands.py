"""Runs Spark Connect's commands that produce no rows: writes, checkpoints and the creation of views."""

from typing import TYPE_CHECKING, Any, cast

from pyspark.sql.connect import proto

from sparkish.api.storagelevel import StorageLevel
from sparkish.errors import UnsupportedError
from sparkish.sql.analyzer.scope import AnalyzedRelation
from sparkish.sql.connect.expressions import ExpressionConverter
from sparkish.sql.errors import AnalysisError
from sparkish.sql.optimizer.statistics import estimate_statistics
from sparkish.sql.parser.entry_points import parse_multipart_name
from sparkish.sql.planner.cache import CachedSource, encode_batches
from sparkish.sql.planner.tracking import track_query
from sparkish.sql.session_state import SessionState
from sparkish.sql.syntax import relations as rel

if TYPE_CHECKING:
    from sparkish.sql.statements.writes.save import SaveMode
    from sparkish.sql.statements.writes.write_to import WriteAction

_SAVE_MODES: dict[int, "SaveMode"] = {
    proto.WriteOperation.SAVE_MODE_UNSPECIFIED: "errorifexists",
    proto.WriteOperation.SAVE_MODE_ERROR_IF_EXISTS: "errorifexists",
    proto.WriteOperation.SAVE_MODE_APPEND: "append",
    proto.WriteOperation.SAVE_MODE_OVERWRITE: "overwrite",
    proto.WriteOperation.SAVE_MODE_IGNORE: "ignore",
}
# The methods of `DataFrameWriter` that set these fields.
_UNSUPPORTED_WRITE_FIELDS = {
    "bucket_by": "bucketBy",
    "sort_column_names": "sortBy",
    "clustering_columns": "clusterBy",
    "with_schema_evolution": "withSchemaEvolution",
}


def create_view(session: SessionState, analyzed: AnalyzedRelation, message: Any) -> None:
    parts = parse_multipart_name(message.name)
    if len(parts) > 1:
        raise AnalysisError(
            "TEMP_VIEW_NAME_TOO_MANY_NAME_PARTS", f"The name of the temporary view {message.name} has a dot."
        )
    session.catalog.create_view(parts[0], lambda _: analyzed, message.is_global, message.replace)


def write_rows(session: SessionState, analyzed: AnalyzedRelation, message: proto.WriteOperation) -> None:
    """Run an action of `DataFrameWriter`."""
    # Imported here: many programs write nothing.
    from sparkish.sql.statements.writes import save

    _reject_unsupported_fields(message)
    request = save.Save(
        data=analyzed,
        format=message.source or None,
        mode=_SAVE_MODES[message.mode],
        options=dict(message.options),
        partition_names=tuple(message.partitioning_columns),
    )
    if not message.HasField("table"):
        save.save_to_path(session, request, message.path or None)
    elif message.table.save_method == message.table.TABLE_SAVE_METHOD_INSERT_INTO:
        save.insert_into_table(session, request, parse_multipart_name(message.table.table_name))
    else:
        save.save_as_table(session, request, parse_multipart_name(message.table.table_name))


def write_to_table(
    session: SessionState, analyzed: AnalyzedRelation, message: proto.WriteOperationV2
) -> None:
    """Run an action of `DataFrameWriterV2`."""
    from sparkish.sql.statements.writes.write_to import WriteTo, run_write_to

    _reject_unsupported_fields(message)
    convert = ExpressionConverter({}).convert
    request = WriteTo(
        data=analyzed,
        name=parse_multipart_name(message.table_name),
        action=cast("WriteAction", message.Mode.Name(message.mode).removeprefix("MODE_").lower()),
        provider=message.provider or None,
        partitioning=[convert(column) for column in message.partitioning_columns],
        options=dict(message.options),
        properties=dict(message.table_properties),
        condition=convert(message.overwrite_condition) if message.HasField("overwrite_condition") else None,
    )
    run_write_to(session, request)


def _reject_unsupported_fields(message: proto.WriteOperation | proto.WriteOperationV2) -> None:
    for field, _ in message.ListFields():
        if field.name in _UNSUPPORTED_WRITE_FIELDS:
            raise UnsupportedError(
                f"DataFrameWriter.{_UNSUPPORTED_WRITE_FIELDS[field.name]} is not supported."
            )


def checkpoint_rows(
    session: SessionState,
    analyzed: AnalyzedRelation,
    is_local: bool,
    is_eager: bool,
    level: StorageLevel | None,
) -> rel.Relation:
    """Return a relation that reads the rows of `analyzed` from a checkpointed RDD."""
    with track_query(session.context):
        rdd = session.create_executor().build_rdd(analyzed.plan, encode_batches, destination="Checkpoint")
        if level is not None:
            rdd.persist(level)
        if is_local:
            rdd.localCheckpoint()
        else:
            rdd.checkpoint()
        if is_eager:
            rdd.count()
    source = CachedSource(analyzed.plan, estimate_statistics(analyzed.plan), rdd)
    source.schema = analyzed.schema
    return rel.Source(source)
