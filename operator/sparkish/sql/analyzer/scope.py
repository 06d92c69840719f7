"""An analyzed relation: its logical plan, and the names by which a query can refer to its columns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace
from pyspark.sql.types import StructField, StructType

from sparkish.sql.logical.expressions import Alias, Attribute, create_alias, create_attribute
from sparkish.sql.logical.plan import LogicalPlan, OneRow, Project

if TYPE_CHECKING:
    from sparkish.sql.analyzer.grouping import Grouping
    from sparkish.sql.syntax.relations import Relation

# A catalog, a database and a table.
_MAX_QUALIFIER_LENGTH = 3


class Column(msgspec.Struct, frozen=True):
    """A name for an attribute."""

    name: str
    lowercase_name: str
    attribute: Attribute
    # What `df["a"]` refers to, like Spark's expression id. A rename changes it; a union or a join does not.
    identity: int
    qualifier: tuple[str, ...] = ()
    metadata: dict[str, Any] | None = None
    # For each join that had `identity` on both sides, the index and the relation of this column's side.
    self_join_sides: tuple[tuple[int, Relation], ...] = ()
    # For a hidden column, the index of the child to follow at each join above the node that outputs it.
    join_path: tuple[int, ...] = ()

    def rename(self, name: str) -> Column:
        """Return a new column with this one's value and metadata."""
        identity = create_attribute(name, self.attribute.data_type).id
        return Column(name, name.lower(), self.attribute, identity, metadata=self.metadata)


def create_column(name: str, attribute: Attribute, metadata: dict[str, Any] | None = None) -> Column:
    return Column(name, name.lower(), attribute, attribute.id, metadata=metadata)


class AnalyzedRelation(msgspec.Struct, frozen=True, eq=False, dict=True, weakref=True):
    """The output of `plan` is exactly the attributes of `columns`."""

    plan: LogicalPlan
    columns: tuple[Column, ...]
    # The key columns that a `USING` join merged. Only a qualified name or `df["a"]` refers to one.
    hidden_columns: tuple[Column, ...] = ()
    # The input of the nearest projection, whose dropped columns a sort or a filter can still use.
    projection_input: AnalyzedRelation | None = None
    # The aggregation below, if only projections and nodes that keep all columns are above it.
    grouping: Grouping | None = None

    @cached_property
    def schema(self) -> StructType:
        return StructType(
            [
                StructField(c.name, c.attribute.data_type, c.attribute.is_nullable, c.metadata)
                for c in self.columns
            ]
        )

    @cached_property
    def _indexes(self) -> dict[str, int]:
        """The index of the last column with each lowercase name."""
        return dict(
            zip(map(attrgetter("lowercase_name"), self.columns), range(len(self.columns)), strict=True)
        )

    def find_indexes(self, name: str, is_case_sensitive: bool) -> list[int]:
        """Return the indexes of the visible columns that are called `name`."""
        lowercase_name = name.lower()
        last_index = self._indexes.get(lowercase_name)
        if last_index is None:
            return []
        indexes = [last_index]
        if len(self._indexes) < len(self.columns):
            indexes = [i for i, column in enumerate(self.columns) if column.lowercase_name == lowercase_name]
        return [i for i in indexes if self.columns[i].name == name] if is_case_sensitive else indexes

    def find_columns(self, parts: Sequence[str], is_case_sensitive: bool) -> tuple[list[Column], int]:
        """Return the visible columns that a prefix of `parts` names, and the length of that prefix."""
        for index in reversed(range(min(len(parts), _MAX_QUALIFIER_LENGTH + 1))):
            columns = [self.columns[i] for i in self.find_indexes(parts[index], is_case_sensitive)]
            if index:
                columns = [c for c in columns if has_qualifier(c, parts[:index], is_case_sensitive)]
            if columns:
                return columns, index + 1
        return [], 0

    def find_hidden_columns(self, parts: Sequence[str], is_case_sensitive: bool) -> tuple[list[Column], int]:
        """Return the hidden columns that a qualified prefix of `parts` names, and the prefix's length."""
        for index in reversed(range(1, len(parts))):
            if columns := [
                column
                for column in self.hidden_columns
                if is_same_name(column.name, parts[index], is_case_sensitive)
                and has_qualifier(column, parts[:index], is_case_sensitive)
            ]:
                return columns, index + 1
        return [], 0

    def walk_projection_inputs(self) -> Iterator[AnalyzedRelation]:
        """Yield this relation, and then the input of each projection below it."""
        relation: AnalyzedRelation | None = self
        while relation is not None:
            yield relation
            relation = relation.projection_input

    def replace_plan(self, plan: LogicalPlan) -> AnalyzedRelation:
        """Return the same columns of `plan`, which is a chain of unary nodes above this relation's plan."""
        if plan.output is not self.plan.output:
            plan = Project(plan, self.plan.output)
        return replace(self, plan=plan)

    def project(
        self, plan: LogicalPlan, columns: Iterable[Column], items: Iterable[Attribute | Alias] | None = None
    ) -> AnalyzedRelation:
        """Return a projection whose `items` define `columns`. `plan` is as in `replace_plan`."""
        columns = tuple(columns)
        items = map(attrgetter("attribute"), columns) if items is None else items
        return AnalyzedRelation(
            Project(plan, tuple(items)), columns, self.hidden_columns, self, self.grouping
        )

    def renew_attributes(self) -> AnalyzedRelation:
        """Return this relation with new attribute ids, so that it can be combined with itself."""
        aliases = [create_alias(attribute, attribute.name) for attribute in self.plan.output]
        columns = [replace(c, attribute=a.attribute) for c, a in zip(self.columns, aliases, strict=True)]
        return AnalyzedRelation(Project(self.plan, tuple(aliases)), tuple(columns), self.hidden_columns)


def build_relation(plan: LogicalPlan, schema: StructType | None = None) -> AnalyzedRelation:
    """Return the columns of `plan`, with the names and metadata of `schema` or else of its attributes."""
    if schema is None:
        return AnalyzedRelation(plan, tuple(create_column(a.name, a) for a in plan.output))
    pairs = zip(schema.fields, plan.output, strict=True)
    return AnalyzedRelation(plan, tuple(create_column(f.name, a, f.metadata) for f, a in pairs))


def build_one_row() -> AnalyzedRelation:
    return AnalyzedRelation(OneRow(), ())


def is_same_name(left: str, right: str, is_case_sensitive: bool) -> bool:
    return left == right if is_case_sensitive else left.lower() == right.lower()


def has_qualifier(column: Column, qualifier: Sequence[str], is_case_sensitive: bool) -> bool:
    """Return whether `qualifier` is a suffix of the qualifier of `column`."""
    return len(qualifier) <= len(column.qualifier) and all(
        is_same_name(left, right, is_case_sensitive)
        for left, right in zip(reversed(qualifier), reversed(column.qualifier), strict=False)
    )
