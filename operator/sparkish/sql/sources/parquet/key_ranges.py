"""Reads the exact range of an integer column in each row group of a Parquet file."""

import pyarrow.parquet as pq
from pyspark.sql.types import IntegralType, StructField

from sparkish.sql.logical.source import KeyRange
from sparkish.sql.sources.parquet.footers import read_footer
from sparkish.sql.sources.parquet.schema import FIELD_ID_KEY, MAPPED_NAMES_KEY
from sparkish.storage.input_file import InputFile


def read_key_ranges(file: InputFile, field: StructField) -> list[KeyRange] | None:
    """Return None unless the footer shows that `field` is stored under its own name, and has no nulls."""
    is_mapped = FIELD_ID_KEY in field.metadata or MAPPED_NAMES_KEY in field.metadata
    if is_mapped or not isinstance(field.dataType, IntegralType) or file.filesystem.host is not None:
        return None
    try:
        footer = read_footer(file)
    except OSError:
        # The task reports or skips a file that cannot be read.
        return None
    columns = map(footer.schema.column, range(footer.num_columns))
    leaves = [index for index, column in enumerate(columns) if column.name == column.path == field.name]
    if len(leaves) != 1 or not _is_signed_integer(footer.schema.column(leaves[0])):
        return None
    ranges = []
    for group in map(footer.row_group, range(footer.num_row_groups)):
        if group.num_rows:
            statistics = group.column(leaves[0]).statistics
            if not (statistics and statistics.has_min_max and statistics.null_count == 0):
                return None
            ranges.append(KeyRange(statistics.min_raw, statistics.max_raw, group.num_rows))
    return ranges


def _is_signed_integer(column: pq.ColumnSchema) -> bool:
    is_plain = column.logical_type.type == "NONE" or column.converted_type.startswith("INT_")
    return is_plain and column.physical_type in ("INT32", "INT64") and not column.max_repetition_level
