"""The relations that clients refer to by id, so that a request carries only the node that is new."""

import itertools
from typing import NamedTuple

from sparkish.sql.analyzer.scope import AnalyzedRelation
from sparkish.sql.syntax.relations import Relation


class Observation:
    """The metrics of one `observe` call. `aggregate` is None once an action has reported them."""

    def __init__(self, name: str, aggregate: AnalyzedRelation) -> None:
        self.name = name
        self.aggregate: AnalyzedRelation | None = aggregate


class StoredRelation(NamedTuple):
    relation: Relation
    # None for the body of a correlated subquery, which is analyzed with its enclosing query.
    analyzed: AnalyzedRelation | None
    # Those of the relation and of its inputs.
    observations: tuple[Observation, ...] = ()


class RelationStore:
    """Keeps each relation, with its analysis, until its id is released. Any thread may call any method."""

    def __init__(self) -> None:
        self._ids = itertools.count()
        self._relations: dict[str, StoredRelation] = {}

    def __len__(self) -> int:
        return len(self._relations)

    def add_relation(self, stored: StoredRelation) -> str:
        relation_id = str(next(self._ids))
        self._relations[relation_id] = stored
        return relation_id

    def get_relation(self, relation_id: str) -> StoredRelation:
        return self._relations[relation_id]

    def release_relation(self, relation_id: str) -> None:
        self._relations.pop(relation_id, None)
