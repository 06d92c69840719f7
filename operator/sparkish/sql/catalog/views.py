"""Views, and the analysis of their definitions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from sparkish.sql.catalog.errors import format_name
from sparkish.sql.errors import AnalysisError
from sparkish.sql.logical.expressions import PythonFunction

if TYPE_CHECKING:
    from sparkish.sql.analyzer.context import Catalog
    from sparkish.sql.analyzer.scope import AnalyzedRelation
    from sparkish.sql.catalog.session_catalog import SessionCatalog
    from sparkish.sql.session_state import SessionState
    from sparkish.sql.syntax.table_definition import TableDefinition
    from sparkish.sql.tables.table import TimeTravel

# Analyzes a view's definition, in which it resolves names with the given catalog.
ViewDefinition = Callable[["Catalog"], "AnalyzedRelation"]
_Name = tuple[str, ...]


class View:
    """As in Spark, a view that SQL text defines follows the tables and views that it names.

    It resolves them in the database that was current when it was created. `database` is the empty string for
    a view of one session. A persistent view cannot name a temporary view or function.
    """

    def __init__(
        self, name: str, database: str, definition: ViewDefinition, session: SessionState, is_temporary: bool
    ) -> None:
        self.name = name
        self.database = database
        self.is_temporary = is_temporary
        self._definition = definition
        self._session = session
        self._namespace = session.catalog.current_namespace
        self._inputs = _RecordingCatalog(session.catalog, self._namespace, is_temporary)
        self.last_analyzed = definition(self._inputs)

    @property
    def analyzed(self) -> AnalyzedRelation:
        """The same object until an input is replaced, since the cache matches plans by identity."""
        if self._inputs.has_changed():
            self.reanalyze()
        return self.last_analyzed

    def reanalyze(self) -> None:
        """Analyze the definition again. If the view is cached, the next query caches its new rows."""
        inputs = _RecordingCatalog(self._session.catalog, self._namespace, self.is_temporary)
        analyzed, previous_plan = self._keep_columns(self._definition(inputs)), self.last_analyzed.plan
        self.last_analyzed, self._inputs = analyzed, inputs
        cache = self._session.cache
        if analyzed.plan is not previous_plan and (level := cache.get_level(previous_plan)) is not None:
            cache.unpersist(previous_plan)
            cache.persist(analyzed.plan, level)

    def check_replacement(self, previous: View | None) -> None:
        """Raise if this view, which replaces `previous`, would refer to itself."""
        if previous and self._depends_on(previous):
            raise AnalysisError("RECURSIVE_VIEW", f"The view `{self.name}` would refer to itself.")

    def _depends_on(self, other: View) -> bool:
        inputs = filter(None, map(self._session.catalog.find_view, self._inputs.used_views))
        return any(view is other or view._depends_on(other) for view in inputs)

    def _keep_columns(self, analyzed: AnalyzedRelation) -> AnalyzedRelation:
        """Return the columns of `analyzed` that the view had when it was created."""
        expected_type = self.last_analyzed.schema.simpleString()
        if analyzed.schema.simpleString() == expected_type:
            return analyzed
        projected = select_named_columns(analyzed, self.last_analyzed.schema.names)
        if projected.schema.simpleString() != expected_type:
            raise _build_schema_change_error()
        return projected


def select_named_columns(analyzed: AnalyzedRelation, names: Sequence[str]) -> AnalyzedRelation:
    """Return the columns of a view's query that are called `names`."""
    matches = [analyzed.find_indexes(name, is_case_sensitive=True) for name in names]
    if any(len(indexes) != 1 for indexes in matches):
        raise _build_schema_change_error()
    return analyzed.project(analyzed.plan, [analyzed.columns[index] for [index] in matches])


def _build_schema_change_error() -> AnalysisError:
    return AnalysisError(
        "INCOMPATIBLE_VIEW_SCHEMA_CHANGE",
        "The columns of a view have changed with its inputs. Create the view again.",
    )


class _RecordingCatalog:
    """The `Catalog` of one analysis of a view's definition. It records inputs by their full names."""

    def __init__(self, catalog: SessionCatalog, namespace: _Name, allows_temporary: bool) -> None:
        self._catalog = catalog
        self._namespace = namespace
        self._allows_temporary = allows_temporary
        self.used_views: dict[_Name, AnalyzedRelation] = {}
        self._used_tables: dict[_Name, TableDefinition] = {}

    def has_changed(self) -> bool:
        for name, analyzed in self.used_views.items():
            if (view := self._catalog.find_view(name)) is None or view.analyzed is not analyzed:
                return True
        for name, definition in self._used_tables.items():
            if (table := self._catalog.load_table(name)) is None or table.definition != definition:
                return True
        return False

    def qualify_name(self, parts: _Name) -> _Name:
        if self._allows_temporary and self._catalog.find_temporary_view(parts):
            return parts
        return self._catalog.expand_name(parts, self._namespace)

    def find_table(
        self, parts: _Name, options: Mapping[str, str], time_travel: TimeTravel | None
    ) -> AnalyzedRelation:
        name = self.qualify_name(parts)
        view = self._catalog.find_view(name)
        if view is None and (table := self._catalog.load_table(name)):
            self._used_tables[name] = table.definition
            return self._catalog.read_table(table, name, options, time_travel)
        if (view is None or view.is_temporary) and self._catalog.find_temporary_view(parts):
            self._check_temporary_reference(format_name(parts))
        analyzed = self._catalog.find_table(name, options, time_travel)
        if view:
            self.used_views[name] = analyzed
        return analyzed

    def find_function(self, name: str) -> PythonFunction | None:
        if function := self._catalog.find_function(name):
            self._check_temporary_reference(name)
        return function

    def _check_temporary_reference(self, name: str) -> None:
        if not self._allows_temporary:
            raise AnalysisError(
                "INVALID_TEMP_OBJ_REFERENCE",
                f"A persistent view cannot refer to the temporary object {name}. Use CREATE TEMPORARY VIEW.",
            )
