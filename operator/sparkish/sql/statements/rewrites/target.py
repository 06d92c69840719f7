"""The table that a command changes: its columns as expressions see them, its files, and its commit."""

import json
from collections.abc import Mapping, Sequence
from typing import Literal, TypeGuard

from msgspec.structs import replace
from pyspark.sql.types import ArrayType, AtomicType, StructField, StructType

from sparkish.sql.analyzer.context import Context
from sparkish.sql.analyzer.expressions.resolver import ExpressionResolver
from sparkish.sql.analyzer.scope import AnalyzedRelation, build_relation
from sparkish.sql.errors import AnalysisError
from sparkish.sql.execution.values import convert_scalar
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.builders import FALSE, TRUE, build_and, build_call, build_literal, split_conjuncts
from sparkish.sql.logical.source import build_scan
from sparkish.sql.logical.traversal import collect_attribute_ids, rewrite_expressions, walk_plans
from sparkish.sql.optimizer.constants import fold_constants, fold_operand
from sparkish.sql.optimizer.decorrelation import collect_outer_ids
from sparkish.sql.optimizer.start_time import StartTime
from sparkish.sql.session_state import SessionState
from sparkish.sql.statements.results import build_result
from sparkish.sql.statements.rewrites.materialization import Materializer
from sparkish.sql.statements.rewrites.pruning import (
    JoinKey,
    build_key_predicate,
    is_row_local,
    is_unsatisfiable,
)
from sparkish.sql.statements.row_checks import add_row_checks
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.syntax import row_commands
from sparkish.sql.syntax.relations import Relation
from sparkish.sql.tables import snapshot_source
from sparkish.sql.tables.snapshot import SnapshotFiles
from sparkish.sql.tables.table import FileReplacement, RowChanges, Table, TableWrite, VersionedTable
from sparkish.sql.types.constants import BOOLEAN, INT, LONG, NULL
from sparkish.sql.types.ddl import format_type, quote_name


class TargetTable:
    """One version of `table`. Every scan of its files has the same attributes, which are all nullable."""

    def __init__(
        self, session: SessionState, context: Context, table: VersionedTable, target: row_commands.Target
    ) -> None:
        self.session = session
        self.context = context
        self.table = table
        self.provider = table.definition.provider
        self.snapshot = table.get_snapshot()
        self.schema = self.snapshot.schema
        feed_property = table.definition.properties.get("delta.enableChangeDataFeed", "")
        self.records_changes = self.provider == "delta" and feed_property.lower() == "true"
        self.start_time = StartTime()
        self.qualifier = (target.alias,) if target.alias else target.name
        scan = build_scan(snapshot_source.SnapshotSource(session, self.snapshot))
        self.attributes = tuple(replace(attribute, is_nullable=True) for attribute in scan.attributes)
        self.attribute_ids = frozenset(attribute.id for attribute in self.attributes)
        # A row's file, as an index into the files that are scanned, and its index in that file.
        self.file_index = ex.create_attribute("file_index", INT)
        self.row_index = ex.create_attribute("row_index", LONG)
        self._scan = replace(scan, attributes=self.attributes)
        self.relation = self._build_relation(target)

    def resolve_value(self, node: sx.Expression, resolver: ExpressionResolver, clause: str) -> ex.Expression:
        value = resolver.resolve(node).expression
        resolver.reject_aggregates_and_windows(clause)
        return self.start_time.bind_expression(value)

    def resolve_condition(
        self, node: sx.Expression | None, resolver: ExpressionResolver, clause: str
    ) -> ex.Expression:
        """Return the predicate of `clause`, with its constants folded so that they can exclude files."""
        if node is None:
            return TRUE
        condition = self.resolve_value(node, resolver, clause)
        if condition.data_type == NULL:
            condition = self.context.cast(condition, BOOLEAN)
        if condition.data_type != BOOLEAN:
            raise AnalysisError(
                "DATATYPE_MISMATCH.FILTER_NOT_BOOLEAN",
                f"The condition of {clause} must be BOOLEAN, but is {format_type(condition.data_type)}.",
            )
        return self._fold_constants(condition)

    def bind_subqueries(self, condition: ex.Expression, materializer: Materializer) -> ex.Expression:
        """Run the uncorrelated subqueries of `condition` that can exclude files, and use their results."""
        conjuncts = []
        for conjunct in split_conjuncts(rewrite_expressions(condition, self._evaluate_scalar_subquery)):
            if (
                _is_uncorrelated(conjunct, "in")
                and collect_attribute_ids(conjunct) <= self.attribute_ids
                and all(map(is_row_local, conjunct.values))
            ):
                rows, statistics = materializer.materialize(conjunct.plan)
                keys = list(map(JoinKey, conjunct.values, rows.output))
                key_predicate = build_key_predicate(self.context, rows, keys, statistics.row_count)
                conjuncts += [key_predicate, replace(conjunct, plan=rows)]
            else:
                conjuncts.append(conjunct)
        return self._fold_constants(build_and(*conjuncts))

    def select_files(self, predicate: ex.Expression) -> SnapshotFiles:
        """Return the files that may have a row for which `predicate` is true."""
        files = snapshot_source.select_files(self.session, self.snapshot, self._scan, predicate)
        return files.select_files([]) if is_unsatisfiable(predicate) else files

    def scan_files(self, files: SnapshotFiles, indexes: Sequence[int] | None = None) -> lp.LogicalPlan:
        """Return the rows of `files`, or of those at `indexes`, as `attributes` and the row's id."""
        selected = files if indexes is None else files.select_files(indexes)
        scan = snapshot_source.build_files_scan(self.session, self.snapshot, selected, has_row_ids=True)
        values: list[ex.Expression] = list(scan.output)
        if indexes is not None:
            index_array = build_literal(tuple(indexes), ArrayType(INT))
            values[-2] = build_call("file_index", "({0})[{1} + 1]", [index_array, values[-2]], INT)
        attributes = (*self.attributes, self.file_index, self.row_index)
        return lp.Project(scan, tuple(map(ex.Alias, values, attributes)))

    def replace_files(
        self,
        operation: Literal["MERGE", "UPDATE", "DELETE", "WRITE"],
        read_files: SnapshotFiles,
        removed_indexes: Sequence[int],
        write: TableWrite | None,
        parameters: Mapping[str, str],
        metrics: Mapping[str, int],
        changes: Sequence[RowChanges] = (),
    ) -> None:
        """Commit `write` in place of the files at `removed_indexes` in `read_files`."""
        replacement = FileReplacement(
            operation=operation,
            read_files=read_files,
            removed_files=read_files.select_files(removed_indexes),
            write=write,
            parameters=parameters,
            metrics=metrics,
            changes=changes,
        )
        self.table.replace_files(replacement)
        self.session.refresh_table(self.table)

    def build_write(self, plan: lp.LogicalPlan, schema: StructType) -> TableWrite:
        """Return the write of `plan`, which fails at a row that violates one of the table's constraints."""
        checked = add_row_checks(self.session, plan, schema, self.table.get_row_rules(), self.provider)
        return TableWrite(plan=checked, schema=schema)

    def build_result(self, **row_counts: int) -> Relation | None:
        """Return the row that Delta's commands return. Iceberg's return none."""
        if self.provider != "delta":
            return None
        return build_result([StructField(name, LONG) for name in row_counts], [tuple(row_counts.values())])

    def _fold_constants(self, condition: ex.Expression) -> ex.Expression:
        folded = fold_constants(lp.Filter(self._scan, condition))
        assert isinstance(folded, lp.Filter)
        return build_and(*map(_fold_predicate, split_conjuncts(folded.condition)))

    def _evaluate_scalar_subquery(self, part: ex.Expression) -> ex.Expression | None:
        if not _is_uncorrelated(part, "scalar") or not isinstance(part.data_type, AtomicType):
            return None
        result = self.session.collect(lp.Project(lp.OneRow(), (ex.create_alias(part, "value"),)))
        return build_literal(convert_scalar(result.column(0)[0]), part.data_type)

    def _build_relation(self, target: row_commands.Target) -> AnalyzedRelation:
        frame_columns = self.context.resolve(target.frame).columns if target.frame else ()
        identities = {column.name: column.identity for column in frame_columns}
        columns = tuple(
            replace(column, qualifier=self.qualifier, identity=identities.get(column.name, column.identity))
            for column in build_relation(self._scan, self.schema).columns
        )
        return AnalyzedRelation(self._scan, columns)


