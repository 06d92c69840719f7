"""Size estimates, batch boundaries and the encoding of rows."""

import dataclasses
import enum
import math
import struct
from collections import namedtuple
from itertools import chain, repeat
from xml.etree import ElementTree

import cloudpickle
import numpy
import pytest

from sparkish.compute.serialization.codec import decode_rows, encode_rows
from sparkish.compute.sizing.batches import batch_pairs, split_into_batches
from sparkish.compute.sizing.estimator import estimate_size
from sparkish.compute.spill import decode_stream, encode_stream

LARGE_TEXT = "x" * 1_000_000


@dataclasses.dataclass(slots=True)
class Base:
    text: str


@dataclasses.dataclass(slots=True)
class Child(Base):
    number: int


LARGE_ROWS = {
    "text": LARGE_TEXT,
    "one field of a record": ("key", {**dict.fromkeys("abcdefghijk"), "body": LARGE_TEXT}),
    "one item of a long list": [*range(5000), LARGE_TEXT, *range(5000)],
    "one key of a long dict": dict.fromkeys([*range(50), LARGE_TEXT]),
    "one item of a set": {*range(50), LARGE_TEXT},
    "one field of many records": [(1, "a")] * 50 + [(1, LARGE_TEXT)] + [(1, "a")] * 50,
    "deep field": [[[[[[[[[[LARGE_TEXT]]]]]]]]]],
    "named tuple": namedtuple("Pair", "key value")(1, LARGE_TEXT),
    "closure": (lambda text: lambda: text)(LARGE_TEXT),
    "inherited slots": Child(LARGE_TEXT, 1),
    "number": 1 << 8_000_000,
    "array": numpy.zeros(200_000)[1:],
    "array of objects": numpy.array([LARGE_TEXT], dtype=object),
    "extension type": ElementTree.fromstring(f"<a>{LARGE_TEXT}</a>"),
}


@pytest.mark.parametrize("row_name", LARGE_ROWS)
def test_large_rows_form_short_batches_even_after_a_small_row(row_name):
    rows = (cloudpickle.loads(cloudpickle.dumps(LARGE_ROWS[row_name])) for _ in range(20))
    lengths = [len(batch) for batch, _ in split_into_batches(chain(["header"], rows))]
    assert sum(lengths) == 21 and max(lengths) <= 2


def test_rows_that_share_a_large_container_form_one_batch():
    table = dict.fromkeys(range(20_000))
    assert [len(batch.keys) for batch in batch_pairs((key, table) for key in range(1000))] == [1000]


@pytest.mark.parametrize("small_row", [1, "a", b"a", 0.5, None, (1, "a"), [1], {"a": 1}, Child("a", 1)])
def test_a_large_row_ends_its_batch_for_any_shape_of_the_other_rows(small_row):
    for large_row in LARGE_ROWS.values():
        rows = [*[small_row] * 100, large_row, small_row]
        assert [len(batch) for batch, _ in split_into_batches(rows)] == [101, 1]
        assert [len(batch.keys) for batch in batch_pairs(enumerate(rows))] == [101, 1]


def test_cycles_and_shared_containers_are_measured_in_bounded_time():
    nodes = [[] for _ in range(10)]
    for node in nodes:
        node += nodes
    doubled = ()
    for _ in range(200):
        doubled = (doubled, doubled)
    assert 0 < estimate_size(nodes) < 1e7 and 0 < estimate_size(doubled) < 1e7


def test_a_subclass_of_int_among_numbers_keeps_its_class():
    color = enum.IntEnum("Color", "RED").RED
    assert list(map(repr, decode_stream(encode_stream([7, color])))) == ["7", "<Color.RED: 1>"]


@pytest.mark.parametrize(
    "other_row",
    [
        (-0.0, 2**200, b"", ("b", math.inf)),
        (math.nan, -1, b"12345678", ("b", -0.0)),
        (1, 2, b"a", ("a", 0.5)),
        (None, 2, b"a", ("a", 0.5)),
        (numpy.float64(0.5), 2, b"a", ("a", 0.5)),
        (0.5, True, b"a", ("a", 0.5)),
        (0.5, enum.IntEnum("Color", "RED").RED, b"a", ("a", 0.5)),
        (0.5, 2, b"a", ("a", [])),
        (0.5, 2, b"a"),
        [0.5, 2, b"a", ("a", 0.5)],
        namedtuple("Record", "a b c d")(0.5, 2, b"a", ("a", 0.5)),
        "abcd",
        None,
    ],
)
def test_a_stream_of_tuples_keeps_the_types_of_a_row_that_differs(other_row):
    rows = [(index / 7, index, b"a", ("a", 0.5)) for index in range(1500)]
    for expected in [other_row], [other_row, *rows], [*rows, other_row], [*rows[:9], other_row, *rows]:
        assert list(map(repr, decode_stream(encode_stream(expected)))) == list(map(repr, expected))


def test_a_stream_keeps_the_bits_of_floats():
    packed_rows = [struct.pack("<Q", bits) for bits in (0, 1, 1 << 63, 0x7FF8 << 48 | 5, 0xFFF8 << 48)]
    rows = decode_stream(encode_stream(struct.unpack("<d", packed) for packed in packed_rows))
    assert [struct.pack("<d", *row) for row in rows] == packed_rows


def test_tuples_of_floats_are_encoded_as_columns():
    rows = [(index / 7, index / 3) for index in range(100)]
    assert len(b"".join(encode_stream(rows))) < 17 * len(rows)


@pytest.mark.parametrize("row_count", [0, 1, 2, 3, 4, 1024, 1025, 3000])
def test_encoded_rows_round_trip_in_order(row_count):
    rows = [
        {"text": LARGE_TEXT + str(index)} if index in (1, 2000) else (index, "a")
        for index in range(row_count)
    ]
    for expected in rows, rows[1:]:
        assert decode_rows(encode_rows(expected)) == decode_rows(encode_rows(iter(expected))) == expected


def test_small_rows_and_unpicklable_rows_form_long_batches():
    for row in (1, "a"), (number for number in ()):
        assert len(list(split_into_batches(repeat(row, 10_000)))) < 20


@pytest.mark.parametrize("rows", [[], [1], [1, 2], ["x" * 1_000_000, 2, 3], list(range(3000))])
def test_encoded_rows_round_trip_for_any_size_of_the_first_batch(rows):
    assert decode_rows(encode_rows(iter(rows))) == rows


def test_an_array_whose_nbytes_raises_is_measured_by_its_state():
    class SparseArray:
        def __init__(self):
            self.data = bytes(100_000)

        @property
        def nbytes(self):
            raise RuntimeError("nbytes is not defined for a sparse array")

    assert estimate_size(SparseArray()) > 100_000
