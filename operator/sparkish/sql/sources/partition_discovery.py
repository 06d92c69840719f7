"""The partition columns that the directories of a table define, with their types and values."""

import datetime
import posixpath
import re
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql.types import DataType, DecimalType, StructField, StructType

from sparkish.sql.codegen.evaluation import evaluate_plan
from sparkish.sql.errors import EvaluationError
from sparkish.sql.execution.local_sources import TableSource
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.logical.expressions import create_alias
from sparkish.sql.logical.plan import Project
from sparkish.sql.logical.source import build_scan
from sparkish.sql.settings import SqlSettings
from sparkish.sql.sources.partition_names import parse_partition_name
from sparkish.sql.types.constants import DATE, DOUBLE, INT, LONG, NULL, STRING, TIMESTAMP
from sparkish.sql.types.ddl import format_type
from sparkish.sql.types.numbers import MAX_PRECISION

_INTEGER = re.compile(r"[+-]?[0-9]+")
_DECIMAL = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,4})?")
_DOUBLE = re.compile(rf"{_DECIMAL.pattern}[dDfF]?|[+-]?(NaN|Infinity)")
_DATE_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?P<time> [0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9])?)?")
_INTEGER_PRECISIONS: dict[DataType, int] = {INT: 10, LONG: 20}


class Partitions(NamedTuple):
    """The partition directories, and for each column of `schema` an array with a value per directory."""

    directories: Sequence[str]
    schema: StructType
    values: Sequence[pa.Array]


def discover_partitions(
    directories: Sequence[str],
    base_directories: Collection[str],
    user_schema: StructType | None,
    settings: SqlSettings,
) -> Partitions:
    """Return the partitions among `directories`, from their path components below `base_directories`."""
    parsed = {directory: _parse_directory(directory, base_directories) for directory in directories}
    partitions = {directory: columns for directory, (_, columns) in parsed.items() if columns}
    if not partitions:
        return Partitions([], StructType(), [])
    if len(roots := {root for root, _ in parsed.values()}) > 1:
        raise EvaluationError(
            "CONFLICTING_DIRECTORY_STRUCTURES",
            f"The input has several table directories: {', '.join(sorted(roots)[:5])}. If they are "
            "partitions of one table, set the option basePath. Otherwise read each, and union them.",
        )
    normalize = str if settings.is_case_sensitive else str.lower
    examples = {tuple(normalize(name) for name, _ in columns): path for path, columns in partitions.items()}
    if len(examples) > 1:
        raise EvaluationError(
            "CONFLICTING_PARTITION_COLUMN_NAMES",
            f"These directories have different partition columns: {', '.join(examples.values())}.",
        )
    user_fields = {normalize(field.name): field for field in user_schema or ()}
    fields, values = [], []
    for index, (name, _) in enumerate(next(iter(partitions.values()))):
        texts = [columns[index][1] for columns in partitions.values()]
        field = user_fields.get(normalize(name)) or StructField(name, _infer_column_type(texts, settings))
        fields.append(StructField(field.name, field.dataType))
        values.append(cast_partition_values(texts, field, settings))
    return Partitions(list(partitions), StructType(fields), values)


def _parse_directory(
    directory: str, base_directories: Collection[str]
) -> tuple[str, list[tuple[str, str | None]]]:
    """Return the table directory above `directory`, and the names and values of the partition columns."""
    columns: list[tuple[str, str | None]] = []
    path = directory
    while path not in base_directories and (component := posixpath.basename(path)):
        if column := parse_partition_name(component):
            columns.append(column)
        elif columns:
            break
        path = posixpath.dirname(path)
    return (path if columns else directory), columns[::-1]


def _infer_column_type(texts: Iterable[str | None], settings: SqlSettings) -> DataType:
    data_types = {
        _infer_value_type(text) if settings.infers_partition_types else STRING
        for text in set(texts)
        if text is not None
    }
    if len(data_types) <= 1:
        return next(iter(data_types), NULL)
    for pair, common_type in (({INT, LONG}, LONG), ({INT, DOUBLE}, DOUBLE), ({DATE, TIMESTAMP}, TIMESTAMP)):
        if data_types == pair:
            return common_type
    precisions = [
        type_.precision if isinstance(type_, DecimalType) else _INTEGER_PRECISIONS.get(type_, 0)
        for type_ in data_types
    ]
    return DecimalType(max(precisions), 0) if all(precisions) else STRING


def _infer_value_type(text: str) -> DataType:
    if _DECIMAL.fullmatch(text):
        number = Decimal(text)
        if _INTEGER.fullmatch(text) and -(2**63) <= number < 2**63:
            return INT if -(2**31) <= number < 2**31 else LONG
        if int(number.as_tuple().exponent) >= 0 and number.adjusted() < MAX_PRECISION:
            return DecimalType(number.adjusted() + 1, 0)
    if _DOUBLE.fullmatch(text):
        return DOUBLE
    if match := _DATE_TIME.fullmatch(text):
        try:
            datetime.datetime.fromisoformat(text)
        except ValueError:
            return STRING
        return TIMESTAMP if match["time"] else DATE
    return STRING


def cast_partition_values(texts: Sequence[str | None], field: StructField, settings: SqlSettings) -> pa.Array:
    strings = pa.array(texts, pa.string())
    if field.dataType == NULL:
        return pa.nulls(len(texts), pa.int32())
    if field.dataType == STRING:
        return strings
    scan = build_scan(TableSource(pa.table({"c0": strings}), StructType([StructField(field.name, STRING)])))
    cast = create_alias(build_cast(scan.output[0], field.dataType, settings, "try"), field.name)
    values = evaluate_plan(Project(scan, (cast,))).column(0).combine_chunks()
    for text, is_valid in zip(texts, values.is_valid().to_pylist(), strict=True):
        if text is not None and not is_valid:
            raise EvaluationError(
                "INVALID_PARTITION_VALUE",
                f"The value {text!r} of the partition column `{field.name}` is not a valid "
                f"{format_type(field.dataType)}.",
            )
    return values
