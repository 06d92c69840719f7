"""The actions of a commit file, as the Delta protocol defines them. Unknown fields are ignored."""

from collections.abc import Iterable
from typing import Any

import msgspec


class _Record(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    pass


class Protocol(_Record, frozen=True):
    min_reader_version: int
    min_writer_version: int
    reader_features: list[str] | None = None
    writer_features: list[str] | None = None


class Metadata(_Record, frozen=True):
    id: str
    format: dict[str, Any]
    schema_string: str
    partition_columns: list[str]
    configuration: dict[str, str]
    name: str | None = None
    description: str | None = None
    created_time: int | None = None


class DeletionVector(_Record, frozen=True):
    # `i` is inline, `u` is a file in the table's directory, and `p` is a file with an absolute URI.
    storage_type: str
    path_or_inline_dv: str
    size_in_bytes: int
    cardinality: int
    offset: int | None = None


class AddFile(_Record, frozen=True):
    # A URI, which is usually relative to the table's directory.
    path: str
    partition_values: dict[str, str | None]
    size: int
    modification_time: int
    data_change: bool
    stats: str | None = None
    deletion_vector: DeletionVector | None = None


class RemoveFile(_Record, frozen=True):
    """It removes the `AddFile` that has the same `path` and the same `deletion_vector`."""

    path: str
    data_change: bool
    deletion_timestamp: int | None = None
    extended_file_metadata: bool | None = None
    partition_values: dict[str, str | None] | None = None
    size: int | None = None
    deletion_vector: DeletionVector | None = None


class ChangeFile(_Record, frozen=True):
    """A file of the change data feed. If a commit has one, its other files are not part of the feed."""

    path: str
    partition_values: dict[str, str | None]
    size: int
    data_change: bool


class SetTransaction(_Record, frozen=True):
    app_id: str
    version: int
    last_updated: int | None = None


class Action(_Record, frozen=True):
    """One line of a commit file. At most one field is set."""

    # The protocol allows any JSON here.
    commit_info: Any = None
    protocol: Protocol | None = None
    meta_data: Metadata | None = None
    txn: SetTransaction | None = None
    remove: RemoveFile | None = None
    add: AddFile | None = None
    cdc: ChangeFile | None = None


def encode_actions(actions: Iterable[Action]) -> bytes:
    return msgspec.json.Encoder().encode_lines(actions)


def decode_actions(content: bytes) -> list[Action]:
    return msgspec.json.Decoder(Action).decode_lines(content)


def get_commit_info(actions: Iterable[Action]) -> dict[str, Any]:
    return next((action.commit_info for action in actions if isinstance(action.commit_info, dict)), {})
