"""The partitions of a table of plain files: their names, their values and their directories.

A partition's name is its canonical relative path, such as `year=2024/month=1`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

import pyarrow as pa
from pyspark.sql.types import StructField, StructType

from sparkish.sql.catalog.warehouse import TableDirectory
from sparkish.sql.codegen.evaluation import evaluate_constant, evaluate_plan
from sparkish.sql.errors import AnalysisError
from sparkish.sql.execution.local_sources import TableSource
from sparkish.sql.functions.casts.char_padding import find_char_length
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.expressions import create_alias
from sparkish.sql.logical.plan import Project
from sparkish.sql.logical.source import build_scan
from sparkish.sql.settings import SqlSettings
from sparkish.sql.sources.partition_discovery import discover_partitions
from sparkish.sql.sources.partition_names import format_partition_directory
from sparkish.sql.syntax.catalog_commands import PartitionSpec
from sparkish.sql.types.constants import STRING
from sparkish.sql.types.engine import build_engine_schema


class PartitionLayout:
    """The partition columns of one table."""

    def __init__(self, schema: StructType, settings: SqlSettings) -> None:
        self.schema = schema
        self._settings = settings

    def format_spec(self, spec: PartitionSpec) -> list[str]:
        """Return the path components that `spec` gives, in the order of the columns."""
        components = {}
        for name, text in spec.items():
            field = self._get_field(name)
            if text == "":
                raise AnalysisError(
                    "INVALID_PARTITION_SPEC", f"The partition column `{name}` has an empty value."
                )
            text = text and text.ljust(find_char_length(field.metadata) or 0)
            value = build_cast(build_literal(text, STRING), field.dataType, self._settings, "ansi")
            canonical_text = evaluate_constant(build_cast(value, STRING, self._settings))
            components[field.name] = format_partition_directory([field.name], [canonical_text])
        return [components[name] for name in self.schema.names if name in components]

    def format_full_spec(self, spec: PartitionSpec) -> str:
        """Return the name of the one partition that `spec` gives."""
        components = self.format_spec(spec)
        if len(components) < len(self.schema):
            raise AnalysisError(
                "_LEGACY_ERROR_TEMP_1232",
                f"A partition needs a value for each of {', '.join(self.schema.names)}.",
            )
        return "/".join(components)

    def select_names(self, names: Iterable[str], spec: PartitionSpec) -> list[str]:
        components = set(self.format_spec(spec))
        return sorted(name for name in names if components <= set(name.split("/")))

    def parse_values(self, paths: Sequence[str]) -> Sequence[pa.Array]:
        """Return an array for each column, with a value for each of the distinct relative `paths`."""
        if not paths:
            table = build_engine_schema(field.dataType for field in self.schema).empty_table()
            return [column.combine_chunks() for column in table.columns]
        return discover_partitions([f"/{path}" for path in paths], {"/"}, self.schema, self._settings).values

    def list_paths(self, directory: TableDirectory) -> list[str]:
        """Return the relative paths of the partition directories in a table's `directory`."""
        return list(self._walk_directories(directory, 0))

    def name_partitions(self, paths: Sequence[str], table_url: str) -> Mapping[str, str | None]:
        """Return the entries of `TableRecord.partitions` for the relative `paths`."""
        arrow_schema = build_engine_schema(field.dataType for field in self.schema)
        scan = build_scan(TableSource(pa.table(self.parse_values(paths), arrow_schema), self.schema))
        texts = [create_alias(build_cast(column, STRING, self._settings), "text") for column in scan.output]
        columns = [column.to_pylist() for column in evaluate_plan(Project(scan, tuple(texts))).columns]
        partitions: dict[str, str | None] = {}
        for path, *values in zip(paths, *columns, strict=True):
            name = format_partition_directory(self.schema.names, values)
            if name in partitions:
                raise AnalysisError(
                    "PARTITIONS_ALREADY_EXIST", f"The partition {name} has two directories. One is {path}."
                )
            partitions[name] = None if name == path else f"{table_url}/{path}"
        return partitions

    def _walk_directories(self, directory: TableDirectory, depth: int) -> Iterator[str]:
        prefix = self._normalize_name(format_partition_directory([self.schema[depth].name], ["0"])[:-1])
        for entry in directory.list_entries():
            if not entry.is_directory or not self._normalize_name(entry.name).startswith(prefix):
                continue
            if depth == len(self.schema) - 1:
                yield entry.name
            else:
                paths = self._walk_directories(directory.get_child(entry.name), depth + 1)
                yield from (f"{entry.name}/{path}" for path in paths)

    def _get_field(self, name: str) -> StructField:
        for field in self.schema:
            if self._normalize_name(field.name) == self._normalize_name(name):
                return field
        raise AnalysisError(
            "PARTITIONS_NOT_FOUND",
            f"`{name}` is not one of the partition columns: {', '.join(self.schema.names)}.",
        )

    def _normalize_name(self, name: str) -> str:
        return name if self._settings.is_case_sensitive else name.lower()
