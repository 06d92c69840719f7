"""Decides from partition values and column metrics which manifests and files may match a query's filters."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from pyiceberg import expressions as ice
from pyiceberg import types
from pyiceberg.expressions import visitors
from pyiceberg.manifest import DataFile, ManifestFile
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata

from sparkish.sql.sources import filters as sf

_COMPARISONS: dict[str, Any] = {
    "=": ice.EqualTo,
    "!=": ice.NotEqualTo,
    "<": ice.LessThan,
    "<=": ice.LessThanOrEqual,
    ">": ice.GreaterThan,
    ">=": ice.GreaterThanOrEqual,
}


class FilePruner:
    """Evaluates `filters`, which name the columns of `schema`, with `pyiceberg`'s inclusive evaluators."""

    def __init__(self, metadata: TableMetadata, schema: Schema, filters: Sequence[sf.SourceFilter]) -> None:
        self._specs = metadata.specs()
        self._fields = {field.name: field for field in schema.fields}
        # `pyiceberg` would take a dot in a name for a path.
        self._schema = Schema(*(f.model_copy(update={"name": f"c{f.field_id}"}) for f in schema.fields))
        self._predicate = self._convert_filter(sf.And(tuple(filters)))
        self._matches_metrics = visitors._InclusiveMetricsEvaluator(self._schema, self._predicate).eval
        self._get_evaluators = functools.cache(self._build_evaluators)

    def may_match_manifest(self, manifest: ManifestFile) -> bool:
        return self._get_evaluators(manifest.partition_spec_id)[0](manifest)

    def may_match_file(self, file: DataFile) -> bool:
        if self._predicate == ice.AlwaysTrue():
            return file.record_count != 0
        return self._get_evaluators(file.spec_id)[1](file.partition) and self._matches_metrics(file)

    def _build_evaluators(self, spec_id: int) -> tuple[Callable[[ManifestFile], bool], Callable[[Any], bool]]:
        fields = (f.model_copy(update={"name": f"p{f.field_id}"}) for f in self._specs[spec_id].fields)
        spec = PartitionSpec(*fields, spec_id=spec_id)
        try:
            predicate = visitors.inclusive_projection(self._schema, spec)(self._predicate)
        except (OverflowError, ValueError):
            # `pyiceberg` transforms only the dates that Python has.
            predicate = ice.AlwaysTrue()
        if predicate == ice.AlwaysTrue():
            return lambda _: True, lambda _: True
        partition_schema = Schema(*spec.partition_type(self._schema).fields)
        return (
            visitors.manifest_evaluator(spec, self._schema, predicate),
            visitors.expression_evaluator(partition_schema, predicate, case_sensitive=True),
        )

    def _convert_filter(self, source_filter: Any) -> ice.BooleanExpression:
        """Return an expression that is true at least for the rows that pass `source_filter`."""
        match source_filter:
            case sf.And(children):
                return ice.And(ice.AlwaysTrue(), ice.AlwaysTrue(), *map(self._convert_filter, children))
            case sf.Or(children):
                return ice.Or(ice.AlwaysFalse(), ice.AlwaysFalse(), *map(self._convert_filter, children))
        field = self._fields.get(source_filter.column.name)
        # A UUID is a string in the query, and bytes in the metrics.
        if field is None or isinstance(field.field_type, types.UUIDType | types.FixedType):
            return ice.AlwaysTrue()
        name = f"c{field.field_id}"
        match source_filter:
            case sf.IsNull():
                return ice.IsNull(term=name)
            case sf.IsNotNull():
                return ice.NotNull(term=name)
            case sf.StartsWith(_, prefix) if prefix:
                return ice.StartsWith(term=name, value=prefix)
            case sf.In(_, values) if all(map(_is_comparable, values)):
                return ice.In(term=name, literals=values)
            case sf.Comparison(_, operator, value) if _is_comparable(value):
                comparison: ice.BooleanExpression = _COMPARISONS[operator](name, value)
                # Bounds exclude NaN, which is the greatest value in Spark.
                if isinstance(value, float) and operator in (">", ">=", "!="):
                    return ice.Or(comparison, ice.IsNaN(term=name))
                return comparison
        return ice.AlwaysTrue()


def _is_comparable(value: Any) -> bool:
    return not isinstance(value, float) or math.isfinite(value)
