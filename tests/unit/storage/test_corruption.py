"""Corrupt input yields either all of its rows or an error that names the file, never fewer rows."""

import bz2
import gzip
import lzma
import random
import struct
import zlib

import lz4.frame
import pytest

from sparkish.errors import CorruptFileError, InputFormatError
from sparkish.storage.compression import get_codec
from sparkish.storage.formats import pickles
from sparkish.storage.formats.binary import read_records, read_whole_file
from sparkish.storage.formats.text import read_lines, read_whole_text
from sparkish.storage.splits import Split, split_by_size, split_text_files
from tests.checkout import ROOT
from tests.unit.storage.helpers import write_input_file

# Written by release 0.1.0.
VERSION_1_FIXTURES = ROOT / "tests/fixtures/storage/version_1"
COMPRESSORS = {
    ".gz": lambda data: gzip.compress(data, mtime=0),
    ".bz2": bz2.compress,
    ".xz": lambda data: lzma.compress(data, preset=0),
    ".lz4": lambda data: lz4.frame.compress(data, content_checksum=True),
    ".zst": lambda data: b"".join(get_codec("ZStandardCodec").compress([data])),
    ".deflate": zlib.compress,
}
LINES = [f"line {number}" for number in range(10_000)]


def compress_streams(extension, stream_count, lines=LINES):
    size = len(lines) // stream_count
    texts = ("\n".join([*lines[start : start + size], ""]) for start in range(0, len(lines), size))
    return [COMPRESSORS[extension](text.encode()) for text in texts]


def read_text_file(file):
    return [line for (split,) in split_text_files([file], 2, {}) for line in read_lines(split, True)]


def read_pickle_files(*files):
    partitions = pickles.split_pickle_files(files, 3, {})
    return [row for (split,) in partitions for row in pickles.read_pickles(split)]


def damage_content(content, rng, boundaries):
    """Return `content` with a flipped bit, a truncation, an insertion or a zeroed range.

    Half of the offsets are at or near one of `boundaries`, where the headers and trailers are.
    """
    offset = rng.randrange(len(content))
    if rng.random() < 0.5:
        offset = min(max(rng.choice(boundaries) + rng.choice([0, rng.randint(-30, 20)]), 0), len(content) - 1)
    head, tail = content[:offset], content[offset:]
    length = min(rng.choice([1, 4, 64, 4096, len(tail)]), len(tail))
    return rng.choice(
        [
            head + bytes([tail[0] ^ 1 << rng.randrange(8)]) + tail[1:],
            head,
            head + rng.randbytes(rng.randint(1, 9)) + tail,
            head + bytes(length) + tail[length:],
        ]
    )


def count_detected_errors(path, contents, read_file, expected_rows):
    """Read each of `contents`, and count the errors. A read that succeeds must return `expected_rows`."""
    error_count = 0
    for index, content in enumerate(contents):
        try:
            assert read_file(write_input_file(path, content)) == expected_rows, index
        except InputFormatError as error:
            assert str(path) in str(error), index
            error_count += 1
    return error_count


@pytest.mark.parametrize("stream_count", [1, 5])
@pytest.mark.parametrize("extension", COMPRESSORS)
def test_random_damage_to_a_compressed_file_yields_all_rows_or_an_error(tmp_path, extension, stream_count):
    streams, rng = compress_streams(extension, stream_count, LINES[:500]), random.Random(extension)
    prefixes = [b"".join(streams[:count]) for count in range(stream_count + 1)]
    contents = [damage_content(prefixes[-1], rng, list(map(len, prefixes))) for _ in range(300)]
    # A file that is truncated exactly between two streams is a valid file.
    contents = [content for content in contents if content not in prefixes[1:]]
    assert count_detected_errors(tmp_path / f"data{extension}", contents, read_text_file, LINES[:500]) > 200


