"""The keys of an aggregation, and the rewrite of expressions over its input to ones over its output."""

from collections.abc import Sequence

from msgspec.structs import replace
from pyspark.sql.types import MapType

from sparkish.errors import UnsupportedError
from sparkish.sql.analyzer.plan_building import project_operands, rewrite_outer_references
from sparkish.sql.analyzer.scope import AnalyzedRelation
from sparkish.sql.errors import AnalysisError
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.builders import build_call
from sparkish.sql.logical.traversal import map_operands
from sparkish.sql.types.constants import LONG, VARIANT
from sparkish.sql.types.nested import contains_map, walk_types


class Grouping:
    """The immutable part of an aggregation, to which later sorts and filters can add aggregates."""

    def __init__(
        self,
        input_: AnalyzedRelation,
        keys: Sequence[ex.Expression] = (),
        grouping_sets: Sequence[Sequence[int]] | None = None,
    ) -> None:
        """A grouping set lists indexes into `keys`, which may have duplicates."""
        self.input = input_
        self.key_attributes = {key: _create_key_attribute(key, grouping_sets is not None) for key in keys}
        self.grouping_sets: tuple[tuple[int, ...], ...] | None = None
        self.grouping_id: ex.Attribute | None = None
        if grouping_sets is not None:
            indexes = {key: index for index, key in enumerate(self.key_attributes)}
            self.grouping_sets = tuple(
                tuple(sorted({indexes[keys[index]] for index in grouping_set}))
                for grouping_set in grouping_sets
            )
            self.grouping_id = ex.create_attribute("grouping_id", LONG, False)

    def build_plan(self, child: lp.LogicalPlan, aggregates: Sequence[ex.Alias]) -> lp.LogicalPlan:
        keys = tuple(
            ex.Alias(_normalize_key(key), attribute) for key, attribute in self.key_attributes.items()
        )
        node = lp.Aggregate(child, keys, tuple(aggregates), self.grouping_sets, self.grouping_id)
        return project_operands(node)


class AggregateCollector:
    """Replaces the keys and aggregate calls in expressions with the attributes of an `Aggregate`."""

    def __init__(self, grouping: Grouping) -> None:
        self._grouping = grouping
        self._input_ids = {c.attribute.id for c in grouping.input.columns + grouping.input.hidden_columns}
        self._aliases: dict[ex.Expression, ex.Alias] = {}

    @property
    def aggregates(self) -> list[ex.Alias]:
        return list(self._aliases.values())

    def rewrite(self, expression: ex.Expression) -> ex.Expression:
        """Return `expression` over the output. Raise if it reads an input column that is not grouped."""
        # A literal that equals a key, such as an argument of a function, stays a constant.
        if not isinstance(expression, ex.Literal) and (key := self._grouping.key_attributes.get(expression)):
            return key
        match expression:
            case ex.AggregateCall():
                alias = ex.create_alias(expression, expression.function)
                return self._aliases.setdefault(expression, alias).attribute
            case ex.WindowCall(function=function):
                return map_operands(
                    expression,
                    lambda part: map_operands(part, self.rewrite) if part is function else self.rewrite(part),
                )
            case ex.Subquery():
                plan = rewrite_outer_references(expression.plan, self._rewrite_outer_reference)
                expression = replace(expression, plan=plan)
            case ex.Attribute():
                self._check_grouped(expression)
        return map_operands(expression, self.rewrite)

    def _rewrite_outer_reference(self, reference: ex.OuterReference) -> ex.Expression:
        for key, attribute in self._grouping.key_attributes.items():
            if isinstance(key, ex.Attribute) and key.id == reference.id:
                return replace(reference, id=attribute.id, is_nullable=attribute.is_nullable)
        self._check_grouped(reference)
        return reference

    def _check_grouped(self, attribute: ex.Attribute | ex.OuterReference) -> None:
        if attribute.id in self._input_ids:
            raise UngroupedColumnError(attribute.name, has_keys=bool(self._grouping.key_attributes))


class UngroupedColumnError(AnalysisError):
    """An expression over an aggregation reads an input column outside of the keys and the aggregates."""

    def __init__(self, column_name: str, has_keys: bool) -> None:
        super().__init__(
            "MISSING_AGGREGATION" if has_keys else "MISSING_GROUP_BY",
            f"The column `{column_name}` is neither a grouping key nor inside an aggregate function. "
            "Add it to GROUP BY, or aggregate it, for example with any_value().",
        )
        self._column_name = column_name

    def as_unresolved_column(self) -> AnalysisError:
        """Return the error for a filter or a sort, to which only the aggregation's output is visible."""
        return AnalysisError(
            "UNRESOLVED_COLUMN.WITH_SUGGESTION",
            f"The aggregation has no output column or grouping key named `{self._column_name}`.",
        )


def _create_key_attribute(key: ex.Expression, has_grouping_sets: bool) -> ex.Attribute:
    if VARIANT in walk_types(key.data_type):
        raise UnsupportedError("Grouping by a variant is not supported.")
    name = key.name if isinstance(key, ex.Attribute) else "key"
    return ex.create_attribute(name, key.data_type, key.is_nullable or has_grouping_sets)


def _normalize_key(key: ex.Expression) -> ex.Expression:
    """Return `key` with a map's entries sorted, since their order does not distinguish groups."""
    data_type = key.data_type
    if not contains_map(data_type):
        return key
    if (
        not isinstance(data_type, MapType)
        or contains_map(data_type.keyType)
        or contains_map(data_type.valueType)
    ):
        raise UnsupportedError(
            f"Grouping by a nested map, as in {data_type.simpleString()}, is not supported."
        )
    return build_call("map_sort", "map_from_entries(list_sort(map_entries({0})))", [key], data_type)
