"""The keys of DataFrames and SQL. Each session has its own values, which `spark.conf.set` can change."""

import os
import re
from collections.abc import Callable

from sparkish.settings.setting import Setting, make_int_parser, make_size_parser, parse_boolean

_parse_size = make_size_parser("b")


def find_system_time_zone() -> str:
    """Return the name of the zone that `TZ` or /etc/localtime selects, or else `UTC`."""
    name = os.environ.get("TZ", "").removeprefix(":") or "/etc/localtime"
    if os.path.isabs(name):
        name = os.path.realpath(name).partition("/zoneinfo/")[2]
    return name if _is_region(name) else "UTC"


def _is_region(name: str) -> bool:
    import zoneinfo

    try:
        zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return False
    return True


def _parse_time_zone(text: str) -> str:
    # An offset, or one of Java's three-letter ids.
    if re.fullmatch(r"Z|[A-Z]{3}|(UTC|GMT|UT)?[+-]\d{1,2}(:?\d{1,2}){0,2}", text) or _is_region(text):
        return text
    if text:
        raise ValueError("expected a region such as Europe/Paris, or an offset such as +05:30")
    return find_system_time_zone()


def _parse_size_or_negative(text: str) -> int:
    return -_parse_size(text[1:]) if text.startswith("-") else _parse_size(text)


def _parse_positive_size(text: str) -> int:
    if not (size := _parse_size(text)):
        raise ValueError("expected a size above zero")
    return size


def _make_choice_parser(*choices: str) -> Callable[[str], str]:
    """Return a parser that accepts `choices` in any letter case, and returns them as they are spelled."""

    def parse_choice(text: str) -> str:
        for choice in choices:
            if choice.lower() == text.lower():
                return choice
        raise ValueError(f"expected one of {', '.join(choices)}")

    return parse_choice


# Results

ANSI = Setting(
    "spark.sql.ansi.enabled",
    parse_boolean,
    "true",
    "Whether an invalid cast, an overflow or a division by zero raises. `false` is the behaviour of Spark 3.",
)
TIME_ZONE = Setting(
    "spark.sql.session.timeZone",
    _parse_time_zone,
    "",
    "The zone in which timestamps are parsed, formatted and split. By default, the driver's zone.",
)
CASE_SENSITIVE = Setting(
    "spark.sql.caseSensitive",
    parse_boolean,
    "false",
    "Whether the names of columns and views are case-sensitive.",
)
TIME_PARSER_POLICY = Setting(
    "spark.sql.legacy.timeParserPolicy",
    _make_choice_parser("CORRECTED", "EXCEPTION", "LEGACY"),
    "CORRECTED",
    "Which of Spark's parsers applies to a date pattern.",
)
MAP_KEY_DEDUP_POLICY = Setting(
    "spark.sql.mapKeyDedupPolicy",
    _make_choice_parser("EXCEPTION", "LAST_WIN"),
    "EXCEPTION",
    "Whether a duplicate key in a new map raises, or keeps its last value.",
)
LEGACY_SIZE_OF_NULL = Setting(
    "spark.sql.legacy.sizeOfNull",
    parse_boolean,
    "true",
    "Whether `size` of null is -1 when ANSI mode is off.",
)
DEFAULT_CATALOG = Setting(
    "spark.sql.defaultCatalog", str, "spark_catalog", "The current catalog, until `USE` selects another."
)
DEFAULT_DATABASE = Setting(
    "spark.sql.catalog.spark_catalog.defaultDatabase",
    str,
    "default",
    "The current database of `spark_catalog`, until `USE` selects another.",
)

# Planning

SHUFFLE_PARTITIONS = Setting(
    "spark.sql.shuffle.partitions",
    make_int_parser(1),
    "200",
    "The partitions of a join or aggregation, before small ones are coalesced.",
)
ADAPTIVE = Setting(
    "spark.sql.adaptive.enabled", parse_boolean, "true", "Whether the real sizes of shuffles change the plan."
)
COALESCE_PARTITIONS = Setting(
    "spark.sql.adaptive.coalescePartitions.enabled",
    parse_boolean,
    "true",
    "Whether one task reads several small shuffle partitions.",
)
SKEW_JOIN = Setting(
    "spark.sql.adaptive.skewJoin.enabled",
    parse_boolean,
    "true",
    "Whether several tasks share a join's oversized partition.",
)
ADVISORY_PARTITION_SIZE = Setting(
    "spark.sql.adaptive.advisoryPartitionSizeInBytes",
    _parse_positive_size,
    "64m",
    "The target size of a coalesced or split shuffle partition.",
)
BROADCAST_THRESHOLD = Setting(
    "spark.sql.autoBroadcastJoinThreshold",
    _parse_size_or_negative,
    "64m",
    "The largest join side that is broadcast without a hint. `-1` disables such broadcasts.",
)
FORCE_EXCHANGES = Setting(
    "spark.sparkish.sql.forceExchanges",
    parse_boolean,
    "false",
    "Whether a query is distributed even where one task would be faster.",
)

