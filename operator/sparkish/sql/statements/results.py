"""The result of a command, as a relation of local rows."""

from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa
from pyspark.sql.types import StructField, StructType

from sparkish.sql.execution.local_sources import TableSource
from sparkish.sql.syntax import relations as rel
from sparkish.sql.types.constants import STRING
from sparkish.sql.types.engine import build_engine_schema


def build_result(columns: Sequence[str | StructField], rows: Iterable[Sequence[Any]]) -> rel.Relation:
    """Return a relation of `rows`. A name in `columns` stands for a string column that is not nullable."""
    schema = StructType([StructField(c, STRING, False) if isinstance(c, str) else c for c in columns])
    arrow_schema = build_engine_schema(field.dataType for field in schema)
    records = [dict(zip(arrow_schema.names, row, strict=True)) for row in rows]
    return rel.Source(TableSource(pa.Table.from_pylist(records, arrow_schema), schema))
