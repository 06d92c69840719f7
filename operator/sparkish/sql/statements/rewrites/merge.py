"""Runs `MERGE`: joins the source to the files that it can match, and applies the `WHEN` clauses."""

import json
from collections.abc import Sequence

from msgspec.structs import replace

from sparkish.settings import sql as sql_keys
from sparkish.sql.analyzer.expressions.resolver import ExpressionResolver
from sparkish.sql.analyzer.relations.joins import separate_sides
from sparkish.sql.analyzer.scope import AnalyzedRelation
from sparkish.sql.errors import AnalysisError, EvaluationError, ParseError
from sparkish.sql.logical import builders
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.traversal import (
    can_raise,
    collect_attribute_ids,
    is_deterministic,
    walk_expressions,
    walk_plans,
)
from sparkish.sql.optimizer.decorrelation import collect_outer_ids
from sparkish.sql.optimizer.plans import add_filter, get_output_ids
from sparkish.sql.optimizer.predicates import get_join_key
from sparkish.sql.session_state import SessionState
from sparkish.sql.statements.rewrites import distribution, pruning
from sparkish.sql.statements.rewrites.changes import ChangeSet, build_case
from sparkish.sql.statements.rewrites.clauses import AssignmentResolver, Clause
from sparkish.sql.statements.rewrites.materialization import Materializer, run_with_materializer
from sparkish.sql.statements.rewrites.merge_schema import evolve_schema, expand_star
from sparkish.sql.statements.rewrites.target import (
    TargetTable,
    count_live_rows,
    format_predicate,
    load_target,
)
from sparkish.sql.syntax import relations as rel
from sparkish.sql.syntax.row_commands import Merge, MergeClause
from sparkish.sql.tables.snapshot import SnapshotFiles
from sparkish.sql.tables.table import TableWrite
from sparkish.sql.types.constants import BOOLEAN

# By whether the rows of the target, and those of the source, are needed if they have no match.
_JOIN_KINDS: dict[tuple[bool, bool], lp.JoinKind] = {
    (False, False): "inner",
    (True, False): "left",
    (False, True): "right",
    (True, True): "full",
}


def merge_rows(session: SessionState, command: Merge) -> rel.Relation | None:
    _check_clauses(command)

    def run_attempt(materializer: Materializer) -> rel.Relation | None:
        return _MergeRunner(load_target(session, command), command).run(materializer)

    return run_with_materializer(session, run_attempt)


def _check_clauses(command: Merge) -> None:
    clauses_by_kind = {
        "MATCHED": command.matched,
        "NOT MATCHED BY TARGET": command.not_matched,
        "NOT MATCHED BY SOURCE": command.not_matched_by_source,
    }
    if not any(clauses_by_kind.values()):
        raise ParseError("MERGE_WITHOUT_WHEN", "MERGE needs at least one WHEN clause.")
    for kind, clauses in clauses_by_kind.items():
        if any(clause.condition is None for clause in clauses[:-1]):
            raise ParseError(
                f"NON_LAST_{kind.replace(' ', '_')}_CLAUSE_OMIT_CONDITION",
                f"Only the last WHEN {kind} clause may omit its condition.",
            )
    if any(clause.assignments is None for clause in command.not_matched_by_source):
        raise AnalysisError(
            "INVALID_USAGE_OF_STAR_OR_REGEX",
            "WHEN NOT MATCHED BY SOURCE has no source row to copy columns from.",
        )


