"""The two passes of a command: finding the rows that its clauses change, and rewriting their files.

The first pass normally stores a *change set* on the executors, with the id, the clause and the new values of
each changed row. The second joins that to the files by row id. So the source, subqueries and random values
are evaluated once, and the passes cannot disagree.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from sparkish.sql.analyzer.grouping import AggregateCollector, Grouping
from sparkish.sql.analyzer.scope import build_relation
from sparkish.sql.logical import builders
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.statements.rewrites import distribution
from sparkish.sql.statements.rewrites.clauses import Clause
from sparkish.sql.statements.rewrites.materialization import Materializer
from sparkish.sql.statements.rewrites.target import TargetTable
from sparkish.sql.tables.snapshot import SnapshotFiles
from sparkish.sql.tables.table import RowChanges
from sparkish.sql.types.constants import INT, LONG

_ONE = builders.build_literal(1, INT)
# The rows that one BIGINT has a bit for.
_WORD_BITS = 62


class ChangeCounts(NamedTuple):
    """The result of the first pass."""

    # The ascending indexes of the files that have an updated or a deleted row.
    file_indexes: list[int]
    # The changed rows, by clause index. If all clauses insert, all rows count for the first.
    row_counts: Counter[int]
    # Whether a row of the target occurs several times among the changes.
    has_duplicates: bool = False

    def count_rows(self, clauses: Sequence[Clause], action: str) -> int:
        return sum(self.row_counts[index] for index, clause in enumerate(clauses) if clause.action == action)


class ChangeSet:
    """The stored changes that `clauses` make to `files`. The first clause that applies changes a row."""

    def __init__(
        self,
        target: TargetTable,
        materializer: Materializer,
        files: SnapshotFiles,
        rows: lp.LogicalPlan,
        clauses: Sequence[Clause],
    ) -> None:
        """`rows` has the input of `clauses`, and the row ids of `files`, which are null for a new row."""
        self._target = target
        self._files = files
        clause_index = ex.create_alias(_build_clause_index(clauses), "clause_index")
        self._clause_index = clause_index.attribute
        rows = lp.Project(rows, (*rows.output, clause_index))
        rows = lp.Filter(rows, builders.build_is_not_null(self._clause_index))
        values = {
            column_index: ex.create_alias(_select_value(self._clause_index, clauses, column_index), "value")
            for column_index in sorted({index for clause in clauses for index in clause.values})
        }
        row_id = [ex.create_alias(part, part.name) for part in (target.file_index, target.row_index)]
        self._file_index, self._row_index = (alias.attribute for alias in row_id)
        self._plan, self._statistics = materializer.materialize(
            lp.Project(rows, (*row_id, self._clause_index, *values.values()))
        )
        self._clauses = [
            clause._replace(values={index: values[index].attribute for index in clause.values})
            for clause in clauses
        ]
        self.counts = self._count_changes()

    def estimate_bytes(self, row_count: int) -> float:
        """Return the size in memory of `row_count` changes."""
        return self._statistics.byte_count * row_count / max(1, self._statistics.row_count)

    def build_rewritten_rows(self, old_values: Sequence[ex.Expression]) -> lp.LogicalPlan:
        """Return the new content of the changed files. `old_values` has the columns of an unchanged row."""
        target, file_indexes = self._target, self.counts.file_indexes
        rows = target.scan_files(self._files, file_indexes)
        changes: lp.LogicalPlan = lp.Filter(self._plan, builders.build_is_not_null(self._file_index))
        change_count = self.counts.row_counts.total() - self.counts.count_rows(self._clauses, "insert")
        files = self._files.select_files(file_indexes)
        if distribution.should_broadcast(target, self.estimate_bytes(change_count), files):
            changes = lp.BroadcastHint(changes)
        else:
            # An exchange by row id would spread each file, and so each partition, over all tasks.
            rows = lp.Repartition(rows, "hash", None, (ex.SortOrder(target.file_index),))
        return _apply_clauses(
            self._join_changes(rows, changes, "left"), self._clause_index, self._clauses, old_values
        )

    def build_row_changes(self, old_values: Sequence[ex.Expression]) -> list[RowChanges]:
        """Return the changed rows, for a change data feed."""
        rows, row_changes = self._target.scan_files(self._files, self.counts.file_indexes), []
        if self.counts.count_rows(self._clauses, "delete"):
            # Several rows of a source may delete the same row.
            deleted = self._join_changes(rows, self._filter_changes("delete"), "semi")
            row_changes.append(RowChanges("delete", _select_columns(deleted, old_values)))
        if self.counts.count_rows(self._clauses, "update"):
            updated = self._join_changes(rows, self._filter_changes("update"), "inner")
            row_changes += [
                RowChanges("update_preimage", _select_columns(updated, old_values)),
                RowChanges(
                    "update_postimage", _apply_clauses(updated, self._clause_index, self._clauses, old_values)
                ),
            ]
        if self.counts.count_rows(self._clauses, "insert"):
            row_changes.append(RowChanges("insert", self.build_inserted_rows()))
        return row_changes

    def _filter_changes(self, action: str) -> lp.LogicalPlan:
        indexes = [index for index, clause in enumerate(self._clauses) if clause.action == action]
        return lp.Filter(self._plan, _is_clause(self._clause_index, indexes))

    def _join_changes(
        self, rows: lp.LogicalPlan, changes: lp.LogicalPlan, kind: lp.JoinKind
    ) -> lp.LogicalPlan:
        condition = builders.build_and(
            builders.build_comparison("=", self._target.file_index, self._file_index),
            builders.build_comparison("=", self._target.row_index, self._row_index),
        )
        return lp.Join(rows, changes, kind, condition)

    def build_inserted_rows(self) -> lp.LogicalPlan:
        values = next(clause.values for clause in self._clauses if clause.action == "insert")
        return _select_columns(
            lp.Filter(self._plan, builders.build_is_null(self._file_index)),
            (values[index] for index in range(len(values))),
        )

    def _count_changes(self) -> ChangeCounts:
        row_count = int(self._statistics.row_count)
        if not row_count or all(clause.action == "insert" for clause in self._clauses):
            return ChangeCounts([], +Counter({0: row_count}))
        invoke = self._target.context.invoke
        # A bitmap of adjacent rows finds duplicates with far fewer groups than one for each row.
        word_index = ex.create_alias(
            builders.build_call("word", f"{{0}} // {_WORD_BITS}", [self._row_index], LONG, True), "word_index"
        )
        bit = builders.build_call(
            "bit", f"1::BIGINT << ({{0}} % {_WORD_BITS})", [self._row_index], LONG, True
        )
        clause_counts = [
            invoke("count_if", _is_clause(self._clause_index, [index])) for index in range(len(self._clauses))
        ]
        words = _group_rows(
            lp.Project(self._plan, (*self._plan.output, word_index)),
            [self._file_index, word_index.attribute],
            [invoke("bit_or", bit), *clause_counts],
        )
        file_index, _, bitmap, *word_counts = words.output
        sums = [invoke("sum", count) for count in (invoke("bit_count", bitmap), *word_counts)]
        row_counts: Counter[int] = Counter()
        file_indexes, duplicate_count = [], 0
        for file, distinct_count, *counts in _list_rows(
            self._target.session.collect(_group_rows(words, [file_index], sums))
        ):
            row_counts.update(dict(enumerate(counts)))
            if file is not None:
                file_indexes.append(file)
                duplicate_count += sum(counts) - distinct_count
        # A command accepts duplicates only if they all belong to its first clause.
        row_counts[0] -= duplicate_count
        return ChangeCounts(sorted(file_indexes), +row_counts, duplicate_count > 0)


def count_matching_rows(target: TargetTable, files: SnapshotFiles, condition: ex.Expression) -> ChangeCounts:
    """Return the first pass of one clause with a row-local `condition`, for which nothing is stored."""
    if not files.data_files:
        return ChangeCounts([], Counter())
    rows = lp.Filter(target.scan_files(files), condition)
    groups = _group_rows(rows, [target.file_index], [target.context.invoke("count", _ONE)])
    counts = dict(_list_rows(target.session.collect(groups)))
    return ChangeCounts(sorted(counts), Counter({0: sum(counts.values())}))


def apply_row_local_clause(
    rows: lp.LogicalPlan, clause: Clause, old_values: Sequence[ex.Expression]
) -> lp.LogicalPlan:
    """Return the second pass of a clause whose expressions are all row-local."""
    clause_index = ex.create_alias(_build_clause_index([clause]), "clause_index")
    rows = lp.Project(rows, (*rows.output, clause_index))
    return _apply_clauses(rows, clause_index.attribute, [clause], old_values)


def build_row_local_changes(
    rows: lp.LogicalPlan, clause: Clause, old_values: Sequence[ex.Expression]
) -> list[RowChanges]:
    """Return those of `rows` that a row-local `clause` changes, for a change data feed."""
    rows = lp.Filter(rows, clause.condition)
    if clause.action == "delete":
        return [RowChanges("delete", _select_columns(rows, old_values))]
    return [
        RowChanges("update_preimage", _select_columns(rows, old_values)),
        RowChanges("update_postimage", apply_row_local_clause(rows, clause, old_values)),
    ]


def build_case(
    branches: Iterable[tuple[ex.Expression, ex.Expression]], default: ex.Expression
) -> ex.Expression:
    """Return the value of the first branch whose condition is true. No other value is evaluated."""
    operands = [operand for branch in branches for operand in branch]
    if not operands:
        return default
    cases = " ".join(f"WHEN {{{index}}} THEN {{{index + 1}}}" for index in range(0, len(operands), 2))
    template = f"CASE {cases} ELSE {{{len(operands)}}} END"
    return builders.build_call("when", template, [*operands, default], default.data_type, True)


def _build_clause_index(clauses: Sequence[Clause]) -> ex.Expression:
    branches = [
        (clause.condition, builders.build_literal(index, INT)) for index, clause in enumerate(clauses)
    ]
    return build_case(branches, builders.build_literal(None, INT))


def _is_clause(clause_index: ex.Attribute, indexes: Iterable[int]) -> ex.Expression:
    return builders.build_in(clause_index, [builders.build_literal(index, INT) for index in indexes])


def _select_value(
    clause_index: ex.Attribute,
    clauses: Sequence[Clause],
    column_index: int,
    default: ex.Expression | None = None,
) -> ex.Expression:
    """Return the value that the row's clause assigns to a column, or else `default` or null."""
    indexes_by_value: dict[ex.Expression, list[int]] = {}
    for index, clause in enumerate(clauses):
        if column_index in clause.values:
            indexes_by_value.setdefault(clause.values[column_index], []).append(index)
    if default is None and all(column_index in clause.values for clause in clauses):
        default, _ = indexes_by_value.popitem()
    default = default or builders.build_literal(None, next(iter(indexes_by_value)).data_type)
    return build_case(
        [(_is_clause(clause_index, indexes), value) for value, indexes in indexes_by_value.items()], default
    )


