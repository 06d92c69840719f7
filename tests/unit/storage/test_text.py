"""Reading and writing lines: split boundaries, compression, encodings, and files changed after listing."""

import bz2
import gzip
import lzma
import re
import zlib

import lz4.frame
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkish.errors import InputFormatError, UnsupportedError
from sparkish.storage.compression import get_codec
from sparkish.storage.filesystem import LocalFileSystem
from sparkish.storage.formats import text
from sparkish.storage.input_file import InputFile
from sparkish.storage.splits import split_by_size, split_files
from tests.unit.storage.helpers import write_input_file


def read_partitions(file, min_partitions=1, use_unicode=True):
    return [list(text.read_lines(split, use_unicode)) for split in split_files([file], min_partitions)]


@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(st.text("a\n\r\x0b\x85é€", max_size=30), st.integers(1, 12), st.integers(1, 9))
def test_each_line_is_read_once_at_any_split_and_read_size(tmp_path_factory, content, split_size, read_size):
    file = write_input_file(tmp_path_factory.getbasetemp() / "lines", content.encode())
    expected = re.split(r"\r\n|\r|\n", content)
    if not expected[-1]:
        expected.pop()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "READ_SIZE", read_size)
        assert [
            line for split in split_by_size(split_size, [file]) for line in text.read_lines(split, True)
        ] == expected


# The partitions that PySpark 4.3 reads from the same file.
@pytest.mark.parametrize(
    ("min_partitions", "expected"),
    [(1, "0123456789"), (2, "012345|6789"), (3, "0123|456|789|"), (4, "012|345|67|89")],
)
def test_partitions_agree_with_pyspark(tmp_path, min_partitions, expected):
    file = write_input_file(tmp_path / "ten", b"".join(b"%d\n" % number for number in range(10)))
    assert "|".join(map("".join, read_partitions(file, min_partitions))) == expected


def test_a_large_file_is_split_at_the_block_size_with_slop_in_the_last_split():
    splits = split_files([InputFile(LocalFileSystem(), "big", 70_000_000)], 1)
    assert [(split.start, split.end) for split in splits] == [(0, 32 << 20), (32 << 20, 70_000_000)]


@pytest.mark.parametrize(
    ("name", "compress"),
    [
        ("a.gz", gzip.compress),
        ("A.GZ", gzip.compress),
        ("a.bz2", bz2.compress),
        ("a.xz", lzma.compress),
        ("a.lz4", lz4.frame.compress),
        ("a.zst", lambda data: b"".join(get_codec("ZStandardCodec").compress([data]))),
        ("a.deflate", zlib.compress),
    ],
)
class TestCompressed:
    def test_concatenated_streams_are_read_as_one_partition(self, tmp_path, name, compress):
        file = write_input_file(tmp_path / name, compress(b"a\r\n" * 100_000) + compress(b"b"))
        assert read_partitions(file, 4) == [["a"] * 100_000 + ["b"]]

    def test_a_truncated_file_is_an_error(self, tmp_path, name, compress):
        content = compress(b"".join(b"%d\n" % number for number in range(50_000)))
        with pytest.raises(OSError, match=f"Cannot read file:.*{name}"):
            read_partitions(write_input_file(tmp_path / name, content[: len(content) * 3 // 4]))


def test_unsupported_compression_is_rejected(tmp_path):
    with pytest.raises(InputFormatError, match="binaryFiles"):
        read_partitions(write_input_file(tmp_path / "a.zip", b"PK"))
    with pytest.raises(UnsupportedError, match="GzipCodec"):
        get_codec("org.apache.hadoop.io.compress.SnappyCodec")


def test_a_byte_order_mark_is_removed_only_at_the_start_of_the_file(tmp_path):
    file = write_input_file(tmp_path / "a", "\ufeffa\n\ufeffb\n".encode())
    assert read_partitions(file, 3) == [["a"], ["\ufeffb"], [], []]


def test_utf16_is_rejected_with_the_file_name(tmp_path):
    with pytest.raises(InputFormatError, match=r"wide\.txt is UTF-16"):
        read_partitions(write_input_file(tmp_path / "wide.txt", "a\nb\n".encode("utf-16")))


def test_other_encodings_warn_and_can_be_read_as_bytes(tmp_path, caplog):
    file = write_input_file(tmp_path / "latin", b"caf\xe9\n")
    assert read_partitions(file) == [["caf\ufffd"]]
    assert "latin is not UTF-8" in caplog.text
    assert read_partitions(file, use_unicode=False) == [[b"caf\xe9"]]


@pytest.mark.parametrize("new_content", [b"a\nb", b"hello\nworld\n"])
def test_a_file_that_is_truncated_or_replaced_after_listing_is_an_error(tmp_path, new_content):
    file = write_input_file(tmp_path / "log", b"a\nb\n").add_tail_checksum()
    (tmp_path / "log").write_bytes(new_content)
    with pytest.raises(OSError, match="truncated or replaced"):
        read_partitions(file)


@pytest.mark.parametrize("min_partitions", [1, 2, 9])
@pytest.mark.parametrize("listed_size", range(5, 11))
def test_an_appended_file_yields_each_line_that_starts_within_its_listed_size(
    tmp_path, listed_size, min_partitions
):
    content = b"aaa\nbbbb\r\nlater\n"
    file = write_input_file(tmp_path / "log", content[:listed_size]).add_tail_checksum()
    (tmp_path / "log").write_bytes(content)
    assert [line for lines in read_partitions(file, min_partitions) for line in lines] == ["aaa", "bbbb"]


def test_rows_are_written_as_pyspark_writes_them():
    rows = [1, b"x\xff", "é", None, (1, "a"), ""]
    assert b"".join(text.encode_lines(rows)) == b"1\nx\xff\n\xc3\xa9\nNone\n(1, 'a')\n\n"
