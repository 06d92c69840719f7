"""Compressed chunks, which only executors on several machines exchange."""

import random

import pyarrow as pa
import pytest

from sparkish.sql.execution.chunks import ChunkEncoder, decode_chunk


@pytest.mark.parametrize(
    ("value", "is_compressed"),
    [(b"a" * 50_000, True), (random.Random(0).randbytes(50_000), False)],
    ids=["repeated", "random"],
)
def test_a_chunk_is_compressed_only_if_that_shrinks_it(value, is_compressed):
    batch = pa.record_batch({"value": [value, None]})
    chunk = ChunkEncoder(compresses=True).encode_batch(batch)
    assert (len(chunk) < len(value)) == is_compressed
    assert decode_chunk(chunk, batch.schema).equals(batch)
