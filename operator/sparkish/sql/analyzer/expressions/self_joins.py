"""Decides which side of a self-join `df["a"]` refers to."""

from collections.abc import Sequence

from sparkish.sql.analyzer.scope import Column
from sparkish.sql.errors import AnalysisError
from sparkish.sql.syntax import relations as sr


class AmbiguousSelfJoinError(AnalysisError):
    """A DataFrame's column is on both sides of a join."""

    def __init__(self, name: str) -> None:
        super().__init__(
            "AMBIGUOUS_COLUMN_REFERENCE",
            f"The column `{name}` is ambiguous, because its DataFrame is on both sides of a join. Name the "
            'sides with alias(), and use qualified names, as in col("left_side.id").',
        )


def choose_self_join_column(
    column: Column, candidates: Sequence[Column], plan_id: int, join: sr.Join | None
) -> Column:
    """Return the one of `candidates` that is `column` of the DataFrame `plan_id`.

    The candidates have the identity of `column`. `join` is set while its own condition is resolved.
    """
    if len({candidate.self_join_sides for candidate in candidates}) == 1:
        return candidates[0]
    known_count = len(column.self_join_sides)
    matches = [
        candidate
        for candidate in candidates
        if candidate.self_join_sides[:known_count] == column.self_join_sides
        and all(_contains_data_frame(side, plan_id) for _, side in candidate.self_join_sides[known_count:])
    ]
    if len(matches) > 1 and join is not None:
        # In `df.join(df.filter(...), condition)`, `df` means the side that is exactly `df`.
        sides = [(i, side) for i, side in enumerate((join.left, join.right)) if _is_data_frame(side, plan_id)]
        matches = [match for match in matches if match.self_join_sides[known_count:] == tuple(sides)]
    if len({match.self_join_sides for match in matches}) != 1:
        raise AmbiguousSelfJoinError(column.name)
    return matches[0]


def _is_data_frame(relation: sr.Relation, plan_id: int) -> bool:
    return isinstance(relation, sr.Tagged) and relation.plan_id == plan_id


def _contains_data_frame(relation: sr.Relation, plan_id: int) -> bool:
    pending, visited = [relation], set()
    while pending:
        node = pending.pop()
        if _is_data_frame(node, plan_id):
            return True
        if node not in visited:
            visited.add(node)
            if isinstance(node, sr.UnaryRelation):
                pending.append(node.child)
            elif isinstance(node, sr.Join | sr.SetOperation):
                pending += (node.left, node.right)
    return False