# Files

DEFAULT_SOURCE = Setting(
    "spark.sql.sources.default", str, "parquet", "The format of `load` and `save` when none is given."
)
WAREHOUSE_DIRECTORY = Setting(
    "spark.sql.warehouse.dir", str, "spark-warehouse", "The directory of managed tables."
)
MAX_PARTITION_SIZE = Setting(
    "spark.sql.files.maxPartitionBytes", _parse_positive_size, "128m", "The maximum file bytes per partition."
)
FILE_OPEN_COST = Setting(
    "spark.sql.files.openCostInBytes", _parse_size, "4m", "The size that each file adds to its partition's."
)
MAX_RECORDS_PER_FILE = Setting(
    "spark.sql.files.maxRecordsPerFile",
    int,
    "0",
    "The maximum row count of a written file. Zero or less is no limit.",
)
PARTITION_TYPE_INFERENCE = Setting(
    "spark.sql.sources.partitionColumnTypeInference.enabled",
    parse_boolean,
    "true",
    "Whether the types of partition columns are inferred. Otherwise they are strings.",
)
PARTITION_OVERWRITE_MODE = Setting(
    "spark.sql.sources.partitionOverwriteMode",
    _make_choice_parser("STATIC", "DYNAMIC"),
    "STATIC",
    "`DYNAMIC` overwrites only the partitions that a save writes.",
)
PARQUET_MERGE_SCHEMA = Setting(
    "spark.sql.parquet.mergeSchema",
    parse_boolean,
    "false",
    "Whether the schemas of all Parquet files are merged.",
)


def _define_rebase_mode(name: str, description: str) -> Setting[str]:
    parse_mode = _make_choice_parser("CORRECTED", "EXCEPTION", "LEGACY")
    alias = f"spark.sql.legacy.parquet.{name}"
    return Setting(f"spark.sql.parquet.{name}", parse_mode, "CORRECTED", description, alias)


DATETIME_REBASE_IN_READ = _define_rebase_mode(
    "datetimeRebaseModeInRead",
    "`LEGACY` and `EXCEPTION` make dates before 1582-10-15 and timestamps before 1900 an error, in files "
    "that Spark did not write.",
)
INT96_REBASE_IN_READ = _define_rebase_mode("int96RebaseModeInRead", "As `datetimeRebaseModeInRead`.")
DATETIME_REBASE_IN_WRITE = _define_rebase_mode(
    "datetimeRebaseModeInWrite",
    "`LEGACY` and `EXCEPTION` make writing dates before 1582-10-15 and timestamps before 1900 an error.",
)
INT96_REBASE_IN_WRITE = _define_rebase_mode("int96RebaseModeInWrite", "As `datetimeRebaseModeInWrite`.")
PARQUET_BINARY_AS_STRING = Setting(
    "spark.sql.parquet.binaryAsString",
    parse_boolean,
    "false",
    "Whether binary Parquet columns are read as strings.",
)
PARQUET_NANOS_AS_LONG = Setting(
    "spark.sql.legacy.parquet.nanosAsLong",
    parse_boolean,
    "false",
    "Whether Parquet timestamps in nanoseconds are read as longs.",
)
PARQUET_CODEC = Setting(
    "spark.sql.parquet.compression.codec", str, "snappy", "The default compression of written Parquet files."
)
CORRUPT_RECORD_COLUMN = Setting(
    "spark.sql.columnNameOfCorruptRecord",
    str,
    "_corrupt_record",
    "The column that receives a malformed CSV or JSON record.",
)
JSON_IGNORE_NULL_FIELDS = Setting(
    "spark.sql.jsonGenerator.ignoreNullFields",
    parse_boolean,
    "true",
    "Whether written JSON omits null fields.",
)

# Writing to tables