def _apply_clauses(
    rows: lp.LogicalPlan,
    clause_index: ex.Attribute,
    clauses: Sequence[Clause],
    old_values: Sequence[ex.Expression],
) -> lp.LogicalPlan:
    if deleting_indexes := [index for index, clause in enumerate(clauses) if clause.action == "delete"]:
        is_kept = build_case([(_is_clause(clause_index, deleting_indexes), builders.FALSE)], builders.TRUE)
        rows = lp.Filter(rows, is_kept)
    updates = [clause if clause.action == "update" else clause._replace(values={}) for clause in clauses]
    return _select_columns(
        rows, (_select_value(clause_index, updates, index, value) for index, value in enumerate(old_values))
    )


def _select_columns(plan: lp.LogicalPlan, values: Iterable[ex.Expression]) -> lp.LogicalPlan:
    return lp.Project(plan, tuple(ex.create_alias(value, "column") for value in values))


def _group_rows(
    plan: lp.LogicalPlan, keys: Sequence[ex.Attribute], aggregates: Sequence[ex.Expression]
) -> lp.LogicalPlan:
    """Return `keys`, and then `aggregates`, for each group."""
    grouping = Grouping(build_relation(plan), keys)
    collector = AggregateCollector(grouping)
    values = [collector.rewrite(expression) for expression in (*keys, *aggregates)]
    return _select_columns(grouping.build_plan(plan, collector.aggregates), values)


def _list_rows(table: pa.Table) -> list[Any]:
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))
