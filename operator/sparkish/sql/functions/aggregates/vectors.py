"""Sums and means of vectors, which are arrays of floats."""

from pyspark.sql.types import ArrayType

from sparkish.sql.functions.aggregates.splits import build_list, collect_partials
from sparkish.sql.functions.aggregates.sums import build_count
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.lowering import format_error
from sparkish.sql.functions.numeric.vectors import get_vector
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_call
from sparkish.sql.logical.expressions import AggregateCall, Expression
from sparkish.sql.logical.splits import AddPartial
from sparkish.sql.types.constants import FLOAT

_VECTOR = ArrayType(FLOAT)
_DIMENSION_ERROR = format_error("VECTOR_DIMENSION_MISMATCH", "The vectors differ in length.")


@register("vector_sum", "vector_avg", arity=1, kind="aggregate")
def resolve_vector_aggregate(call: CallSite) -> Expression:
    vector = call.build(
        "CASE WHEN list_count({0}) = len({0}) THEN {0} END", [get_vector(call, 0)], _VECTOR, True
    )
    total = _add_vectors(build_list(call, vector, vector, split=split_vector_sum))
    if call.name == "vector_sum":
        return call.build("{0}", [total], ArrayType(FLOAT, False))
    return call.build(
        "list_transform({0}, lambda x: x / {1})", [total, build_count(call, vector)], ArrayType(FLOAT, False)
    )


def split_vector_sum(call: AggregateCall, add_partial: AddPartial) -> Expression:
    return collect_partials(add_partial(_add_vectors(call)))


def _add_vectors(vectors: Expression) -> Expression:
    total = "list_transform(a, lambda x, i: x + b[i])"
    step = f"CASE WHEN len(a) <> len(b) THEN {_DIMENSION_ERROR} ELSE {total} END"
    return build_call("vector_sum", f"list_reduce({{0}}, lambda a, b: {step})", [vectors], _VECTOR)
