"""What a resolver can see besides its own node: the session, and the enclosing parts of the query."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any, Protocol

import pyarrow as pa
from pyspark.sql.types import DataType

from sparkish.sql.analyzer.scope import AnalyzedRelation, is_same_name
from sparkish.sql.functions.builtins import load_functions
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.logical.expressions import Expression, PythonFunction
from sparkish.sql.logical.plan import LogicalPlan
from sparkish.sql.settings import SqlSettings
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.syntax import relations as sr

if TYPE_CHECKING:
    from sparkish.sql.analyzer.expressions.resolver import ExpressionResolver
    from sparkish.sql.tables.table import TimeTravel

# These nodes resolve their child in another context, or as a part of their own query block.
_ENCLOSING_NODES = (sr.Query, sr.With, sr.Hint, sr.Having, sr.Qualify)


class Catalog(Protocol):
    """A session's tables, views and functions. Analyzers with the same catalog object share their results."""

    def find_table(
        self, parts: tuple[str, ...], options: Mapping[str, str], time_travel: TimeTravel | None
    ) -> AnalyzedRelation | None: ...

    def qualify_name(self, parts: tuple[str, ...]) -> tuple[str, ...]:
        """Return the qualifier of the columns of the table or view `parts`."""

    def find_function(self, name: str) -> PythonFunction | None: ...


@dataclasses.dataclass(frozen=True, kw_only=True)
class Context:
    settings: SqlSettings
    catalog: Catalog
    collect: Callable[[LogicalPlan], pa.Table]
    resolvers: Mapping[type[sr.Relation], Callable[[Any, Context], AnalyzedRelation]]
    # The session's DataFrames, by plan id.
    data_frames: MutableMapping[int, AnalyzedRelation]
    # The session's results that depend on no enclosing query.
    session_results: MutableMapping[sr.Relation, AnalyzedRelation]
    # The results in this context. For the outermost context, this is `session_results`.
    results: MutableMapping[sr.Relation, AnalyzedRelation]

    is_sql_text: bool = False
    parameters: Mapping[str | int, sx.Expression] = dataclasses.field(default_factory=dict)
    # By normalized name.
    common_tables: Mapping[str, AnalyzedRelation] = dataclasses.field(default_factory=dict)
    # The normalized names of the relations that an enclosing hint asks to broadcast.
    broadcast_names: frozenset[str] = frozenset()
    # The resolver of the enclosing query, inside a subquery or the right side of a lateral join.
    outer: ExpressionResolver | None = None

    def derive(self, **changes: Any) -> Context:
        """Return a context for a part of the query, with `changes` to these fields."""
        return dataclasses.replace(self, results={}, **changes)

    def resolve(self, relation: sr.Relation) -> AnalyzedRelation:
        """Return the result for `relation`. Its inputs are resolved first, so chains do not recurse."""
        pending = [relation]
        while pending:
            node = pending[-1]
            if node in self.results:
                pending.pop()
            elif (result := self.session_results.get(node)) is not None:
                self.results[node] = self.isolate(result)
            elif inputs := [input_ for input_ in _get_inputs(node) if input_ not in self.results]:
                pending += reversed(inputs)
            else:
                # If two threads resolve one node, both must continue with the same attributes.
                self.results.setdefault(node, self.resolvers[type(node)](node, self))
        return self.results[relation]

    def isolate(self, relation: AnalyzedRelation) -> AnalyzedRelation:
        """Return a shared relation with attribute ids that differ from those of the enclosing query."""
        return relation if self.outer is None else relation.renew_attributes()

    def normalize_name(self, name: str) -> str:
        return name if self.settings.is_case_sensitive else name.lower()

    def is_same_name(self, left: str, right: str) -> bool:
        return is_same_name(left, right, self.settings.is_case_sensitive)

    def cast(self, operand: Expression, data_type: DataType) -> Expression:
        return operand if operand.data_type == data_type else build_cast(operand, data_type, self.settings)

    def invoke(self, name: str, *arguments: Expression, **modifiers: Any) -> Expression:
        """Return a call of the built-in function `name`. `modifiers` are those of `CallSite`."""
        call = CallSite(name, arguments, ["..."] * len(arguments), self.settings, **modifiers)
        return call.resolve(load_functions()[name])


def _get_inputs(relation: sr.Relation) -> tuple[sr.Relation, ...]:
    """Return the children that are resolved in the same context as `relation`."""
    if isinstance(relation, sr.UnaryRelation):
        return () if isinstance(relation, _ENCLOSING_NODES) else (relation.child,)
    if isinstance(relation, sr.Join) and relation.is_lateral:
        return (relation.left,)
    return (relation.left, relation.right) if isinstance(relation, sr.Join | sr.SetOperation) else ()
