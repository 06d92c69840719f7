"""The checksum that distinguishes a file that grew after it was listed from one replaced by a longer file.

This is a module of its own so that an agent can list node data without importing the storage settings.
"""

import zlib
from typing import BinaryIO

_TAIL_BYTES = 1024


def compute_tail_checksum(stream: BinaryIO, size: int) -> int:
    """Return the CRC-32 of the last `_TAIL_BYTES` before offset `size`, which an append does not change."""
    start = stream.seek(max(0, size - _TAIL_BYTES))
    return zlib.crc32(stream.read(size - start))
