"""Reads and builds the `metadata.json` files of the metastores that leave this to their clients."""

import gzip
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import pydantic
from pyiceberg.exceptions import ValidationError
from pyiceberg.table.metadata import TableMetadata, TableMetadataUtil, new_table_metadata
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.table.update import TableUpdate, update_table_metadata

from sparkish.errors import UnsupportedError
from sparkish.sql.errors import AnalysisError
from sparkish.sql.iceberg.metastores.interface import CommitRejectedError, NewTable, TableState
from sparkish.sql.iceberg.storage import TableStorage

_GZIP_MAGIC = b"\x1f\x8b"


@contextmanager
def convert_parse_errors(source: str) -> Iterator[None]:
    """Raise `UnsupportedError` for metadata that `pyiceberg` rejects. Its input may hold credentials."""
    try:
        yield
    except (ValidationError, pydantic.ValidationError) as error:
        cause = error.__cause__ or error
        if isinstance(cause, pydantic.ValidationError):
            detail = "; ".join(sorted({item["msg"] for item in cause.errors()})[:3])
        else:
            detail = str(cause)
        raise UnsupportedError(f"The Iceberg metadata of {source} is not supported: {detail}") from None


def read_metadata(storage: TableStorage, location: str) -> TableMetadata:
    content = storage.read_file(location)
    if content.startswith(_GZIP_MAGIC):
        content = gzip.decompress(content)
    with convert_parse_errors(location):
        return TableMetadataUtil.parse_raw(content.decode())


def build_initial_metadata(new_table: NewTable, location: str) -> TableMetadata:
    properties = dict(new_table.properties)
    return new_table_metadata(new_table.schema, new_table.spec, UNSORTED_SORT_ORDER, location, properties)


def build_next_metadata(table: TableState, updates: Sequence[TableUpdate]) -> TableMetadata:
    try:
        metadata = update_table_metadata(
            table.metadata, tuple(updates), metadata_location=table.metadata_location
        )
    except (ValueError, ValidationError) as error:
        raise CommitRejectedError("INVALID_TABLE_CHANGE", f"Cannot change {table.name}: {error}") from None
    return _trim_snapshot_log(table.metadata, metadata)


def _trim_snapshot_log(old: TableMetadata, new: TableMetadata) -> TableMetadata:
    """Drop the entries before an expired one. Time travel into the gap would find an earlier snapshot."""
    snapshot_ids = {snapshot.snapshot_id for snapshot in new.snapshots}
    gaps = [entry.timestamp_ms for entry in old.snapshot_log if entry.snapshot_id not in snapshot_ids]
    if not gaps:
        return new
    return new.model_copy(update={"snapshot_log": [e for e in new.snapshot_log if e.timestamp_ms > gaps[-1]]})


def encode_metadata(metadata: TableMetadata, properties: Mapping[str, str]) -> tuple[bytes, str]:
    """Return the content of a metadata file, and the end of its name."""
    content = metadata.model_dump_json().encode()
    if properties.get("write.metadata.compression-codec", "").lower() == "gzip":
        return gzip.compress(content), ".gz.metadata.json"
    return content, ".metadata.json"


def remove_expired_metadata(old_table: TableState, metadata: TableMetadata) -> None:
    """Delete the files that a commit dropped from the metadata log, if the table asks for that."""
    if metadata.properties.get("write.metadata.delete-after-commit.enabled", "").lower() == "true":
        old_files, kept_files = (
            {entry.metadata_file for entry in version.metadata_log}
            for version in (old_table.metadata, metadata)
        )
        old_table.storage.remove_unused_files(old_files - kept_files)


def join_location(directory: str, names: Sequence[str]) -> str:
    """Return the location of the namespace or table `names`, which must stay below `directory`."""
    for name in names:
        if name in ("", ".", "..") or "/" in name or "\0" in name:
            raise AnalysisError("INVALID_SCHEMA_OR_RELATION_NAME", f"`{name}` cannot name a directory.")
    return "/".join((directory.rstrip("/"), *names))