@pytest.mark.parametrize("row_size", [0, 40, 30_000, 1_100_000])
def test_random_damage_to_a_pickle_file_yields_all_rows_or_an_error(tmp_path, row_size):
    rng = random.Random(row_size)
    rows = [
        (number, rng.randbytes(row_size)) for number in range(min(row_size, 1 + 250_000 // (row_size + 1)))
    ]
    original = b"".join(pickles.encode_pickles(rows, 2))
    contents = (damage_content(original, rng, [0, 16, len(original)]) for _ in range(150))
    assert count_detected_errors(tmp_path / "part", contents, read_pickle_files, rows) > 120


@pytest.mark.parametrize("extension", COMPRESSORS)
def test_damage_at_a_stream_boundary_is_not_the_end_of_input(tmp_path, extension):
    first, second, *remaining_streams = compress_streams(extension, 10)
    contents = [
        b"".join([first, bytes([second[0] ^ 0xFF]), second[1:], *remaining_streams]),
        b"".join([first, bytes(len(second)), *remaining_streams]),
        first + bytes(len(second)),
        first + second[:1],
        first + b"trailing garbage",
        b"",
    ]
    for content in contents:
        with pytest.raises(CorruptFileError, match=f"data{extension}"):
            read_text_file(write_input_file(tmp_path / f"data{extension}", content))


@pytest.mark.parametrize("extension", COMPRESSORS)
def test_empty_and_highly_compressed_streams_are_read_whole(tmp_path, extension):
    compress = COMPRESSORS[extension]
    random_line = random.Random(0).randbytes(200_000).hex()
    content = b"".join(map(compress, [b"", b"a" * (1 << 20), b"", f"\n{random_line}".encode(), b""]))
    assert read_text_file(write_input_file(tmp_path / f"data{extension}", content)) == [
        "a" * (1 << 20),
        random_line,
    ]


@pytest.mark.parametrize("extension", [".gz", ".xz", ".bz2"])
def test_nul_padding_is_accepted(tmp_path, extension):
    content = bytes(8).join(compress_streams(extension, 2))
    for padding in (4, -len(content) % 10240):
        assert (
            read_text_file(write_input_file(tmp_path / f"data{extension}", content + bytes(padding))) == LINES
        )


@pytest.mark.parametrize("extension", COMPRESSORS)
def test_a_final_line_end_is_accepted(tmp_path, extension):
    content = COMPRESSORS[extension](b"a") + b"\r\n"
    assert read_text_file(write_input_file(tmp_path / f"data{extension}", content)) == ["a"]


def compress_bgzf_block(data):
    body = gzip.compress(data)[10:]
    return b"\x1f\x8b\x08\x04\0\0\0\0\0\xff\x06\0BC\x02\0" + struct.pack("<H", len(body) + 17) + body


def test_a_bgzip_file_that_is_truncated_between_blocks_is_an_error(tmp_path):
    blocks = [compress_bgzf_block(data) for data in (b"a\n", b"b\n", b"")]
    assert read_text_file(write_input_file(tmp_path / "data.gz", b"".join(blocks))) == ["a", "b"]
    with pytest.raises(CorruptFileError, match="end-of-file block is missing"):
        read_text_file(write_input_file(tmp_path / "data.gz", blocks[0]))


def test_a_gzip_stream_may_follow_bgzip_blocks(tmp_path):
    content = compress_bgzf_block(b"a\n") + compress_bgzf_block(b"") + gzip.compress(b"b\n")
    assert read_text_file(write_input_file(tmp_path / "data.gz", content)) == ["a", "b"]


def test_an_empty_file_among_others_is_skipped_unless_it_is_a_part(tmp_path, caplog):
    files = [
        write_input_file(tmp_path / "a.gz", gzip.compress(b"a")),
        write_input_file(tmp_path / "b.gz", b""),
    ]
    assert [split.file.path for (split,) in split_text_files(files, 2, {})] == [files[0].path]
    assert "b.gz, which has 0 bytes" in caplog.text
    part_file = write_input_file(tmp_path / "part-00000", b"".join(pickles.encode_pickles([1], 0)))
    assert read_pickle_files(part_file, write_input_file(tmp_path / "done", b"")) == [1]
    with pytest.raises(CorruptFileError, match="part-00001"):
        read_pickle_files(part_file, write_input_file(tmp_path / "part-00001", b""))


def test_every_reader_rejects_an_empty_compressed_file(tmp_path):
    (split,) = split_by_size(100, [write_input_file(tmp_path / "data.gz", b"")])
    for rows in (read_lines(split, True), read_whole_text(split, True), read_records(split, 1)):
        with pytest.raises(CorruptFileError, match=r"data\.gz: it has 0 bytes"):
            list(rows)


def test_every_reader_rejects_a_file_that_shrank_after_listing(tmp_path):
    streams = compress_streams(".gz", 2)
    file = write_input_file(tmp_path / "data.gz", b"".join(streams))
    split = Split(file, 0, file.size)
    (tmp_path / "data.gz").write_bytes(streams[0])
    for rows in (
        read_lines(split, True),
        read_whole_text(split, True),
        read_records(split, 1),
        read_whole_file(split),
    ):
        with pytest.raises(OSError, match=r"data\.gz was truncated or replaced"):
            list(rows)


@pytest.mark.parametrize("new_rows", [[], [2], [1, 2]])
def test_a_pickle_file_that_was_replaced_after_listing_is_an_error(tmp_path, new_rows):
    file = write_input_file(tmp_path / "part", b"".join(pickles.encode_pickles([1], 0)))
    ((split,),) = pickles.split_pickle_files([file], 1, {})
    (tmp_path / "part").write_bytes(b"".join(pickles.encode_pickles(new_rows, 0)))
    with pytest.raises(OSError, match="part was truncated or replaced"):
        list(pickles.read_pickles(split))


def test_a_text_file_that_is_rewritten_during_a_read_is_an_error(tmp_path):
    ((split,),) = split_text_files([write_input_file(tmp_path / "log", b"old\n" * 100_000)], 1, {})
    lines = read_lines(split, True)
    assert next(lines) == "old"
    (tmp_path / "log").write_bytes(b"new\n" * 100_000)
    with pytest.raises(OSError, match="log was truncated or replaced"):
        list(lines)


def test_structural_damage_to_a_version_1_file_is_an_error(tmp_path):
    content = (VERSION_1_FIXTURES / "blocks/part-00000").read_bytes()
    count_offset = len(content) - 24
    for damaged in (
        content + content,
        content[:count_offset] + b"\x02" + content[count_offset + 1 :],
        content[:17] + bytes(8) + content[25:],
    ):
        with pytest.raises(CorruptFileError, match="part"):
            read_pickle_files(write_input_file(tmp_path / "part", damaged))
