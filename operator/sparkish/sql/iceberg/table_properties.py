"""The table properties and write options that affect a write, and the refusal of those that cannot."""

import re
import sys
from collections.abc import Iterator, Mapping

from pyiceberg import types
from pyiceberg.schema import Schema

from sparkish.errors import UnsupportedError
from sparkish.settings.registry import warn_once
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.records.options import Options
from sparkish.sql.iceberg.schemas import list_child_fields
from sparkish.sql.iceberg.tasks.metrics import MetricsMode

DEFAULT_CODEC = "zstd"
# By property or by option: the supported values.
_RESTRICTED_PROPERTIES = {
    "format-version": ("1", "2"),
    "write.format.default": ("parquet",),
    "write.parquet.compression-codec": ("zstd", "snappy", "gzip", "brotli", "lz4", "uncompressed"),
    "write.distribution-mode": ("none", "hash", "range"),
    "write.location-provider.impl": (),
    "write.folder-storage.path": (),
    "write.object-storage.path": (),
    "encryption.key-id": (),
    **{
        f"write.{name}.isolation-level": ("serializable", "snapshot")
        for name in ("delete", "update", "merge")
    },
}
_RESTRICTED_OPTIONS = {
    "write-format": ("parquet",),
    "validate-from-snapshot-id": (),
    "output-spec-id": (),
}
# These change how files are laid out or encoded, and never which rows a table has.
_IGNORED_PROPERTY = re.compile(
    r"write\.parquet\.(compression-level|row-group-|page-|dict-|bloom-filter-).*"
    r"|write\.object-storage\.enabled=true|write\.(delete|update|merge)\.mode=merge-on-read"
)
_METRICS_MODE = re.compile(r"none|counts|full|truncate\(([1-9]\d*)\)")
_METRICS_PREFIX = "write.metadata.metrics."


def check_properties(properties: Mapping[str, str]) -> None:
    """Raise `UnsupportedError` if a table with `properties` cannot be written correctly."""
    for key, value in properties.items():
        if value.lower() not in _RESTRICTED_PROPERTIES.get(key, (value.lower(),)):
            raise UnsupportedError(f"Writing an Iceberg table with {key}={value} is not supported.")
        if _IGNORED_PROPERTY.fullmatch(f"{key}={value}"):
            warn_once(f"The Iceberg table property {key}={value} has no effect on Sparkish's writes.")


def check_write_options(options: Options) -> None:
    options.reject_unsupported(_RESTRICTED_OPTIONS)
    if options.find("compression-level") is not None:
        warn_once("The Iceberg write option compression-level has no effect.")


def require_garbage_collection(properties: Mapping[str, str], operation: str) -> None:
    if not get_boolean(properties, "gc.enabled", True):
        raise UnsupportedError(
            f"{operation} is not allowed with gc.enabled=false: other tables may share files."
        )


def get_target_file_size(properties: Mapping[str, str], options: Options) -> int:
    default = get_integer(properties, "write.target-file-size-bytes", 512 << 20)
    return max(1, options.get_integer("target-file-size-bytes", default))


def get_integer(properties: Mapping[str, str], key: str, default: int) -> int:
    try:
        return int(properties.get(key, default))
    except ValueError:
        raise AnalysisError(
            "INVALID_PROPERTY_VALUE", f"The table property {key} must be an integer, not {properties[key]!r}."
        ) from None


def get_boolean(properties: Mapping[str, str], key: str, default: bool) -> bool:
    return properties.get(key, str(default)).lower() == "true"


def list_metrics_modes(schema: Schema, properties: Mapping[str, str]) -> list[MetricsMode]:
    """Return the mode of each Parquet column of `schema`."""
    column_limit = get_integer(properties, f"{_METRICS_PREFIX}max-inferred-column-defaults", 100)

    def list_modes(field: types.NestedField, default: str, is_repeated: bool) -> Iterator[MetricsMode]:
        data_type = field.field_type
        for child in list_child_fields(data_type):
            yield from list_modes(child, default, is_repeated or not data_type.is_struct)
        if data_type.is_primitive:
            key = f"{_METRICS_PREFIX}column.{schema.find_column_name(field.field_id)}"
            yield _parse_metrics_mode(field.field_id, "none" if is_repeated else properties.get(key, default))

    modes: list[MetricsMode] = []
    for index, field in enumerate(schema.fields):
        inferred = "truncate(16)" if index < column_limit else "none"
        modes += list_modes(field, properties.get(f"{_METRICS_PREFIX}default", inferred), False)
    return modes


def _parse_metrics_mode(field_id: int, text: str) -> MetricsMode:
    match = _METRICS_MODE.fullmatch(text.lower())
    if not match:
        raise AnalysisError(
            "INVALID_PROPERTY_VALUE",
            f"A metrics mode must be none, counts, truncate(N) or full, not {text!r}.",
        )
    return MetricsMode(
        field_id, match[0] != "none", sys.maxsize if match[0] == "full" else int(match[1] or 0)
    )
