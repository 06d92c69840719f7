"""The optimistic commit loop, which repeats a commit on the latest metadata if another one came first."""

import time
from collections.abc import Callable, Sequence

from pyiceberg.table.update import TableUpdate

from sparkish.errors import UnsupportedError
from sparkish.sql.errors import SqlError
from sparkish.sql.iceberg.metastores.interface import (
    CommitRejectedError,
    StaleMetadataError,
    TableState,
    build_existing_table_error,
)
from sparkish.sql.iceberg.table_properties import get_integer
from sparkish.util.backoff import Backoff


class CommitStateUnknownError(SqlError):
    """A commit may have been applied, so none of its files may be deleted."""

    def __init__(self, table: TableState, cause: Exception) -> None:
        super().__init__(
            "COMMIT_STATE_UNKNOWN",
            f"The commit to the Iceberg table {table.name} may or may not have been applied. Check the "
            f"table's history before you repeat it. Cause: {cause}",
        )


def build_conflict_error(table: TableState, reason: str) -> SqlError:
    return SqlError(
        "CONCURRENT_MODIFICATION",
        f"A concurrent commit to the Iceberg table {table.name} {reason}. This change was not applied; "
        "run it again.",
    )


def commit_updates(
    table: TableState,
    build_updates: Callable[[TableState], Sequence[TableUpdate]],
    snapshot_id: int | None = None,
) -> TableState:
    """Commit what `build_updates` returns for the latest state of `table`. It raises for a conflict.

    If the updates add the snapshot `snapshot_id`, a commit whose response was lost is recognized by it.
    After any `Exception` but `CommitStateUnknownError`, the table is unchanged.
    """
    properties = table.metadata.properties
    deadline = time.monotonic() + get_integer(properties, "commit.retry.total-timeout-ms", 1_800_000) / 1000
    delays = Backoff(
        get_integer(properties, "commit.retry.min-wait-ms", 20) / 1000,
        get_integer(properties, "commit.retry.max-wait-ms", 2000) / 1000,
        jitter=1.0,
    ).iter_delays(max(0, get_integer(properties, "commit.retry.num-retries", 100)))
    # The job that wrote the files may have taken long, and vended credentials may have expired.
    latest = table.load_latest() if table.metadata_location else table
    while True:
        if latest.metadata.table_uuid != table.metadata.table_uuid:
            raise build_conflict_error(table, "has dropped it and created another")
        updates = build_updates(latest)
        if not updates and latest.metadata_location:
            return latest
        try:
            return latest.metastore.commit_table(latest, updates)
        except (CommitRejectedError, UnsupportedError):
            raise
        except StaleMetadataError:
            delay = next(delays, None)
            time.sleep(delay or 0)
        except Exception as error:
            if (found := _reload_table(table)) and _has_snapshot(found, snapshot_id):
                return found
            raise CommitStateUnknownError(table, error) from error
        # A client or a proxy may have repeated a request that had succeeded.
        found = _reload_table(table)
        if found and _has_snapshot(found, snapshot_id):
            return found
        if table.metadata_location is None:
            raise build_existing_table_error(table.name)
        if found is None or delay is None or time.monotonic() > deadline:
            raise build_conflict_error(table, "came first in every attempt that commit.retry.* allows")
        latest = found


def _reload_table(table: TableState) -> TableState | None:
    try:
        return table.metastore.find_table(table.identifier)
    except Exception as error:
        raise CommitStateUnknownError(table, error) from error


def _has_snapshot(table: TableState, snapshot_id: int | None) -> bool:
    return snapshot_id is not None and table.metadata.snapshot_by_id(snapshot_id) is not None
