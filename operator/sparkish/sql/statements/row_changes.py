"""Runs the commands that select rows by a predicate: `DELETE`, `UPDATE`, `TRUNCATE` and overwrites."""

from typing import Literal, NamedTuple

from msgspec.structs import replace
from pyspark.sql.types import StructType

from sparkish.errors import UnsupportedError
from sparkish.sql.analyzer.expressions.resolver import ExpressionResolver
from sparkish.sql.catalog.file_table import FileTable
from sparkish.sql.errors import AnalysisError
from sparkish.sql.logical import builders
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.traversal import collect_attribute_ids
from sparkish.sql.session_state import SessionState
from sparkish.sql.statements.rewrites import changes, distribution, pruning
from sparkish.sql.statements.rewrites.clauses import AssignmentResolver, Clause, convert_old_values
from sparkish.sql.statements.rewrites.materialization import Materializer, run_with_materializer
from sparkish.sql.statements.rewrites.target import (
    TargetTable,
    count_live_rows,
    format_predicate,
    load_target,
)
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.syntax import relations as rel
from sparkish.sql.syntax.row_commands import Delete, Target, Truncate, Update
from sparkish.sql.tables.snapshot import SnapshotFiles
from sparkish.sql.tables.table import RowChanges, TableWrite, VersionedTable
from sparkish.sql.types.ddl import quote_name


class _Rewrite(NamedTuple):
    """The effect of one clause on a table."""

    read_files: SnapshotFiles
    removed_indexes: list[int]
    # The rows that replace the removed files. None if there are none.
    plan: lp.LogicalPlan | None
    changed_count: int
    # The rows of the removed files that are unchanged. None if the table's metadata lacks row counts.
    copied_count: int | None
    # Only a table with a change data feed reads these.
    row_changes: list[RowChanges]

    def build_metrics(self, changed_key: str) -> dict[str, int]:
        copied = {} if self.copied_count is None else {"numCopiedRows": self.copied_count}
        return {changed_key: self.changed_count, **copied}


def delete_rows(session: SessionState, command: Delete) -> rel.Relation | None:
    def run_attempt(materializer: Materializer) -> rel.Relation | None:
        target = load_target(session, command)
        clause = Clause("delete", _resolve_where(target, command.condition))
        rewrite = _plan_rewrite(target, materializer, clause, target.schema)
        if rewrite.removed_indexes:
            # The remaining rows are unchanged, so they need no checks.
            write = TableWrite(plan=rewrite.plan, schema=target.schema) if rewrite.plan else None
            _commit_rewrite(target, "DELETE", rewrite, write, command.condition_text)
        return target.build_result(num_affected_rows=rewrite.changed_count)

    return run_with_materializer(session, run_attempt)


def update_rows(session: SessionState, command: Update) -> rel.Relation | None:
    def run_attempt(materializer: Materializer) -> rel.Relation | None:
        target = load_target(session, command)
        assignments = AssignmentResolver(target, target.schema)
        resolver = ExpressionResolver(target.context, target.relation)
        values = assignments.build_values(
            "update", assignments.resolve_assignments(command.assignments, resolver)
        )
        clause = Clause("update", _resolve_where(target, command.condition), values)
        rewrite = _plan_rewrite(target, materializer, clause, target.schema)
        if rewrite.plan is not None:
            write = target.build_write(rewrite.plan, target.schema)
            _commit_rewrite(target, "UPDATE", rewrite, write, command.condition_text)
        return target.build_result(num_affected_rows=rewrite.changed_count)

    return run_with_materializer(session, run_attempt)


def overwrite_rows(
    session: SessionState,
    table: VersionedTable,
    condition: sx.Expression,
    write: TableWrite,
    condition_text: str | None = None,
) -> None:
    """Replace the rows for which `condition` is true with those of `write`, in one commit."""

    def run_attempt(materializer: Materializer) -> None:
        context = session.create_analyzer().build_context(rel.OneRow())
        target = TargetTable(session, context, table, Target((table.name,)))
        clause = Clause("delete", _resolve_where(target, condition))
        rewrite = _plan_rewrite(target, materializer, clause, write.schema)
        new_rows = write.plan
        if rewrite.plan and target.records_changes:
            # The data files and the change files must get the same rows.
            new_rows, _ = materializer.materialize(new_rows)
            rewrite.row_changes.append(RowChanges("insert", new_rows))
        plan = distribution.concatenate_rows([rewrite.plan, new_rows] if rewrite.plan else [new_rows])
        _commit_rewrite(target, "WRITE", rewrite, replace(write, plan=plan), condition_text)

    run_with_materializer(session, run_attempt)


def truncate_table(session: SessionState, command: Truncate) -> None:
    if session.catalog.find_view(command.name):
        raise AnalysisError(
            "EXPECT_TABLE_NOT_VIEW.NO_ALTERNATIVE",
            f"TRUNCATE TABLE needs a table, but {quote_name(command.name)} is a view.",
        )
    table = session.catalog.get_table(command.name)
    if isinstance(table, FileTable):
        table.truncate(command.partition)
        session.refresh_table(table)
    elif not isinstance(table, VersionedTable):
        raise UnsupportedError(f"TRUNCATE TABLE is not supported for the format {table.definition.provider}.")
    elif command.partition:
        raise AnalysisError(
            "INVALID_PARTITION_OPERATION.PARTITION_MANAGEMENT_IS_UNSUPPORTED",
            f"TRUNCATE TABLE cannot select partitions of {table.name}. Use DELETE with a WHERE clause.",
        )
    else:
        delete_rows(session, Delete(Target(command.name)))


