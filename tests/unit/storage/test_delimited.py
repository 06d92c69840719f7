"""Text with a custom record delimiter."""

import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkish.storage import input_file
from sparkish.storage.formats import delimited
from sparkish.storage.formats.text import read_lines
from sparkish.storage.splits import split_by_size, split_files
from tests.unit.storage.helpers import write_input_file


@settings(derandomize=True, database=None, deadline=None, max_examples=600)
@given(
    st.lists(st.sampled_from([";", ";;", "a", ";a", "é", "\r\n"]), max_size=20).map("".join),
    st.sampled_from([";", ";;", ";;;", ";a;", ";a", "é", "é;é", "\n"]),
    st.integers(1, 12),
    st.integers(1, 9),
)
def test_records_do_not_depend_on_split_or_block_size(
    tmp_path_factory, content, delimiter, split_size, read_size
):
    directory = tmp_path_factory.getbasetemp()
    expected = content.split(delimiter)
    if not expected[-1]:
        expected.pop()
    with pytest.MonkeyPatch.context() as patch:
        for module in (delimited, input_file):
            patch.setattr(module, "READ_SIZE", read_size)
        for name, data in (("records", content.encode()), ("records.gz", gzip.compress(content.encode()))):
            splits = split_by_size(split_size, [write_input_file(directory / name, data)])
            assert [record for split in splits for record in read_lines(split, True, delimiter)] == expected


# The partitions that PySpark 4.3 reads from the same file.
@pytest.mark.parametrize(
    ("min_partitions", "expected"),
    [(2, "0123|45"), (3, "012|34|5"), (4, "01|23|4|5|"), (7, "01||2|3||4|5||")],
)
def test_partitions_agree_with_pyspark(tmp_path, min_partitions, expected):
    splits = split_files([write_input_file(tmp_path / "records", b"0<>1<>2<>3<>4<>5<>")], min_partitions)
    assert "|".join("".join(read_lines(split, True, "<>")) for split in splits) == expected


@pytest.mark.parametrize("min_partitions", [1, 2, 9])
@pytest.mark.parametrize("listed_size", range(6, 12))
def test_an_appended_file_yields_each_record_that_starts_within_its_listed_size(
    tmp_path, listed_size, min_partitions
):
    content = b"aaa;;bbbb;;later;;"
    file = write_input_file(tmp_path / "log", content[:listed_size]).add_tail_checksum()
    (tmp_path / "log").write_bytes(content)
    records = [
        record for split in split_files([file], min_partitions) for record in read_lines(split, False, ";;")
    ]
    assert records == [b"aaa", b"bbbb"]
