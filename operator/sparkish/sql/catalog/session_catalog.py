"""Resolves a session's names: of catalogs, databases, tables, views and registered functions."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from sparkish.errors import UnsupportedError
from sparkish.settings import sql as sql_keys
from sparkish.sql.catalog import errors
from sparkish.sql.catalog.configured_catalogs import ConfiguredCatalogs
from sparkish.sql.catalog.definition_checks import check_definition
from sparkish.sql.catalog.memory_catalog import MemoryCatalog
from sparkish.sql.catalog.metastore import CATALOG_NAME, GLOBAL_DATABASE, Metastore, TableRecord, ViewRecord
from sparkish.sql.catalog.provider_tables import PathCatalog
from sparkish.sql.catalog.views import View, ViewDefinition
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.casts.char_padding import find_char_length, pad_scan
from sparkish.sql.logical.expressions import PythonFunction
from sparkish.sql.logical.source import VersionedSource, build_scan
from sparkish.sql.plan_properties import find_file_sources
from sparkish.sql.syntax import relations as rel
from sparkish.sql.tables.table import VersionedTable
from sparkish.sql.types.ddl import quote_name

if TYPE_CHECKING:
    from sparkish.sql.analyzer.scope import AnalyzedRelation
    from sparkish.sql.logical.plan import LogicalPlan
    from sparkish.sql.session_state import SessionState
    from sparkish.sql.syntax.catalog_commands import CreateMode
    from sparkish.sql.syntax.table_definition import TableDefinition
    from sparkish.sql.tables.catalog import Identifier, Namespace, TableCatalog
    from sparkish.sql.tables.table import Table, TableWrite, TimeTravel

_FILE_FORMATS = ("csv", "json", "parquet", "text")
_PATH_FORMATS = ("delta", "iceberg")
_Name = tuple[str, ...]


class SessionCatalog:
    """A name is a sequence of its parts. A full name starts with a catalog's name."""

    def __init__(self, session: SessionState, metastore: Metastore) -> None:
        self._session = session
        self.memory_catalog = MemoryCatalog(session, metastore)
        self.catalogs = ConfiguredCatalogs(session, self.memory_catalog)
        # By name, which is in lower case unless names are case-sensitive.
        self._views: dict[str, View] = {}
        self._global_views = metastore.global_views
        self._history = metastore.history
        self._functions: dict[str, PythonFunction] = {}
        self._selected_namespace: _Name | None = None

    # Catalogs and namespaces

    @property
    def current_namespace(self) -> _Name:
        """The full name of the namespace in which unqualified names are resolved."""
        return self._selected_namespace or self._get_default_namespace(
            sql_keys.DEFAULT_CATALOG.read(self._session.conf.values)
        )

    def use_catalog(self, name: str) -> None:
        name = self.catalogs.get_name(name)
        self.catalogs.get_catalog(name)
        if name != self.current_namespace[0]:
            self._selected_namespace = self._get_default_namespace(name)

    def use_namespace(self, parts: Sequence[str]) -> None:
        catalog_name, *namespace = full_name = self.expand_namespace(parts)
        if not namespace:
            self.use_catalog(catalog_name)
            return
        self.get_namespace_properties(full_name)
        self._selected_namespace = (catalog_name, *namespace)

    def expand_namespace(self, parts: Sequence[str] | None) -> _Name:
        """Return the full name of a namespace, or of the current one if `parts` is None."""
        if parts is None:
            return self.current_namespace
        if catalog_name := self.catalogs.find_name(parts[0]):
            return (catalog_name, *parts[1:])
        return (self.current_namespace[0], *parts)

    def resolve_namespace(self, parts: Sequence[str] | None) -> tuple[TableCatalog, Namespace]:
        full_name = self.expand_namespace(parts)
        return self.catalogs.get_catalog(full_name[0]), full_name[1:]

    def get_namespace_properties(self, parts: Sequence[str] | None) -> Mapping[str, str]:
        catalog, namespace = self.resolve_namespace(parts)
        if (properties := catalog.find_namespace(namespace) if namespace else None) is None:
            raise errors.build_missing_database_error(self.expand_namespace(parts))
        return properties

    def _get_default_namespace(self, catalog_name: str) -> _Name:
        if catalog_name.lower() == CATALOG_NAME:
            return CATALOG_NAME, sql_keys.DEFAULT_DATABASE.read(self._session.conf.values)
        return catalog_name, *self.catalogs.get_default_namespace(catalog_name)

    # Tables

    def expand_name(self, parts: Sequence[str], namespace: _Name | None = None) -> _Name:
        """Return the full name of a table in `namespace`, or in the current one. A path stays as it is."""
        namespace = namespace or self.current_namespace
        if len(parts) == 1:
            return (*namespace, parts[0])
        if self._is_path(parts) or self._is_global_name(parts):
            return tuple(parts)
        if catalog_name := self.catalogs.find_name(parts[0]):
            return (catalog_name, *parts[1:])
        return (namespace[0], *parts)

    def resolve_table_name(self, parts: Sequence[str]) -> tuple[TableCatalog, Identifier]:
        full_name = self.expand_name(parts)
        is_in_session_catalog = full_name[0] == CATALOG_NAME
        path = full_name[1:] if is_in_session_catalog else full_name
        if self._is_path(path) and path[0].lower() in _PATH_FORMATS:
            return PathCatalog(self._session), path
        if self._is_path(full_name) or self._is_global_name(full_name):
            # No database has such a name, so the session catalog finds no table.
            return self.memory_catalog, full_name
        return self.catalogs.get_catalog(full_name[0]), full_name[1:]

    def load_table(self, parts: Sequence[str]) -> Table | None:
        """Return the table that `parts` names. It may be shadowed by a temporary view."""
        catalog, identifier = self.resolve_table_name(parts)
        return catalog.find_table(identifier)

    def get_table(self, parts: Sequence[str]) -> Table:
        """Return the table that `parts` names in a query. Raise if that is a view."""
        if self.find_view(parts):
            raise AnalysisError(
                "EXPECT_TABLE_NOT_VIEW.NO_ALTERNATIVE", f"{quote_name(parts)} is a view, and not a table."
            )
        if table := self.load_table(parts):
            return table
        raise self._report_missing_table(parts)

    def has_name(self, parts: Sequence[str]) -> bool:
        """Tell the app whether a table or a view exists."""
        if self.find_view(parts) or self.find_record(parts) or self.load_table(parts):
            return True
        self.record_miss(self.expand_name(parts))
        return False

    def record_miss(self, full_name: _Name) -> None:
        """Record that the app has not found a table, or has listed the tables of a database."""
        if full_name[0] == CATALOG_NAME:
            self._history.missed.add(tuple(map(self.normalize_name, full_name[1:])))

    def record_drop(self, full_name: _Name) -> None:
        """Record that the app has dropped a table or a database that only an earlier run may have had."""
        if full_name[0] == CATALOG_NAME:
            self._history.dropped.add(tuple(map(self.normalize_name, full_name[1:])))

    def is_dropped(self, parts: Sequence[str]) -> bool:
        return self._history.is_dropped(tuple(map(self.normalize_name, self.expand_name(parts)[1:])))

    def _report_missing_table(self, parts: Sequence[str]) -> AnalysisError:
        self.record_miss(full_name := self.expand_name(parts))
        return errors.build_missing_table_error(full_name)

    def find_record(self, parts: Sequence[str]) -> TableRecord | ViewRecord | None:
        """Return the record of a name in the session catalog. This opens no other catalog."""
        catalog_name, *identifier = self.expand_name(parts)
        if catalog_name == CATALOG_NAME and self.catalogs.get_catalog(catalog_name) is self.memory_catalog:
            return self.memory_catalog.find_record(tuple(identifier))
        return None

    def create_table(
        self, parts: Sequence[str], definition: TableDefinition, write: TableWrite | None, mode: CreateMode
    ) -> None:
        catalog, identifier = self.resolve_table_name(parts)
        record, replaces = self.find_record(parts), mode in ("replace", "create_or_replace")
        previous = None if record and not replaces else catalog.find_table(identifier)
        if record or previous:
            if mode == "create_if_not_exists":
                return
            if mode == "create":
                raise errors.build_existing_table_error(self.expand_name(parts))
        elif mode == "replace":
            raise errors.build_missing_table_error(self.expand_name(parts))
        catalog.create_table(
            identifier, check_definition(definition, self._session.settings), write, replaces
        )
        if not self._session.cache.is_empty:
            for table in filter(None, (previous, catalog.find_table(identifier))):
                self._session.refresh_table(table)

    # The analyzer's `Catalog`

    def qualify_name(self, parts: _Name) -> _Name:
        return parts if self.find_temporary_view(parts) else self.expand_name(parts)

    def find_table(
        self, parts: Sequence[str], options: Mapping[str, str] = {}, time_travel: TimeTravel | None = None
    ) -> AnalyzedRelation:
        """Return the rows of a view, of a table, or of the files of a name such as parquet.`/data`."""
        if view := self.find_view(parts):
            errors.reject_time_travel(quote_name(parts), options, time_travel)
            return view.analyzed
        if table := self.load_table(parts):
            return self.read_table(table, parts, options, time_travel)
        if self._is_path(parts) and parts[0].lower() in _FILE_FORMATS:
            errors.reject_time_travel(errors.format_name(parts), options, time_travel)
            return self._session.analyze(self._session.load_files(parts[0], [parts[1]], None, options))
        raise self._report_missing_table(parts)

    def read_table(
        self, table: Table, parts: Sequence[str], options: Mapping[str, str], time_travel: TimeTravel | None
    ) -> AnalyzedRelation:
        return self._session.analyze(self.build_table_relation(table, parts, options, time_travel))

    def build_table_relation(
        self, table: Table, parts: Sequence[str], options: Mapping[str, str], time_travel: TimeTravel | None
    ) -> rel.Relation:
        """Return the rows of `table`, which `parts` names. If it is cached, the plan is the cached one."""
        is_whole_table = not options and time_travel is None
        if is_whole_table and (plan := self.find_cached_scan(table, parts)):
            assert table.definition.schema is not None
            return rel.Planned(plan, table.definition.schema)
        source = table.create_source(options, time_travel)
        self._session.table_reads.add_source(
            source, table, self._get_cache_name(parts) if is_whole_table else None
        )
        if not isinstance(table, VersionedTable) and any(find_char_length(f.metadata) for f in source.schema):
            return rel.Planned(pad_scan(build_scan(source)), source.schema)
        return rel.Source(source)

    def find_cached_scan(self, table: Table, parts: Sequence[str]) -> LogicalPlan | None:
        return self._session.table_reads.find_cached_scan(table, self._get_cache_name(parts))

    def find_function(self, name: str) -> PythonFunction | None:
        return self._functions.get(name.lower())

    def register_function(self, function: PythonFunction) -> None:
        self._functions[function.name.lower()] = function

    def list_function_names(self) -> list[str]:
        return list(self._functions)

    # Views

    def find_temporary_view(self, parts: Sequence[str]) -> View | None:
        return self._get_registry(parts).get(self.normalize_name(parts[-1]))

    def find_view(self, parts: Sequence[str]) -> View | None:
        if view := self.find_temporary_view(parts):
            return view
        record = self.find_record(parts)
        return record.view if isinstance(record, ViewRecord) else None

    def create_view(self, name: str, definition: ViewDefinition, is_global: bool, replaces: bool) -> None:
        """Create a temporary view."""
        parts = (GLOBAL_DATABASE, name) if is_global else (name,)
        previous_view = self.find_temporary_view(parts)
        if previous_view and not replaces:
            raise AnalysisError(
                "TEMP_TABLE_OR_VIEW_ALREADY_EXISTS",
                f"The temporary view {quote_name(parts)} exists. Replace it, or choose another name.",
            )
        view = View(name, GLOBAL_DATABASE if is_global else "", definition, self._session, is_temporary=True)
        view.check_replacement(previous_view)
        self._get_registry(parts)[self.normalize_name(name)] = view

    def drop_temporary_view(self, parts: Sequence[str]) -> bool:
        """Remove a view and its cached rows. Return whether it existed."""
        view = self._get_registry(parts).pop(self.normalize_name(parts[-1]), None)
        if view is not None:
            self._session.cache.unpersist(view.last_analyzed.plan)
        return view is not None

    def rename_temporary_view(self, parts: Sequence[str], new_name: str) -> None:
        registry = self._get_registry(parts)
        if self.normalize_name(new_name) in registry:
            raise errors.build_existing_table_error([new_name])
        view = registry[self.normalize_name(new_name)] = registry.pop(self.normalize_name(parts[-1]))
        view.name = new_name

    def list_temporary_views(self, includes_global: bool, pattern: str | None) -> list[View]:
        registries = [self._global_views, self._views] if includes_global else [self._views]
        return [registry[key] for registry in registries for key in filter_names(registry, pattern)]

    def refresh_name(self, parts: Sequence[str]) -> None:
        """List the files of a table or a view again, and drop its cached rows."""
        if (view := self.find_view(parts)) is None:
            self._session.refresh_table(self.get_table(parts))
            return
        previous_sources = set(find_file_sources(view.analyzed.plan))
        view.reanalyze()
        kept_sources = previous_sources.intersection(find_file_sources(view.analyzed.plan))
        if not all(isinstance(source, VersionedSource) for source in kept_sources):
            raise UnsupportedError(
                f"Refreshing {quote_name(parts)} is not supported, because a DataFrame has listed its files. "
                "Read the path again, and replace the view."
            )
        self._session.cache.invalidate(view.analyzed.plan)

    def normalize_name(self, name: str) -> str:
        return name if self._session.settings.is_case_sensitive else name.lower()

    def _get_registry(self, parts: Sequence[str]) -> dict[str, View]:
        if self._is_global_name(parts):
            return self._global_views
        return self._views if len(parts) == 1 else {}

    def _is_global_name(self, parts: Sequence[str]) -> bool:
        return len(parts) == 2 and self.normalize_name(parts[0]) == GLOBAL_DATABASE

    def _get_cache_name(self, parts: Sequence[str]) -> _Name:
        """Return a name that is equal for the spellings of one name. A path is case-sensitive."""
        full_name = self.expand_name(parts)
        return tuple(map(self.normalize_name, full_name)) if self.find_record(parts) else full_name

    def _is_path(self, parts: Sequence[str]) -> bool:
        """Return whether `parts` is a format and a path. A database or a catalog may have a format's name."""
        if len(parts) != 2 or parts[0].lower() not in _FILE_FORMATS + _PATH_FORMATS:
            return False
        return "/" in parts[1] or not (
            parts[0].lower() in _PATH_FORMATS
            or self.catalogs.find_name(parts[0])
            or self.memory_catalog.find_record(tuple(parts))
            or self.memory_catalog.has_database(parts[0])
        )


def filter_names(names: Iterable[str], pattern: str | None) -> list[str]:
    """Return the sorted `names` that match `pattern`, in which `*` is any text and `|` separates choices."""
    if pattern is None:
        return sorted(names)
    try:
        regex = re.compile(pattern.strip().replace("*", ".*"), re.IGNORECASE)
    except re.error:
        return []
    return sorted(filter(regex.fullmatch, names))
