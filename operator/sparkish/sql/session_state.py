"""The state of one SQL session, and its entry points to the analyzer and the executor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa
from msgspec.structs import replace
from pyspark.sql.types import StructType

from sparkish.settings import sql as sql_keys
from sparkish.sql.analyzer.analyzer import Analyzer
from sparkish.sql.analyzer.scope import AnalyzedRelation
from sparkish.sql.catalog.metastore import Metastore
from sparkish.sql.catalog.provider_reads import read_jdbc_table, read_provider_table
from sparkish.sql.catalog.providers import normalize_format_name
from sparkish.sql.catalog.session_catalog import SessionCatalog
from sparkish.sql.catalog.table_reads import TableReads
from sparkish.sql.logical.plan import LogicalPlan
from sparkish.sql.plan_properties import find_file_sources
from sparkish.sql.planner.cache import CacheManager
from sparkish.sql.planner.executor import QueryExecutor
from sparkish.sql.settings import SqlSettings, read_sql_settings
from sparkish.sql.syntax import expressions as ex
from sparkish.sql.syntax import relations as rel
from sparkish.sql.tables.table import Table
from sparkish.sql.types.constants import INT
from sparkish.sql.types.ddl import format_multipart_name
from sparkish.storage.filesystem import normalize_url

if TYPE_CHECKING:
    from sparkish.api.context import SparkContext
    from sparkish.api.runtime_config import RuntimeConfig


class SharedState:
    """What all sessions of one context share."""

    def __init__(self) -> None:
        self.cache = CacheManager()
        self.metastore = Metastore()
        self.table_reads = TableReads(self.cache)


class SessionState:
    """A session's settings, views and functions. Each query reads one snapshot of the settings."""

    def __init__(self, context: SparkContext, conf: RuntimeConfig, shared: SharedState) -> None:
        self.context = context
        self.conf = conf
        self.cache = shared.cache
        self.table_reads = shared.table_reads
        self.catalog = SessionCatalog(self, shared.metastore)
        # The settings, after the values and the current namespace that they were made from.
        self._snapshot: tuple[Mapping[str, str], tuple[str, ...], SqlSettings] = {}, (), SqlSettings()

    @property
    def settings(self) -> SqlSettings:
        values, namespace = self.conf.values, self.catalog.current_namespace
        if self._snapshot[0] is not values or self._snapshot[1] != namespace:
            names = {
                "current_catalog": namespace[0],
                "current_database": format_multipart_name(namespace[1:]),
            }
            self._snapshot = values, namespace, replace(read_sql_settings(values), **names)
        return self._snapshot[2]

    def analyze(self, relation: rel.Relation) -> AnalyzedRelation:
        return self.create_analyzer().analyze(relation)

    def create_analyzer(self) -> Analyzer:
        return Analyzer(self.settings, self.catalog, self.collect)

    def create_executor(self) -> QueryExecutor:
        self.context._check_usable()
        return QueryExecutor(self.context, self.settings, self.cache)

    def refresh_path(self, path: str) -> None:
        """List the files of each cached plan that reads below `path` again, and drop its cached rows."""
        url = normalize_url(path, self.context._driver.conf)
        stale_sources = {
            plan: {source for source in find_file_sources(plan) if source.is_inside(url)}
            for plan in self.cache.list_plans()
        }
        for source in set().union(*stale_sources.values()):
            source.refresh_files()
        for plan, sources in stale_sources.items():
            if sources:
                self.cache.invalidate(plan)

    def refresh_table(self, table: Table) -> None:
        """Drop the cached rows that came from `table`. The next query caches them again."""
        if self.cache.is_empty:
            return
        for plan in self.table_reads.list_cached_plans(table):
            self.cache.invalidate(plan)
        if (location := table.definition.location) and table.definition.provider != "iceberg":
            self.refresh_path(location)

    def uncache_table(self, table: Table) -> None:
        """Remove the cached plans that read `table`, whose name no longer exists."""
        for plan in self.table_reads.list_cached_plans(table):
            self.cache.unpersist(plan)

    def count_rows(self, relation: rel.Relation) -> int:
        count = ex.FunctionCall("count", (ex.Literal(1, INT),))
        return int(self.collect(self.analyze(rel.Project(relation, (count,))).plan)[0][0].as_py())

    def collect(self, plan: LogicalPlan) -> pa.Table:
        return self.create_executor().collect(plan)

    def load_files(
        self,
        format_name: str | None,
        paths: Sequence[str],
        schema: StructType | None,
        options: Mapping[str, str],
        predicates: Sequence[str] = (),
    ) -> rel.Relation:
        """`predicates` are those of `DataFrameReader.jdbc`."""
        # Imported here: many queries read no files.
        from sparkish.sql.sources.formats import load_source

        format_name = format_name or sql_keys.DEFAULT_SOURCE.read(self.conf.values)
        if (provider_name := normalize_format_name(format_name)) in ("delta", "iceberg"):
            return read_provider_table(self, provider_name, paths, schema, options)
        if provider_name == "jdbc":
            return read_jdbc_table(self, schema, options, predicates)
        return rel.Source(load_source(self.context, self.settings, format_name, paths, schema, options))
