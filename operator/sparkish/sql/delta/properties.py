"""The `delta.*` table properties that a table may be given, and the parsing of their values."""

import re
from collections.abc import Mapping

from sparkish.errors import UnsupportedError
from sparkish.sql.errors import AnalysisError

CONSTRAINT_PREFIX = "delta.constraints."
FEATURE_PREFIX = "delta.feature."
MAX_COLUMN_ID = "delta.columnMapping.maxColumnId"

_BOOLEAN = "true|false"
_SECONDS_BY_UNIT = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}
_DURATION = rf"(?:interval +)?([0-9]+) +({'|'.join(_SECONDS_BY_UNIT)})s?"
# The pattern of each property's valid values.
_VALUE_PATTERNS = {
    "delta.appendOnly": _BOOLEAN,
    "delta.autoOptimize": _BOOLEAN,
    "delta.autoOptimize.autoCompact": f"{_BOOLEAN}|auto|legacy",
    "delta.autoOptimize.optimizeWrite": _BOOLEAN,
    "delta.checkpoint.writeStatsAsJson": _BOOLEAN,
    "delta.checkpoint.writeStatsAsStruct": _BOOLEAN,
    "delta.checkpointInterval": "[1-9][0-9]*",
    "delta.checkpointPolicy": "classic|v2",
    "delta.columnMapping.mode": "none|name|id",
    MAX_COLUMN_ID: "[0-9]+",
    "delta.dataSkippingNumIndexedCols": "-1|[0-9]+",
    "delta.dataSkippingStatsColumns": ".*",
    "delta.deletedFileRetentionDuration": _DURATION,
    "delta.enableChangeDataFeed": _BOOLEAN,
    "delta.enableDeletionVectors": _BOOLEAN,
    "delta.enableExpiredLogCleanup": _BOOLEAN,
    "delta.enableInCommitTimestamps": _BOOLEAN,
    "delta.enableRowTracking": _BOOLEAN,
    "delta.enableTypeWidening": _BOOLEAN,
    "delta.isolationLevel": "Serializable|WriteSerializable",
    "delta.logRetentionDuration": _DURATION,
    "delta.minReaderVersion": "[1-3]",
    "delta.minWriterVersion": "[1-7]",
    "delta.parquet.compression.codec": "uncompressed|none|snappy|gzip|zstd|lz4_raw",
    "delta.setTransactionRetentionDuration": _DURATION,
    "delta.targetFileSize": "([1-9][0-9]*) *([kmg]?)b?",
}
_KEYS_BY_LOWERCASE = {key.lower(): key for key in _VALUE_PATTERNS}


def normalize_key(key: str) -> str:
    """Return the standard spelling of `key`. Only Delta's own keys are case-insensitive."""
    return (
        key.lower() if key.lower().startswith(CONSTRAINT_PREFIX) else _KEYS_BY_LOWERCASE.get(key.lower(), key)
    )


def normalize_properties(properties: Mapping[str, str]) -> dict[str, str]:
    """Validate the `properties` that a user sets, and return them in the spelling that all readers accept."""
    normalized = {}
    for given_key, value in properties.items():
        key = normalize_key(given_key)
        if pattern := _VALUE_PATTERNS.get(key):
            match = _match_value(key, value)
            if pattern == _DURATION:
                value = f"interval {match[1]} {match[2].lower()}s"
            elif pattern == _BOOLEAN or key == "delta.columnMapping.mode":
                value = value.strip().lower()
        elif key.lower().startswith("delta.") and not key.startswith((CONSTRAINT_PREFIX, FEATURE_PREFIX)):
            raise UnsupportedError(f"The Delta table property {key} is not supported.")
        normalized[key] = value
    return normalized


def is_enabled(properties: Mapping[str, str], key: str, default: bool = False) -> bool:
    return properties.get(key, str(default)).lower() == "true"


def read_duration_seconds(properties: Mapping[str, str], key: str, default: str) -> int:
    match = _match_value(key, properties.get(key, default))
    return int(match[1]) * _SECONDS_BY_UNIT[match[2].lower()]


def is_retention_misread(properties: Mapping[str, str], key: str, default_days: int) -> bool:
    """Return whether `deltalake` would apply a shorter retention than the duration `key` specifies.

    It parses only the lowercase form `interval 9 days`, and uses `default_days` for Spark's other forms.
    """
    value = properties.get(key)
    if value is None or (value.startswith("interval ") and re.fullmatch(_DURATION, value)):
        return False
    try:
        return read_duration_seconds(properties, key, value) > default_days * _SECONDS_BY_UNIT["day"]
    except AnalysisError:
        return True


def read_target_file_size(properties: Mapping[str, str]) -> int:
    match = _match_value("delta.targetFileSize", properties.get("delta.targetFileSize", "1g"))
    return int(match[1]) << 10 * ("", "k", "m", "g").index(match[2].lower())


def get_constraints(properties: Mapping[str, str]) -> dict[str, str]:
    """Return the predicates of the CHECK constraints by name."""
    return {
        key[len(CONSTRAINT_PREFIX) :]: value
        for key, value in properties.items()
        if key.lower().startswith(CONSTRAINT_PREFIX)
    }


def _match_value(key: str, value: str) -> re.Match[str]:
    if match := re.fullmatch(_VALUE_PATTERNS[key], value.strip(), re.IGNORECASE):
        return match
    raise AnalysisError(
        "DELTA_INVALID_TABLE_PROPERTY_VALUE",
        f"The table property {key} must match the pattern {_VALUE_PATTERNS[key]}, and {value!r} does not.",
    )
