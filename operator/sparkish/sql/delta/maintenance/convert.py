"""Makes a Delta table of a directory of Parquet files, without rewriting them."""

from pyspark.sql.types import StructType

from sparkish.sql.delta.actions import AddFile
from sparkish.sql.delta.log import encode_path
from sparkish.sql.delta.metadata import create_metadata
from sparkish.sql.delta.options import get_default_properties
from sparkish.sql.delta.partition_values import check_partition_texts, format_partition_texts
from sparkish.sql.delta.provider import create_log
from sparkish.sql.delta.snapshot import find_snapshot
from sparkish.sql.delta.table import format_json
from sparkish.sql.delta.transaction import Commit, Transaction, get_time_millis
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.records.options import Options
from sparkish.sql.sources.file_format import FileErrorPolicy
from sparkish.sql.sources.file_index import list_file_index
from sparkish.sql.sources.parquet.format import ParquetFormat
from sparkish.sql.syntax.table_definition import TableDefinition, Transform
from sparkish.sql.tables.table import TableSession
from sparkish.sql.types.nested import make_nullable


def convert_directory(session: TableSession, location: str, partition_schema: StructType) -> None:
    """Do nothing if `location` is already a Delta table."""
    log = create_log(session, location)
    if find_snapshot(log):
        return
    options = Options({"mergeSchema": "true"})
    index = list_file_index(session.context, session.settings, [location], partition_schema, options)
    index = index.select_files([position for position, file in enumerate(index.files) if file.size])
    file_format = ParquetFormat(session.context, session.settings, options, FileErrorPolicy())
    data_schema = file_format.infer_schema(index.files)
    if data_schema is None or not all(file.path.startswith(f"{log.directory}/") for file in index.files):
        raise AnalysisError("DELTA_EMPTY_DIRECTORY", f"{log.url} is not a directory of Parquet files.")
    names = index.partition_schema.names
    lowercase_names = [name.lower() for name in names]
    if lowercase_names != [name.lower() for name in partition_schema.names]:
        raise AnalysisError(
            "DELTA_UNEXPECTED_NUM_PARTITION_COLUMNS_FROM_FILE_NAME",
            f"{log.url} is partitioned by ({', '.join(names)}). List exactly these columns, with their "
            "types, in PARTITIONED BY.",
        )
    fields = [field for field in data_schema if field.name.lower() not in lowercase_names]
    definition = TableDefinition(
        schema=None,
        partitioning=tuple(Transform("identity", (name,)) for name in names),
        # The files have no field ids or physical names.
        properties=get_default_properties(session.conf.values) | {"delta.columnMapping.mode": "none"},
    )
    schema = make_nullable(StructType([*fields, *index.partition_schema]))
    metadata = create_metadata(log.url, definition, schema, None)
    added_files = []
    for file, texts in zip(index.files, format_partition_texts(index), strict=True):
        check_partition_texts(metadata.partition_fields, texts)
        path = encode_path(file.path.removeprefix(f"{log.directory}/"))
        added_files.append(
            AddFile(path, dict(zip(names, texts, strict=True)), file.size, get_time_millis(), True)
        )
    commit = Commit(
        operation="CONVERT",
        parameters={"partitionedBy": format_json(names), "collectStats": "false", "sourceFormat": "parquet"},
        metrics={"numConvertedFiles": len(added_files)},
        metadata=metadata,
        added_files=added_files,
    )
    Transaction(log, None, commit).run()