def count_live_rows(files: SnapshotFiles) -> int | None:
    """Return the number of rows in `files`, if the table's metadata has it exactly."""
    if any(file.row_count is None or file.read_deleted_rows for file in files.data_files):
        return None
    return sum(file.row_count or 0 for file in files.data_files)


def format_predicate(text: str | None) -> str:
    """Return the parameter `predicate` of Delta's history."""
    return json.dumps([text] if text else [])


def load_target(session: SessionState, command: row_commands.RowCommand) -> TargetTable:
    """Load the current version of the table that `command` changes."""
    name = command.target.name
    table = _load_view_table(session, name) or session.catalog.get_table(name)
    if not isinstance(table, VersionedTable):
        raise AnalysisError(
            "UNSUPPORTED_FEATURE.TABLE_OPERATION",
            f"{type(command).__name__.upper()} needs a Delta or Iceberg table, but {table.name} has the "
            f"format {table.definition.provider}.",
        )
    context = session.create_analyzer().build_context(command.query)
    full_name = session.catalog.qualify_name(name)
    return TargetTable(session, context, table, replace(command.target, name=full_name))


def _load_view_table(session: SessionState, name: tuple[str, ...]) -> Table | None:
    """Return the table behind the temporary view `name`, if there is such a view."""
    if (view := session.catalog.find_view(name)) is None:
        return None
    relation = view.analyzed
    scan = relation.plan
    while isinstance(scan, lp.Project) and scan.items == scan.child.output:
        scan = scan.child
    if isinstance(scan, lp.Scan) and isinstance(scan.source, snapshot_source.SnapshotSource):
        snapshot = scan.source.find_updatable_snapshot()
        if snapshot and snapshot.name.startswith("delta ") and relation.schema.names == snapshot.schema.names:
            return session.catalog.get_table(("delta", snapshot.url))
    raise AnalysisError(
        "EXPECT_TABLE_NOT_VIEW.NO_ALTERNATIVE",
        f"The view {quote_name(name)} cannot be changed. Only a view of a whole Delta table can.",
    )


def _is_uncorrelated(expression: ex.Expression, kind: str) -> TypeGuard[ex.Subquery]:
    """Return whether `expression` is a subquery of this `kind` that reads no column of the command."""
    return (
        isinstance(expression, ex.Subquery)
        and expression.kind == kind
        and not any(map(collect_outer_ids, walk_plans(expression.plan)))
    )


def _fold_predicate(predicate: ex.Expression) -> ex.Expression:
    """Return `TRUE` or `FALSE` if `predicate` is constant, as in `WHERE 1 = 1`."""
    folded = fold_operand(predicate)
    return (TRUE if folded.value else FALSE) if isinstance(folded, ex.Literal) else predicate
