"""`spark.read.format(...).load(...)` for Delta and Iceberg."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from pyspark.sql.types import StructType

from sparkish.sql.catalog.provider_tables import build_missing_location_error
from sparkish.sql.catalog.providers import find_provider
from sparkish.sql.catalog.warehouse import TableDirectory, qualify_location
from sparkish.sql.errors import AnalysisError
from sparkish.sql.logical.plan import LogicalPlan, Scan
from sparkish.sql.parser.entry_points import parse_multipart_name
from sparkish.sql.syntax import relations as rel
from sparkish.sql.types.nested import make_nullable
from sparkish.storage.urls import redact_url

if TYPE_CHECKING:
    from sparkish.sql.session_state import SessionState
    from sparkish.sql.tables.table import Table


def read_provider_table(
    session: SessionState,
    format_name: str,
    paths: Sequence[str],
    schema: StructType | None,
    options: Mapping[str, str],
) -> rel.Relation:
    locations = list(
        dict.fromkeys([*paths, *(value for key, value in options.items() if key.lower() == "path")])
    )
    options = {key: value for key, value in options.items() if key.lower() != "path"}
    if len(locations) != 1:
        raise AnalysisError(
            "DELTA_MULTIPLE_LOAD_PATHS" if locations else "DELTA_PATH_NOT_SPECIFIED",
            f"The format {format_name} needs one path, and has {len(locations)}.",
        )
    if format_name == "iceberg" and "/" not in locations[0]:
        name = parse_multipart_name(locations[0])
        table = session.catalog.get_table(name)
    else:
        name, table = (format_name, locations[0]), _get_table(session, format_name, locations[0], options)
    table_schema = table.definition.schema
    assert table_schema is not None
    if (
        schema is not None
        and make_nullable(schema).simpleString() != make_nullable(table_schema).simpleString()
    ):
        raise AnalysisError(
            "DELTA_UNSUPPORTED_SCHEMA_DURING_READ",
            f"A {format_name} table has its own schema, {table_schema.simpleString()}. Remove schema(...).",
        )
    return session.catalog.build_table_relation(table, name, options, None)


def read_jdbc_table(
    session: SessionState, schema: StructType | None, options: Mapping[str, str], predicates: Sequence[str]
) -> rel.Relation:
    # Imported here: many queries read no database.
    from sparkish.sql.jdbc.provider import JdbcTable
    from sparkish.sql.jdbc.reader import load_source

    source = load_source(session, options, schema, predicates)
    session.table_reads.add_source(source, JdbcTable(session, source), name=None)
    return rel.Source(source)


def find_jdbc_table(session: SessionState, plan: LogicalPlan) -> Table | None:
    """Return the database's table, if `plan` only reads one. As in Spark, a view of that plan is writable."""
    from sparkish.sql.jdbc.provider import JdbcTable
    from sparkish.sql.jdbc.reader import JdbcSource

    if isinstance(plan, Scan) and isinstance(plan.source, JdbcSource):
        return JdbcTable(session, plan.source)
    return None


def _get_table(session: SessionState, format_name: str, location: str, options: Mapping[str, str]) -> Table:
    provider = find_provider(format_name)
    assert provider is not None
    if table := provider.find_table(session, location, options):
        return table
    if not TableDirectory(qualify_location(location, session.context), session.context).exists():
        # Programs test for the text "Path does not exist".
        raise AnalysisError("PATH_NOT_FOUND", f"Path does not exist: {redact_url(location)}")
    raise build_missing_location_error(format_name, location)
