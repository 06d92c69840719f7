"""Converts the plans of a remote client, which sends the whole tree of a DataFrame with every request.

A subtree that was converted before gives the same relation object again. So it is not analyzed again, its
files are not listed again, and its plan matches the cache, which compares plans by identity. As in
Spark Connect, a subtree is analyzed again once a view or a function that it names has been replaced.
"""

import functools
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import msgspec
import pyarrow as pa
from pyspark.sql.connect import proto
from pyspark.sql.types import StructType

from sparkish.sql.connect.relation_store import Observation, RelationStore
from sparkish.sql.connect.relations import RelationConverter
from sparkish.sql.server.artifacts import ArtifactStore
from sparkish.sql.server.delta import DeltaRelationConverter
from sparkish.sql.server.recent_items import RecentItems
from sparkish.sql.session_state import SessionState
from sparkish.sql.syntax import expressions as ex
from sparkish.sql.syntax import relations as rel

_RETAINED_RELATION_COUNT = 256

# A function that returns the current definition of a name, and that name.
_Dependency = tuple[Callable[[SessionState, Any], object], object]


class _Subtree:
    """What the message of a converted relation contained."""

    def __init__(self, checksum: int) -> None:
        # One plan id can have several messages: each request pickles a function with its current globals.
        self.checksum = checksum
        self.child_plan_ids: set[int] = set()
        self.observations: tuple[Observation, ...] = ()
        # The definition that each view, function and `DeltaTable` had.
        self.definitions: dict[_Dependency, object] = {}


