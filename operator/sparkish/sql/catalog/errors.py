"""The errors about missing and existing objects that several catalog modules raise."""

from collections.abc import Mapping, Sequence

from sparkish.sql.catalog.metastore import CATALOG_NAME
from sparkish.sql.errors import AnalysisError
from sparkish.sql.tables.table import TimeTravel
from sparkish.sql.types.ddl import quote_name
from sparkish.storage.urls import redact_url

_TIME_TRAVEL_OPTIONS = frozenset({"versionasof", "timestampasof", "snapshot-id", "as-of-timestamp"})


def format_name(parts: Sequence[str]) -> str:
    """Return a name for a message. A part may be a URL."""
    return quote_name([redact_url(part) for part in parts])


def build_missing_table_error(parts: Sequence[str]) -> AnalysisError:
    return AnalysisError(
        "TABLE_OR_VIEW_NOT_FOUND", f"No table or view is named {_describe_missing_name(parts)}"
    )


def build_existing_table_error(parts: Sequence[str]) -> AnalysisError:
    return AnalysisError(
        "TABLE_OR_VIEW_ALREADY_EXISTS",
        f"The table or view {format_name(parts)} already exists. Drop or replace it, or choose another name.",
    )


def build_missing_database_error(parts: Sequence[str]) -> AnalysisError:
    return AnalysisError("SCHEMA_NOT_FOUND", f"There is no database {_describe_missing_name(parts)}")


def _describe_missing_name(parts: Sequence[str]) -> str:
    if parts[0] != CATALOG_NAME:
        return f"{format_name(parts)}."
    return (
        f"{format_name(parts)}. This catalog has only what this app has created: there is no Hive metastore."
    )


def build_operation_error(table_name: str, operation: str) -> AnalysisError:
    return AnalysisError(
        "UNSUPPORTED_FEATURE.TABLE_OPERATION", f"The table {table_name} does not support {operation}."
    )


def reject_time_travel(name: str, options: Mapping[str, str], time_travel: TimeTravel | None) -> None:
    """Raise if a read asks for a version of `name`, which has none."""
    if time_travel or _TIME_TRAVEL_OPTIONS.intersection(map(str.lower, options)):
        raise AnalysisError(
            "UNSUPPORTED_FEATURE.TIME_TRAVEL",
            f"{name} has no versions. Time travel needs a Delta or Iceberg table.",
        )