class _MergeRunner:
    """One attempt of a `MERGE`. The constructor resolves its expressions, and runs no job of its own."""

    def __init__(self, target: TargetTable, command: Merge) -> None:
        self._target = target
        self._command = command
        target.table.check_writable(removes_rows=bool(command.matched or command.not_matched_by_source))
        self._join_node = rel.Join(command.target.frame or rel.OneRow(), command.source, "inner")
        source = target.context.resolve(command.source)
        # An outer join can make any column null.
        columns = tuple(replace(c, attribute=replace(c.attribute, is_nullable=True)) for c in source.columns)
        left, self._source = separate_sides(
            self._join_node, target.relation, AnalyzedRelation(source.plan, columns)
        )
        both_sides = AnalyzedRelation(lp.OneRow(), left.columns + self._source.columns)
        self._evolves_schema = command.evolves_schema or (
            target.provider == "delta" and sql_keys.DELTA_AUTO_MERGE.read(target.session.conf.values)
        )
        schema = target.schema
        if self._evolves_schema:
            nodes = command.matched + command.not_matched + command.not_matched_by_source
            schema = evolve_schema(target, source.schema, nodes)
        self._assignments = AssignmentResolver(target, schema, self._evolves_schema)

        self._condition = target.resolve_condition(command.condition, self._create_resolver(both_sides), "ON")
        if not is_deterministic(self._condition):
            raise AnalysisError(
                "INVALID_NON_DETERMINISTIC_EXPRESSIONS", "The ON condition of MERGE must be deterministic."
            )
        self._matched = self._resolve_clauses(command.matched, both_sides)
        self._by_source = self._resolve_clauses(command.not_matched_by_source, left)
        self._inserts = self._resolve_clauses(command.not_matched, self._source)
        self._clauses = self._matched + self._by_source + self._inserts

    def run(self, materializer: Materializer) -> rel.Relation | None:
        target = self._target
        source, source_statistics = materializer.materialize(self._project_source())
        condition = target.bind_subqueries(self._condition, materializer)
        predicate = self._derive_target_predicate(source, source_statistics.row_count, condition)
        files = target.select_files(predicate)
        candidates = lp.Filter(target.scan_files(files), pruning.remove_key_values(predicate))
        rows, clauses = self._join_sides(candidates, source, pruning.remove_key_values(condition))
        changes = ChangeSet(target, materializer, files, rows, clauses)
        counts = changes.counts
        # Deleting a row twice has one result.
        if counts.has_duplicates and self._matched != [Clause("delete", builders.TRUE)]:
            raise _build_cardinality_error(target)
        updated_count, deleted_count, inserted_count = (
            counts.count_rows(clauses, action) for action in ("update", "delete", "insert")
        )
        if counts.row_counts or self._assignments.schema != target.schema:
            metrics = {
                "numSourceRows": int(source_statistics.row_count),
                **self._compute_metrics(changes, files),
            }
            write = self._build_write(changes, files, inserted_count)
            row_changes = (
                changes.build_row_changes(self._assignments.old_values) if target.records_changes else []
            )
            target.replace_files(
                "MERGE", files, counts.file_indexes, write, self._describe_clauses(), metrics, row_changes
            )
        return target.build_result(
            num_affected_rows=counts.row_counts.total(),
            num_updated_rows=updated_count,
            num_deleted_rows=deleted_count,
            num_inserted_rows=inserted_count,
        )

    def _create_resolver(self, relation: AnalyzedRelation) -> ExpressionResolver:
        resolver = ExpressionResolver(self._target.context, relation)
        resolver.join = self._join_node
        return resolver

    def _resolve_clauses(self, nodes: Sequence[MergeClause], relation: AnalyzedRelation) -> list[Clause]:
        """Resolve clauses that can read the columns of `relation`."""
        clauses, resolver, assignments = [], self._create_resolver(relation), self._assignments
        for node in nodes:
            condition = self._target.resolve_condition(node.condition, resolver, "WHEN")
            if node.action == "delete":
                clauses.append(Clause("delete", condition))
                continue
            if node.assignments is None:
                field_values = expand_star(assignments, self._source, resolver.context, self._evolves_schema)
            else:
                field_values = assignments.resolve_assignments(node.assignments, resolver)
            clauses.append(
                Clause(node.action, condition, assignments.build_values(node.action, field_values))
            )
        return clauses

    def _project_source(self) -> lp.LogicalPlan:
        """Return the source's columns that the command reads, and then a marker that is never null."""
        used_ids = _collect_column_ids(self._condition).union(
            *(
                _collect_column_ids(expression)
                for clause in self._clauses
                for expression in (clause.condition, *clause.values.values())
            )
        )
        plan = self._target.start_time.bind_plan(self._source.plan)
        columns = dict.fromkeys(attribute for attribute in plan.output if attribute.id in used_ids)
        return lp.Project(
            plan, (*columns, ex.Alias(builders.TRUE, ex.create_attribute("is_source", BOOLEAN)))
        )

    def _derive_target_predicate(
        self, source: lp.LogicalPlan, row_count: float, condition: ex.Expression
    ) -> ex.Expression:
        """Return a predicate that is true for each row of the target that can affect the result."""
        target_ids, source_ids = self._target.attribute_ids, get_output_ids(source)
        unmatched = self._derive_clause_predicate(self._by_source)
        if unmatched == builders.TRUE:
            return unmatched
        conjuncts = list(filter(pruning.is_row_local, builders.split_conjuncts(condition)))
        keys = [
            pruning.JoinKey(*operands, builders.get_comparison_operator(conjunct) == "<=>")
            for conjunct in conjuncts
            if (operands := get_join_key(conjunct, target_ids, source_ids)) and not can_raise(operands[0])
        ]
        source = add_filter(source, [c for c in conjuncts if collect_attribute_ids(c) <= source_ids])
        matching = [
            pruning.build_key_predicate(self._target.context, source, keys, row_count),
            pruning.derive_target_predicate(condition, target_ids),
        ]
        if not self._by_source:
            # A query evaluates these for every row too, so they may raise.
            matching += [c for c in conjuncts if collect_attribute_ids(c) <= target_ids]
        if not self._inserts:
            # With an insert clause, a match matters even if no clause applies to it.
            matching.append(self._derive_clause_predicate(self._matched))
        return pruning.build_disjunction([builders.build_and(*dict.fromkeys(matching)), unmatched])

    def _derive_clause_predicate(self, clauses: Sequence[Clause]) -> ex.Expression:
        target_ids = self._target.attribute_ids
        return pruning.build_disjunction(
            [pruning.derive_target_predicate(clause.condition, target_ids) for clause in clauses]
        )

    def _join_sides(
        self, rows: lp.LogicalPlan, source: lp.LogicalPlan, condition: ex.Expression
    ) -> tuple[lp.LogicalPlan, list[Clause]]:
        """Return the joined rows, and the clauses with conditions that include their kind of match."""
        target = self._target
        if not (self._matched or self._by_source):
            unmatched = lp.Join(source, rows, "anti", condition)
            row_id = [
                ex.Alias(builders.build_literal(None, part.data_type), part)
                for part in (target.file_index, target.row_index)
            ]
            return lp.Project(unmatched, (*unmatched.output, *row_id)), self._inserts
        has_target = builders.build_is_not_null(target.file_index)
        has_source = builders.build_is_not_null(source.output[-1])
        states = (
            (builders.build_and(has_target, has_source), self._matched),
            (builders.build_not(has_source), self._by_source),
            (builders.build_not(has_target), self._inserts),
        )
        clauses = [
            clause._replace(condition=build_case([(state, clause.condition)], builders.FALSE))
            for state, group in states
            for clause in group
        ]
        kind = _JOIN_KINDS[bool(self._by_source), bool(self._inserts)]
        return lp.Join(rows, source, kind, condition), clauses

    def _build_write(self, changes: ChangeSet, files: SnapshotFiles, inserted_count: int) -> TableWrite:
        target, file_indexes = self._target, changes.counts.file_indexes
        inserted_bytes = changes.estimate_bytes(inserted_count)
        task_count = distribution.count_rewrite_tasks(files.select_files(file_indexes))
        # A change of the schema alone writes the rows of no files.
        rewrites_files = file_indexes or not inserted_count
        rewritten = [changes.build_rewritten_rows(self._assignments.old_values)] if rewrites_files else []
        inserted = [changes.build_inserted_rows()] if inserted_count else []
        if task_count <= 1 and distribution.is_one_task(inserted_bytes):
            plan = distribution.limit_tasks(distribution.concatenate_rows(rewritten + inserted), 1)
        else:
            plan = distribution.concatenate_rows(
                [distribution.limit_tasks(rows, task_count) for rows in rewritten]
                + [distribution.cluster_new_rows(target, rows, inserted_bytes) for rows in inserted]
            )
        return target.build_write(plan, self._assignments.schema)

    def _compute_metrics(self, changes: ChangeSet, files: SnapshotFiles) -> dict[str, int]:
        counts = changes.counts
        metrics = {"numTargetRowsInserted": counts.count_rows(self._clauses, "insert")}
        for suffix, action in (("Updated", "update"), ("Deleted", "delete")):
            total_count = counts.count_rows(self._clauses, action)
            matched_count = counts.count_rows(self._matched, action)
            metrics[f"numTargetRows{suffix}"] = total_count
            metrics[f"numTargetRowsMatched{suffix}"] = matched_count
            metrics[f"numTargetRowsNotMatchedBySource{suffix}"] = total_count - matched_count
        if (row_count := count_live_rows(files.select_files(counts.file_indexes))) is not None:
            changed_count = metrics["numTargetRowsUpdated"] + metrics["numTargetRowsDeleted"]
            metrics["numTargetRowsCopied"] = row_count - changed_count
        return metrics

    def _describe_clauses(self) -> dict[str, str]:
        """Return the `operationParameters` of Delta's history."""
        command = self._command
        return {
            "predicate": format_predicate(command.condition_text),
            "matchedPredicates": _format_clauses(command.matched),
            "notMatchedPredicates": _format_clauses(command.not_matched),
            "notMatchedBySourcePredicates": _format_clauses(command.not_matched_by_source),
        }


def _format_clauses(clauses: Sequence[MergeClause]) -> str:
    return json.dumps(
        [
            ({"predicate": clause.condition_text} if clause.condition_text else {})
            | {"actionType": clause.action}
            for clause in clauses
        ],
        separators=(",", ":"),
    )


def _collect_column_ids(expression: ex.Expression) -> set[int]:
    """Return the ids of the columns that `expression` and its correlated subqueries read."""
    subqueries = (part for part in walk_expressions(expression) if isinstance(part, ex.Subquery))
    nodes = (node for subquery in subqueries for node in walk_plans(subquery.plan))
    return collect_attribute_ids(expression).union(*map(collect_outer_ids, nodes))


def _build_cardinality_error(target: TargetTable) -> EvaluationError:
    is_delta = target.provider == "delta"
    return EvaluationError(
        "DELTA_MULTIPLE_SOURCE_ROW_MATCHING_TARGET_ROW_IN_MERGE"
        if is_delta
        else "MERGE_CARDINALITY_VIOLATION",
        f"Multiple source rows matched the same row of {target.table.name} and would modify it, so the "
        "result of MERGE is ambiguous. Remove the duplicate keys from the source. The table is unchanged.",
    )
