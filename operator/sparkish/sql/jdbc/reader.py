"""The entry point of reads: the `DataSource` of a database's table or query."""

from collections.abc import Callable, Mapping, Sequence

from pyspark.sql import types

from sparkish.errors import UnsupportedError
from sparkish.sql.errors import AnalysisError
from sparkish.sql.execution.stage import Input, ReaderInput
from sparkish.sql.functions.records.schemas import require_unique_names
from sparkish.sql.jdbc.columns import Column
from sparkish.sql.jdbc.dialects.dialect import Relation
from sparkish.sql.jdbc.dialects.registry import load_dialect
from sparkish.sql.jdbc.options import JdbcOptions
from sparkish.sql.jdbc.partitions import format_partition_conditions
from sparkish.sql.jdbc.pushdown import FilterFormatter
from sparkish.sql.jdbc.query_reader import QueryReader
from sparkish.sql.logical.plan import Scan
from sparkish.sql.logical.source import Statistics
from sparkish.sql.parser.entry_points import parse_schema
from sparkish.sql.settings import SqlSettings
from sparkish.sql.sources.filters import translate_filters
from sparkish.sql.tables.table import TableSession
from sparkish.sql.types.char_types import replace_char_types
from sparkish.sql.types.constants import INT
from sparkish.sql.types.nested import walk_types

# As in Spark, a table is assumed to be large. The planner then adapts to the sizes that it measures.
_ASSUMED_ROW_COUNT = 100_000_000
_ASSUMED_VALUE_BYTES = 16
_DEFAULT_FETCH_SIZE = 16_384
# Smaller batches would save little memory, and take much longer.
_MIN_FETCH_SIZE = 1000
# What a scan of no columns selects.
_PLACEHOLDER = Column(name="", data_type=INT, select_template="NULL")
_READABLE_TYPES = (
    types.NumericType,
    types.StringType,
    types.BinaryType,
    types.BooleanType,
    types.DateType,
    types.TimestampType,
    types.TimestampNTZType,
    types.ArrayType,
)


class JdbcSource:
    """Has the columns that the table had when it was created. Each query reads the current rows."""

    has_parallel_reader = False

    def __init__(self, options: JdbcOptions, predicates: Sequence[str], settings: SqlSettings) -> None:
        values = options.values
        self.raw_options = options.raw_values
        self._connection_options = options.connection
        self._dialect = load_dialect(options.connection.database)
        self._relation = Relation(options.table, values.get_string("prepareQuery", ""))
        self._init_script = values.find("sessionInitStatement")
        self._pushes_predicates = values.get_boolean("pushDownPredicate", True)
        self._pushes_limit = values.get_boolean("pushDownLimit", True)
        fetch_size = values.get_integer("fetchsize", 0)
        self._fetch_size = max(fetch_size, _MIN_FETCH_SIZE) if fetch_size > 0 else _DEFAULT_FETCH_SIZE
        stored_columns = self._describe_columns(values.get_boolean("preferTimestampNTZ", False))
        self._columns = _apply_custom_schema(stored_columns, values.find("customSchema"), settings)
        self.schema = types.StructType([column.build_field() for column in self._columns])
        require_unique_names(self.schema, settings.is_case_sensitive)
        self._partition_conditions: Sequence[str | None] = predicates or format_partition_conditions(
            options, stored_columns, self._dialect, settings
        )
        self.table_name = f"{options.display_table} in {options.connection.database.display_url}"
        self.name = f"JDBCRelation({options.display_table}) [numPartitions={len(self._partition_conditions)}]"

    def estimate_statistics(self, scan: Scan) -> Statistics:
        return Statistics(
            _ASSUMED_ROW_COUNT, _ASSUMED_ROW_COUNT * _ASSUMED_VALUE_BYTES * max(1, len(scan.attributes))
        )

    def plan_input(self, scan: Scan, slot_count: int | None) -> Input:
        columns = [self._columns[index] for index in scan.column_indexes] or [_PLACEHOLDER]
        queries = self._format_queries(scan, columns)
        groups = [queries] if slot_count is None else [[query] for query in queries]
        return ReaderInput(
            [
                QueryReader(
                    self._dialect,
                    self._connection_options,
                    self._init_script,
                    columns,
                    group,
                    self._fetch_size,
                )
                for group in groups
            ]
        )

    def _describe_columns(self, prefers_ntz: bool) -> list[Column]:
        with self._dialect.connect(self._connection_options) as connection:
            if self._init_script:
                self._dialect.run_script(connection, self._init_script)
            return self._dialect.describe_columns(connection, self._relation, prefers_ntz)

    def _format_queries(self, scan: Scan, columns: Sequence[Column]) -> list[str]:
        """Return the query of each partition."""
        dialect = self._dialect
        select_list = ", ".join(
            column.select_template.format(dialect.quote_name(column.name)) for column in columns
        )
        formatter = FilterFormatter(dialect, self._columns, self._connection_options.time_zone)
        filter_condition = formatter.format_conjunction(
            translate_filters(scan) if self._pushes_predicates else ()
        )
        limit = f" LIMIT {scan.row_limit:d}" if self._pushes_limit and scan.row_limit is not None else ""
        queries = []
        for partition_condition in self._partition_conditions:
            conditions = [f"({text}\n)" for text in (partition_condition, filter_condition) if text]
            where_clause = f"WHERE {' AND '.join(conditions)}" if conditions else ""
            queries.append(self._relation.format_query(select_list, where_clause + limit))
        return queries


def load_source(
    session: TableSession,
    options: Mapping[str, str],
    schema: types.StructType | None,
    predicates: Sequence[str] = (),
) -> JdbcSource:
    """Return the source that `options` describe, with one partition for each of `predicates`, if any."""
    source = JdbcSource(JdbcOptions(options), predicates, session.settings)
    if schema is not None:
        actual, expected = (
            [(field.name, replace_char_types(field).dataType) for field in fields]
            for fields in (source.schema, schema)
        )
        if actual != expected:
            raise AnalysisError(
                "USER_SPECIFIED_AND_ACTUAL_SCHEMA_MISMATCH",
                f"The table has the schema {source.schema.simpleString()}, not {schema.simpleString()}. Omit "
                "the schema, or change types with the option customSchema.",
            )
    return source


def _apply_custom_schema(columns: Sequence[Column], text: str | None, settings: SqlSettings) -> list[Column]:
    """Return `columns` with the types in `text`. As in Spark, a name that is not a column is ignored."""
    if not text:
        return list(columns)
    normalize: Callable[[str], str] = str if settings.is_case_sensitive else str.lower
    schema = parse_schema(text)
    require_unique_names(schema, settings.is_case_sensitive)
    data_types = {normalize(field.name): replace_char_types(field).dataType for field in schema}
    return [
        _replace_type(column, data_types.get(normalize(column.name), column.data_type)) for column in columns
    ]


def _replace_type(column: Column, data_type: types.DataType) -> Column:
    was_array, is_array = (isinstance(type_, types.ArrayType) for type_ in (column.data_type, data_type))
    if is_array > was_array or not all(isinstance(part, _READABLE_TYPES) for part in walk_types(data_type)):
        raise UnsupportedError(
            f"customSchema cannot give the column `{column.name}` the type {data_type.simpleString()}."
        )
    if was_array and not is_array:
        # The result is the database's own text of the array.
        column = Column(name=column.name, data_type=column.data_type)
    return column.replace_type(data_type)
