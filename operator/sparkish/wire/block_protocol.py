"""Block names, and the protocol by which a client reads blocks from a block server.

Shuffle outputs, cached partitions and blobs are all files named `group/member` under one directory. A client
sends a `ReadRanges` frame. The server replies to each range, in order, with a `RANGE_HEADER` and raw bytes.
"""

import re
import struct

from msgspec import Struct

from sparkish.model.blocks import StorageKind

# (size of the whole file, length of the bytes that follow)
RANGE_HEADER = struct.Struct("!qq")
# The file size in a `RANGE_HEADER` if the file cannot be opened. The bytes that follow are the error message.
MISSING_FILE_SIZE = -1
# The length of a `BlockRange` that extends to the end of the file.
READ_TO_END = -1
# A name with this prefix is the absolute path of a node data file instead of a block.
NODE_FILE_PREFIX = "node:"

BLOCK_NAME_PATTERN = re.compile(r"[a-z]+-\d+/\d+")

# (name, offset, length)
BlockRange = tuple[str, int, int]


class ReadRanges(Struct, array_like=True):
    """The only request of the protocol."""

    ranges: list[BlockRange]


def format_group_name(kind: StorageKind, storage_id: int) -> str:
    """Return the name of the directory that has the blocks of one shuffle or cache."""
    return f"{kind}-{storage_id}"


def format_block_name(kind: StorageKind, storage_id: int, member: int) -> str:
    """`member` is the partition of a cached block, or the ID of the task that wrote a shuffle file."""
    return f"{kind}-{storage_id}/{member}"


def parse_block_name(name: str) -> tuple[int, int]:
    """Return `(storage_id, member)`."""
    storage_id, member = name.partition("-")[2].split("/")
    return int(storage_id), int(member)


def format_blob_block_name(blob: str) -> str:
    """Return the name of a blob's only block. The blob's name is the group name."""
    return f"{blob}/0"