STORE_ASSIGNMENT_POLICY = Setting(
    "spark.sql.storeAssignmentPolicy",
    _make_choice_parser("ANSI", "LEGACY", "STRICT"),
    "ANSI",
    "Which casts a write to a table applies. `LEGACY` applies any, and `STRICT` only those that cannot fail.",
)
DELTA_AUTO_MERGE = Setting(
    "spark.databricks.delta.schema.autoMerge.enabled",
    parse_boolean,
    "false",
    "Whether writes and `MERGE` add new columns to a Delta table.",
)
DELTA_RETENTION_CHECK = Setting(
    "spark.databricks.delta.retentionDurationCheck.enabled",
    parse_boolean,
    "true",
    "Whether `VACUUM` refuses a retention below the table's own.",
)
DELTA_REPLACE_WHERE_CHECK = Setting(
    "spark.databricks.delta.replaceWhere.constraintCheck.enabled",
    parse_boolean,
    "true",
    "Whether a new row that does not satisfy `replaceWhere` is an error.",
)
DELTA_USER_METADATA = Setting(
    "spark.databricks.delta.commitInfo.userMetadata", str, "", "The default of the option `userMetadata`."
)
DELTA_TXN_APP_ID = Setting(
    "spark.databricks.delta.write.txnAppId", str, "", "The default of the option `txnAppId`."
)
DELTA_TXN_VERSION = Setting(
    "spark.databricks.delta.write.txnVersion", str, "", "The default of the option `txnVersion`."
)
DELTA_TXN_VERSION_RESET = Setting(
    "spark.databricks.delta.write.txnVersion.autoReset.enabled",
    parse_boolean,
    "false",
    "Whether a write unsets the `txnVersion` key that it uses.",
)
DELTA_OPTIMIZE_WRITE = Setting(
    "spark.databricks.delta.optimizeWrite.enabled",
    parse_boolean,
    "false",
    "The default of the option `optimizeWrite`. If it is unset, the table's property applies.",
)
ICEBERG_MERGE_SCHEMA = Setting(
    "spark.sql.iceberg.merge-schema", parse_boolean, "false", "The default of the option `merge-schema`."
)
ICEBERG_CHECK_NULLABILITY = Setting(
    "spark.sql.iceberg.check-nullability",
    parse_boolean,
    "true",
    "The default of the option `check-nullability`.",
)

# Conversion to and from Python

ARROW_UDFS = Setting(
    "spark.sql.execution.pythonUDF.arrow.enabled",
    parse_boolean,
    "true",
    "The default of `udf`'s `useArrow`, which decides how return values are converted.",
)
ARROW_TABLE_FUNCTIONS = Setting(
    "spark.sql.execution.pythonUDTF.arrow.enabled", parse_boolean, "true", "The same for `udtf`."
)
MAX_RECORDS_PER_BATCH = Setting(
    "spark.sql.execution.arrow.maxRecordsPerBatch",
    make_int_parser(-1),
    "10000",
    "The rows that a pandas or Arrow function gets at once. 0 or -1 gives it a whole partition.",
)
BINARY_AS_BYTES = Setting(
    "spark.sql.execution.pyspark.binaryAsBytes",
    parse_boolean,
    "true",
    "Whether collected binary values are `bytes`, and not `bytearray`.",
)
STRUCT_HANDLING_MODE = Setting(
    "spark.sql.execution.pandas.structHandlingMode",
    _make_choice_parser("legacy", "row", "dict"),
    "legacy",
    "What `toPandas` makes of a struct.",
)
SAFE_PANDAS_CONVERSION = Setting(
    "spark.sql.execution.pandas.convertToArrowArraySafely",
    parse_boolean,
    "true",
    "Whether converting a pandas value raises if it overflows or is truncated.",
)
PANDAS_DICT_AS_MAP = Setting(
    "spark.sql.execution.pandas.inferPandasDictAsMap",
    parse_boolean,
    "false",
    "Whether a dict in a pandas DataFrame is inferred as a map, and not as a struct.",
)
NESTED_DICT_AS_STRUCT = Setting(
    "spark.sql.pyspark.inferNestedDictAsStruct.enabled",
    parse_boolean,
    "false",
    "Whether a dict in a row is inferred as a struct, and not as a map.",
)
ARRAY_TYPE_FROM_FIRST_ELEMENT = Setting(
    "spark.sql.pyspark.legacy.inferArrayTypeFromFirstElement.enabled",
    parse_boolean,
    "false",
    "Whether a list's type is inferred from its first element alone.",
)
MAP_TYPE_FROM_FIRST_PAIR = Setting(
    "spark.sql.pyspark.legacy.inferMapTypeFromFirstPair.enabled",
    parse_boolean,
    "false",
    "Whether a dict's type is inferred from its first pair alone.",
)
EAGER_EVALUATION = Setting(
    "spark.sql.repl.eagerEval.enabled", parse_boolean, "false", "Whether a DataFrame's `repr` shows its rows."
)
EAGER_ROW_COUNT = Setting(
    "spark.sql.repl.eagerEval.maxNumRows", make_int_parser(0), "20", "The rows of that `repr`."
)
EAGER_TRUNCATION = Setting(
    "spark.sql.repl.eagerEval.truncate",
    make_int_parser(0),
    "20",
    "The longest value in that `repr`, or 0 for any.",
)
