"""Pickle files and fixed-length records."""

import gzip

import pytest

from sparkish.compute.spill import SpilledRows, SpillFile
from sparkish.errors import InputFormatError
from sparkish.storage.formats.binary import read_records
from sparkish.storage.formats.pickles import encode_pickles, read_pickles
from sparkish.storage.splits import split_by_size
from tests.unit.storage.helpers import write_input_file

# The rows 1 and "a", as release 0.1.0 wrote them. Every later release must read this.
VERSION_1_FILE = (
    b"\x89SPARKISH-PICKLE\x01\x80\x05\x95\x0b\0\0\0\0\0\0\0]\x94(K\x01\x8c\x01a\x94e."
    b"\x11\0\0\0\0\0\0\0\x27\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\x89SPARKISH-PICKLE"
)


def read_pickle_rows(file, split_size=1 << 30):
    return [row for split in split_by_size(split_size, [file]) for row in read_pickles(split)]


@pytest.mark.parametrize("batch_size", [0, 1, 10])
@pytest.mark.parametrize("row_count", [0, 1, 3000])
def test_each_pickled_row_is_read_once_at_any_split_size(tmp_path, batch_size, row_count):
    rows = [(index, "shared", str(index) * 50) for index in range(row_count)]
    file = write_input_file(tmp_path / "part", b"".join(encode_pickles(rows, batch_size)))
    assert read_pickle_rows(file) == read_pickle_rows(file, 30_001) == rows


def test_spilled_lists_are_restored_in_their_rows(tmp_path, spill_files):
    lists = [list(range(size)) for size in (5000, 0, 1, 400_000)]
    rows = [
        (index, ["small"] if index % 2 else SpilledRows(SpillFile(), lists[index // 2])) for index in range(8)
    ]
    file = write_input_file(tmp_path / "part", b"".join(encode_pickles(rows, 3)))
    assert [(index, list(items)) for index, items in read_pickle_rows(file, 30_001)] == [
        (index, list(items)) for index, items in rows
    ]
    spill_file_count = len(spill_files)
    assert len(read_pickle_rows(file)) == 8 and len(spill_files) == spill_file_count + 1


def test_a_spilled_list_is_restored_after_many_small_batches(tmp_path, spill_files):
    rows = [*range(500), SpilledRows(SpillFile(), ["a", "b"])]
    file = write_input_file(tmp_path / "part", b"".join(encode_pickles(rows, 1)))
    *numbers, items = read_pickle_rows(file)
    assert (numbers, list(items)) == (list(range(500)), ["a", "b"])


def test_version_1_stays_readable(tmp_path):
    assert read_pickle_rows(write_input_file(tmp_path / "part", VERSION_1_FILE)) == [1, "a"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"SEQ\x06!org.apache.hadoop.io.NullWritable", "SequenceFile"),
        (b"some text\n", "not written by saveAsPickleFile"),
        (VERSION_1_FILE.replace(b"E\x01", b"E\x03", 1), "newer Sparkish"),
        (VERSION_1_FILE[:-1], "is truncated"),
        (VERSION_1_FILE[:18], "is truncated"),
    ],
)
def test_an_invalid_pickle_file_is_rejected_with_the_cause(tmp_path, content, cause):
    with pytest.raises(InputFormatError, match=cause):
        read_pickle_rows(write_input_file(tmp_path / "part", content))


@pytest.mark.parametrize(("name", "compress"), [("plain", bytes), ("compressed.gz", gzip.compress)])
def test_records_span_blocks(tmp_path, name, compress):
    records = [b"%07d" % index for index in range(50_000)]
    file = write_input_file(tmp_path / name, compress(b"".join(records)))
    assert [
        record for split in split_by_size(210_000, [file]) for record in read_records(split, 7)
    ] == records


def test_a_partial_record_is_an_error(tmp_path):
    (split,) = split_by_size(100, [write_input_file(tmp_path / "a", b"12345")])
    with pytest.raises(InputFormatError, match="ends with 1 bytes"):
        list(read_records(split, 2))


def test_a_batch_size_of_one_saves_each_state_of_a_reused_list(tmp_path):
    def generate_rows():
        row = [0]
        for index in range(5):
            row[0] = index
            yield row

    file = write_input_file(tmp_path / "part", b"".join(encode_pickles(generate_rows(), 1)))
    assert read_pickle_rows(file) == [[0], [1], [2], [3], [4]]