class PlanCache:
    """Finds each converted relation that is still referenced. A client never reports that it dropped one.

    It references only the recently used roots. A subtree thus never leaves the cache before its parents,
    whose columns must remain those that `df["a"]` finds.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # Children precede their parents.
        self._relations = WeakValueDictionary[int, rel.Relation]()
        self._subtrees = WeakKeyDictionary[rel.Relation, _Subtree]()
        self._roots = RecentItems[rel.Relation, None](_RETAINED_RELATION_COUNT)

    def find_relation(self, plan_id: int) -> rel.Relation | None:
        with self._lock:
            return self._relations.get(plan_id)

    def get_subtree(self, relation: rel.Relation) -> _Subtree:
        return self._subtrees[relation]

    def add_relation(self, plan_id: int, relation: rel.Relation, subtree: _Subtree) -> rel.Relation:
        """Return `relation`, or that of an equal message if another thread added one first."""
        with self._lock:
            self._subtrees[relation] = subtree
            first = self._relations.setdefault(plan_id, relation)
            return first if self._subtrees[first].checksum == subtree.checksum else relation

    def remove_relation(self, plan_id: int) -> None:
        """Remove a relation and its ancestors. The analyzer knows only one DataFrame for each plan id."""
        with self._lock:
            removed_ids = {plan_id}
            for other_id, relation in list(self._relations.items()):
                if other_id == plan_id or self._subtrees[relation].child_plan_ids & removed_ids:
                    removed_ids.add(other_id)
                    del self._relations[other_id]

    def remove_derived_relations(self, retained_roots: Iterable[rel.Relation]) -> None:
        """Remove queries and relations that have children, except in the trees of `retained_roots`."""
        with self._lock:
            retained_ids = {root.plan_id for root in retained_roots if isinstance(root, rel.Tagged)}
            for plan_id, relation in reversed(list(self._relations.items())):
                child_plan_ids = self._subtrees[relation].child_plan_ids
                if plan_id in retained_ids:
                    retained_ids |= child_plan_ids
                elif child_plan_ids or isinstance(getattr(relation, "child", None), rel.Query):
                    del self._relations[plan_id]

    def retain_root(self, relation: rel.Relation) -> None:
        self._roots.add_item(relation, None)


class RemoteRelationConverter(RelationConverter):
    def __init__(
        self, session: SessionState, store: RelationStore, cache: PlanCache, artifacts: ArtifactStore
    ) -> None:
        super().__init__(session, store)
        self._cache = cache
        self._artifacts = artifacts
        # That of the message whose children are being converted.
        self._subtree = _Subtree(0)
        self._read_definition = functools.cache(lambda read, name: read(session, name))

    def convert(self, message: proto.Relation) -> rel.Relation:
        if not message.common.HasField("plan_id"):
            return super().convert(message)
        plan_id, checksum = message.common.plan_id, zlib.crc32(message.SerializeToString(deterministic=True))
        relation = self._find_current_relation(plan_id, checksum) or self._convert_and_add(message, checksum)
        self.observations.update(dict.fromkeys(self._cache.get_subtree(relation).observations))
        self._add_child(plan_id, relation)
        return relation

    def _add_child(self, plan_id: int, relation: rel.Relation) -> None:
        self._subtree.definitions.update(self._cache.get_subtree(relation).definitions)
        self._subtree.child_plan_ids.add(plan_id)

    def _add_dependency(self, read: Callable[[SessionState, Any], object], name: object) -> None:
        self._subtree.definitions[read, name] = self._read_definition(read, name)

    def _add_dependencies(self, relation: rel.Relation) -> None:
        for node in _walk_syntax(relation):
            if isinstance(node, rel.TableReference):
                self._add_dependency(_find_view_plan, node.parts)
            elif isinstance(node, ex.FunctionCall):
                self._add_dependency(_find_function, node.name)
            elif isinstance(node, rel.Tagged):
                # The message of a subquery is not inside that of the relation that uses it.
                self._add_child(node.plan_id, node)

    def _find_current_relation(self, plan_id: int, checksum: int) -> rel.Relation | None:
        if (relation := self._cache.find_relation(plan_id)) is not None:
            subtree = self._cache.get_subtree(relation)
            if subtree.checksum == checksum and all(
                self._read_definition(*key) == definition for key, definition in subtree.definitions.items()
            ):
                return relation
            self._cache.remove_relation(plan_id)
        return None

    def _convert_and_add(self, message: proto.Relation, checksum: int) -> rel.Relation:
        enclosing_state, subtree = (self.observations, self._subtree), _Subtree(checksum)
        self.observations, self._subtree = {}, subtree
        relation = super().convert(message)
        assert isinstance(relation, rel.Tagged)
        # These two kinds of message may stand for a statement that must not run again.
        if message.WhichOneof("rel_type") not in ("cached_remote_relation", "extension"):
            self._add_dependencies(relation.child)
        subtree.observations = tuple(self.observations)
        self.observations, self._subtree = enclosing_state
        return self._cache.add_relation(message.common.plan_id, relation, subtree)

    def _convert_extension(self, message: Any) -> rel.Relation:
        relation = DeltaRelationConverter(self._session, self.convert, self._expressions).convert(message)
        if isinstance(relation, rel.TableReference):
            # The plan id of a `DeltaTable` stays the same when its schema changes.
            self._add_dependency(_read_table_schema, relation.parts)
        else:
            # A command that changed the schema of its target must not run again.
            self._subtree.definitions.clear()
            self._subtree.child_plan_ids.clear()
        return relation

    def _convert_cached_local_relation(self, message: proto.CachedLocalRelation) -> rel.Relation:
        block = self._artifacts.read_block(message.hash)
        return self._convert_local_relation(proto.LocalRelation.FromString(block.to_pybytes()))

    def _convert_chunked_cached_local_relation(
        self, message: proto.ChunkedCachedLocalRelation
    ) -> rel.Relation:
        read_block = self._artifacts.read_block
        table = pa.concat_tables(
            pa.ipc.open_stream(read_block(name)).read_all() for name in message.dataHashes
        )
        schema_text = read_block(message.schemaHash).to_pybytes().decode() if message.schemaHash else None
        return self._build_local_source(table, schema_text)


def _walk_syntax(root: rel.Relation) -> Iterator[object]:
    """Yield the syntax nodes of `root`, without entering those of other DataFrames."""
    pending: list[object] = [root]
    while pending:
        node = pending.pop()
        if isinstance(node, tuple | list):
            pending += node
        elif isinstance(node, Mapping):
            pending += node.values()
        elif isinstance(node, msgspec.Struct) and node.__module__ in (rel.__name__, ex.__name__):
            yield node
            if not isinstance(node, rel.Tagged):
                pending += msgspec.structs.astuple(node)


def _find_view_plan(session: SessionState, name: tuple[str, ...]) -> object:
    view = session.catalog.find_temporary_view(name)
    return view and view.analyzed.plan


def _find_function(session: SessionState, name: str) -> object:
    return session.catalog.find_function(name)


def _read_table_schema(session: SessionState, name: tuple[str, ...]) -> StructType:
    return session.analyze(rel.TableReference(name)).schema
