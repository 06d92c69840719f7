"""Finds whether files are clustered by a column, from the metadata of a format that records its ranges."""

from collections.abc import Sequence

from pyspark.sql.types import StructType

from sparkish.sql.logical.source import KeyRange, count_overlapping_rows
from sparkish.sql.sources.file_format import FileFormat
from sparkish.sql.sources.parquet.format import MAX_SAMPLED_FILES, ParquetFormat
from sparkish.sql.sources.parquet.statistics import sample_evenly
from sparkish.storage.input_file import InputFile

# The driver reads the footers one after another.
_MAX_FILE_COUNT = 64


def read_clustered_ranges(
    file_format: FileFormat, files: Sequence[InputFile], schema: StructType, column_index: int
) -> list[Sequence[KeyRange]] | None:
    """Return the ranges of each file, or None if one is unknown or if most of them have a common value."""
    if not isinstance(file_format, ParquetFormat) or not 0 < len(files) <= _MAX_FILE_COUNT:
        return None
    # The estimates have already read the footers of the sample.
    sample = sample_evenly(files, MAX_SAMPLED_FILES)
    for selected_files in [sample, files] if len(sample) < len(files) else [files]:
        ranges_by_file = []
        for file in selected_files:
            if (ranges := file_format.read_key_ranges(file, schema, column_index)) is None:
                return None
            ranges_by_file.append(ranges)
        all_ranges = [key_range for ranges in ranges_by_file for key_range in ranges]
        row_count = sum(key_range.row_count for key_range in all_ranges)
        if not row_count or 2 * count_overlapping_rows(all_ranges) > row_count:
            return None
    return ranges_by_file