def _resolve_where(target: TargetTable, node: sx.Expression | None) -> ex.Expression:
    return target.resolve_condition(node, ExpressionResolver(target.context, target.relation), "WHERE")


def _plan_rewrite(
    target: TargetTable, materializer: Materializer, clause: Clause, schema: StructType
) -> _Rewrite:
    """Run the first pass of `clause`, and plan the second, whose rows have `schema`."""
    condition = target.bind_subqueries(clause.condition, materializer)
    files = target.select_files(condition)
    clause = clause._replace(condition=pruning.remove_key_values(condition))
    if files.data_files:
        target.table.check_writable(removes_rows=True)
    dropped_indexes = _find_matching_files(target, files, condition) if clause.action == "delete" else []
    other_indexes = sorted(set(range(len(files.data_files))).difference(dropped_indexes))
    other_files = files.select_files(other_indexes)
    counts, plan, row_changes = _apply_clause(target, materializer, other_files, clause, schema)
    if dropped_indexes and target.records_changes:
        dropped_rows, old_values = (
            target.scan_files(files, dropped_indexes),
            convert_old_values(target, schema),
        )
        row_changes += changes.build_row_local_changes(
            dropped_rows, Clause("delete", builders.TRUE), old_values
        )
    rewritten_files = other_files.select_files(counts.file_indexes)
    changed_count, row_count = counts.row_counts.total(), count_live_rows(rewritten_files)
    has_rows = counts.file_indexes and (clause.action == "update" or row_count != changed_count)
    return _Rewrite(
        files,
        sorted([*dropped_indexes, *(other_indexes[index] for index in counts.file_indexes)]),
        distribution.limit_tasks(plan, distribution.count_rewrite_tasks(rewritten_files))
        if has_rows
        else None,
        changed_count + _count_rows(target, files.select_files(dropped_indexes)),
        None if row_count is None else row_count - changed_count,
        # Without rewritten files, the removed and the added files are the changes.
        row_changes if has_rows else [],
    )


def _find_matching_files(target: TargetTable, files: SnapshotFiles, condition: ex.Expression) -> list[int]:
    """Return the indexes of the files whose metadata proves that `condition` is true for all their rows."""
    if not files.data_files or not pruning.is_row_local(condition):
        return []
    partition_names = files.file_index.partition_schema.names
    partition_ids = {attribute.id for attribute in target.attributes if attribute.name in partition_names}
    if set() < collect_attribute_ids(condition) <= partition_ids:
        # `select_files` has evaluated the whole condition.
        return list(range(len(files.data_files)))
    survivor_predicate = pruning.derive_survivor_predicate(condition)
    if not builders.split_conjuncts(survivor_predicate):
        return []
    surviving_paths = {file.path for file in target.select_files(survivor_predicate).file_index.files}
    return [index for index, file in enumerate(files.file_index.files) if file.path not in surviving_paths]


def _apply_clause(
    target: TargetTable, materializer: Materializer, files: SnapshotFiles, clause: Clause, schema: StructType
) -> tuple[changes.ChangeCounts, lp.LogicalPlan, list[RowChanges]]:
    """Return the counts of `clause` in `files`, the changed files' new content, and the changed rows."""
    old_values = convert_old_values(target, schema)
    if all(map(pruning.is_row_local, (clause.condition, *clause.values.values()))):
        counts = changes.count_matching_rows(target, files, clause.condition)
        rows = target.scan_files(files, counts.file_indexes)
        row_changes = changes.build_row_local_changes(rows, clause, old_values)
        return counts, changes.apply_row_local_clause(rows, clause, old_values), row_changes
    rows = lp.Filter(target.scan_files(files), clause.condition)
    change_set = changes.ChangeSet(
        target, materializer, files, rows, [clause._replace(condition=builders.TRUE)]
    )
    return (
        change_set.counts,
        change_set.build_rewritten_rows(old_values),
        change_set.build_row_changes(old_values),
    )


def _count_rows(target: TargetTable, files: SnapshotFiles) -> int:
    row_count = count_live_rows(files)
    if row_count is None:
        return changes.count_matching_rows(target, files, builders.TRUE).row_counts.total()
    return row_count


def _commit_rewrite(
    target: TargetTable,
    operation: Literal["UPDATE", "DELETE", "WRITE"],
    rewrite: _Rewrite,
    write: TableWrite | None,
    condition_text: str | None,
) -> None:
    metrics = rewrite.build_metrics("numUpdatedRows" if operation == "UPDATE" else "numDeletedRows")
    parameters = {"predicate": format_predicate(condition_text)}
    target.replace_files(
        operation,
        rewrite.read_files,
        rewrite.removed_indexes,
        write,
        parameters,
        metrics,
        rewrite.row_changes,
    )
