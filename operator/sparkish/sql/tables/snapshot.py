"""One version of a Delta or Iceberg table, as a list of Parquet files."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import pyarrow as pa
from pyspark.sql.types import StructType

if TYPE_CHECKING:
    from sparkish.sql.sources.file_index import FileIndex
    from sparkish.sql.sources.filters import SourceFilter

# Runs in a task, so it is picklable. It returns the int64 indexes of a file's deleted rows, in any order.
DeletedRowReader = Callable[[], pa.Array]


class DataFile(NamedTuple):
    """What a table's metadata says of one file."""

    # The format's own record, such as Delta's `add` action. It stays in the driver.
    entry: Any
    # Exact, unless the file has deleted rows.
    row_count: int | None
    read_deleted_rows: DeletedRowReader | None = None


class SnapshotFiles(NamedTuple):
    """The files that may have rows for which all of `filters` are true."""

    # Its partition columns have the names and types of the snapshot's `schema`, and are not read from files.
    file_index: FileIndex
    # In the order of `file_index.files`.
    data_files: Sequence[DataFile]
    filters: Sequence[SourceFilter]

    def select_files(self, indexes: Sequence[int]) -> SnapshotFiles:
        data_files = [self.data_files[index] for index in indexes]
        return SnapshotFiles(self.file_index.select_files(indexes), data_files, self.filters)


class Snapshot(Protocol):
    """An immutable version of a table."""

    @property
    def name(self) -> str:
        """The format and the table, for `explain`."""

    @property
    def url(self) -> str:
        """The table's directory, as `normalize_url` returns it."""

    @property
    def schema(self) -> StructType: ...

    @property
    def stored_schema(self) -> StructType:
        """`schema`, with the field names that the files use.

        A field with `FIELD_ID_KEY` in its metadata is matched by that id, in a file that has ids.
        """

    def list_files(self, filters: Sequence[SourceFilter]) -> SnapshotFiles: ...
