"""The values of a session's `spark.sql.*` keys, as the analyzer and the planner read them."""

from collections.abc import Mapping
from typing import TypeVar

import msgspec

from sparkish.settings import sql as keys
from sparkish.settings import storage
from sparkish.settings.registry import check_query_conf, get_settings_by_key
from sparkish.settings.setting import Setting

T = TypeVar("T")


def _declare_field(setting: Setting[T]) -> T:
    return msgspec.field(name=setting.key, default=setting.read({}))


class SqlSettings(msgspec.Struct, frozen=True, kw_only=True):
    """An immutable snapshot. Each field has the parsed value of one key, which `settings/sql.py` defines."""

    is_ansi: bool = _declare_field(keys.ANSI)
    # An IANA name, or an offset such as "+05:30".
    time_zone: str = _declare_field(keys.TIME_ZONE)
    # CORRECTED, EXCEPTION or LEGACY.
    time_parser_policy: str = _declare_field(keys.TIME_PARSER_POLICY)
    is_case_sensitive: bool = _declare_field(keys.CASE_SENSITIVE)
    current_catalog: str = _declare_field(keys.DEFAULT_CATALOG)
    current_database: str = _declare_field(keys.DEFAULT_DATABASE)
    # EXCEPTION or LAST_WIN.
    map_key_dedup_policy: str = _declare_field(keys.MAP_KEY_DEDUP_POLICY)
    has_legacy_size_of_null: bool = _declare_field(keys.LEGACY_SIZE_OF_NULL)

    shuffle_partition_count: int = _declare_field(keys.SHUFFLE_PARTITIONS)
    is_adaptive: bool = _declare_field(keys.ADAPTIVE)
    coalesces_partitions: bool = _declare_field(keys.COALESCE_PARTITIONS)
    splits_skewed_joins: bool = _declare_field(keys.SKEW_JOIN)
    advisory_partition_bytes: int = _declare_field(keys.ADVISORY_PARTITION_SIZE)
    # A negative value disables broadcast joins that have no hint.
    broadcast_threshold_bytes: int = _declare_field(keys.BROADCAST_THRESHOLD)
    # If true, a plan has exchanges even where one task would be faster.
    forces_exchanges: bool = _declare_field(keys.FORCE_EXCHANGES)

    max_partition_bytes: int = _declare_field(keys.MAX_PARTITION_SIZE)
    file_open_cost_bytes: int = _declare_field(keys.FILE_OPEN_COST)
    ignores_corrupt_files: bool = _declare_field(storage.SQL_IGNORE_CORRUPT_FILES)
    ignores_missing_files: bool = _declare_field(storage.SQL_IGNORE_MISSING_FILES)
    max_records_per_file: int = _declare_field(keys.MAX_RECORDS_PER_FILE)
    infers_partition_types: bool = _declare_field(keys.PARTITION_TYPE_INFERENCE)
    partition_overwrite_mode: str = _declare_field(keys.PARTITION_OVERWRITE_MODE)
    merges_parquet_schemas: bool = _declare_field(keys.PARQUET_MERGE_SCHEMA)
    reads_parquet_binary_as_string: bool = _declare_field(keys.PARQUET_BINARY_AS_STRING)
    reads_parquet_nanos_as_long: bool = _declare_field(keys.PARQUET_NANOS_AS_LONG)
    parquet_codec: str = _declare_field(keys.PARQUET_CODEC)
    # Each is CORRECTED, EXCEPTION or LEGACY.
    datetime_read_rebase_mode: str = _declare_field(keys.DATETIME_REBASE_IN_READ)
    int96_read_rebase_mode: str = _declare_field(keys.INT96_REBASE_IN_READ)
    datetime_write_rebase_mode: str = _declare_field(keys.DATETIME_REBASE_IN_WRITE)
    int96_write_rebase_mode: str = _declare_field(keys.INT96_REBASE_IN_WRITE)
    corrupt_record_column: str = _declare_field(keys.CORRUPT_RECORD_COLUMN)
    omits_null_json_fields: bool = _declare_field(keys.JSON_IGNORE_NULL_FIELDS)

    max_records_per_batch: int = _declare_field(keys.MAX_RECORDS_PER_BATCH)
    has_binary_as_bytes: bool = _declare_field(keys.BINARY_AS_BYTES)
    converts_pandas_safely: bool = _declare_field(keys.SAFE_PANDAS_CONVERSION)
    infers_dict_as_struct: bool = _declare_field(keys.NESTED_DICT_AS_STRUCT)
    infers_array_from_first_element: bool = _declare_field(keys.ARRAY_TYPE_FROM_FIRST_ELEMENT)
    infers_map_from_first_pair: bool = _declare_field(keys.MAP_TYPE_FROM_FIRST_PAIR)

    @property
    def adapts_partitions(self) -> bool:
        """Whether the planner may choose the partitions of a stage by their cost."""
        return self.is_adaptive and self.coalesces_partitions and not self.forces_exchanges


def read_sql_settings(conf: Mapping[str, str]) -> SqlSettings:
    """Return the snapshot of `conf`. Raise `SettingError` for a key that queries cannot honour."""
    check_query_conf(conf)
    settings = get_settings_by_key()
    fields = zip(SqlSettings.__struct_fields__, SqlSettings.__struct_encode_fields__, strict=True)
    return SqlSettings(**{name: settings[key].read(conf) for name, key in fields if key in settings})
