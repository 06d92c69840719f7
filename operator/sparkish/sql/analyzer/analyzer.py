"""The entry point of analysis, and the table of resolvers.

Analysis is incremental. A relation's result is kept as long as the relation is alive, so a new DataFrame
costs only its own node, and keeps the settings and the views with which it was created.
"""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import pyarrow as pa

from sparkish.sql.analyzer.context import Catalog, Context
from sparkish.sql.analyzer.methods.dispatch import resolve_method
from sparkish.sql.analyzer.relations import (
    columns,
    common_tables,
    generators,
    joins,
    leaves,
    partitioning,
    pivot,
    python_functions,
    query_block,
    rows,
    sampling,
    set_operations,
    to_schema,
    unpivot,
)
from sparkish.sql.analyzer.scope import AnalyzedRelation, build_one_row
from sparkish.sql.logical.plan import LogicalPlan
from sparkish.sql.settings import SqlSettings
from sparkish.sql.syntax import relations as sr


def _resolve_tagged(node: sr.Tagged, context: Context) -> AnalyzedRelation:
    result = context.data_frames[node.plan_id] = context.resolve(node.child)
    return result


def _resolve_query(node: sr.Query, context: Context) -> AnalyzedRelation:
    return _bind_parameters(node, context).resolve(node.child)


def _bind_parameters(node: sr.Query, context: Context) -> Context:
    return context.derive(is_sql_text=True, parameters=node.parameters)


_RESOLVERS: dict[type[sr.Relation], Callable[[Any, Context], AnalyzedRelation]] = {
    sr.Tagged: _resolve_tagged,
    sr.Query: _resolve_query,
    sr.OneRow: lambda node, context: build_one_row(),
    sr.Source: leaves.resolve_source,
    sr.Planned: leaves.resolve_planned,
    sr.Values: leaves.resolve_values,
    sr.TableReference: leaves.resolve_table_reference,
    sr.TableFunction: generators.resolve_table_function,
    sr.LateralView: generators.resolve_lateral_view,
    sr.With: common_tables.resolve_with,
    sr.Project: query_block.resolve_query_block,
    sr.Aggregate: query_block.resolve_query_block,
    sr.Having: query_block.resolve_query_block,
    sr.Qualify: query_block.resolve_query_block,
    sr.PivotAggregate: pivot.resolve_pivot,
    sr.Unpivot: unpivot.resolve_unpivot,
    sr.SubqueryAlias: columns.resolve_subquery_alias,
    sr.ToDF: columns.resolve_to_df,
    sr.WithColumns: columns.resolve_with_columns,
    sr.RenameColumns: columns.resolve_rename_columns,
    sr.Drop: columns.resolve_drop,
    sr.ToSchema: to_schema.resolve_to_schema,
    sr.Filter: rows.resolve_filter,
    sr.Sort: rows.resolve_sort,
    sr.Limit: rows.resolve_limit,
    sr.Deduplicate: rows.resolve_deduplicate,
    sr.Sample: sampling.resolve_sample,
    sr.Join: joins.resolve_join,
    sr.SetOperation: set_operations.resolve_set_operation,
    sr.Repartition: partitioning.resolve_repartition,
    sr.Hint: partitioning.resolve_hint,
    sr.MapPartitions: python_functions.resolve_map_partitions,
    sr.MapGroups: python_functions.resolve_map_groups,
    sr.DataFrameMethod: resolve_method,
}


class _SessionCache:
    def __init__(self) -> None:
        self.results = WeakKeyDictionary[sr.Relation, AnalyzedRelation]()
        self.data_frames = WeakValueDictionary[int, AnalyzedRelation]()


_session_caches = WeakKeyDictionary[Catalog, _SessionCache]()


class Analyzer:
    """Resolves relations. `collect` runs the jobs that a schema depends on, such as for pivot values."""

    def __init__(
        self, settings: SqlSettings, catalog: Catalog, collect: Callable[[LogicalPlan], pa.Table]
    ) -> None:
        cache = _session_caches.get(catalog) or _session_caches.setdefault(catalog, _SessionCache())
        self._context = Context(
            settings=settings,
            catalog=catalog,
            collect=collect,
            resolvers=_RESOLVERS,
            data_frames=cache.data_frames,
            session_results=cache.results,
            results=cache.results,
        )

    def analyze(self, relation: sr.Relation) -> AnalyzedRelation:
        """Return the plan and the columns of `relation`, or raise `AnalysisError` or `UnsupportedError`."""
        return self._context.resolve(relation)

    def build_context(self, query: sr.Relation) -> Context:
        """Return the context inside the `Query` and `With` nodes at the top of `query`."""
        context = self._context
        while isinstance(query, sr.Query | sr.With):
            if isinstance(query, sr.Query):
                context = _bind_parameters(query, context)
            else:
                context = common_tables.define_tables(query, context)
            query = query.child
        return context
