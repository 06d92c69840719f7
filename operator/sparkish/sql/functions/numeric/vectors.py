"""Norms, products and distances of vectors of floats, which are computed as doubles."""

from pyspark.sql import types

from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.casts.rules import is_same_type
from sparkish.sql.functions.lowering import format_error, share_operands
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_engine_cast, build_literal
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import DOUBLE, FLOAT

_VECTOR = types.ArrayType(FLOAT)
_PAIR_TEMPLATES = {
    "vector_inner_product": "list_inner_product({0}, {1})",
    "vector_l2_distance": "list_distance({0}, {1})",
    "vector_cosine_similarity": (
        "list_inner_product({0}, {1}) "
        "/ nullif(sqrt(list_inner_product({0}, {0}) * list_inner_product({1}, {1})), 0)"
    ),
}


@register(*_PAIR_TEMPLATES, arity=2)
def resolve_vector_pair(call: CallSite) -> Expression:
    error = format_error("VECTOR_DIMENSION_MISMATCH", "The vectors {0} and {1} differ in dimension.")
    template = (
        f"CASE WHEN len({{0}}) <> len({{1}}) THEN {error} "
        "WHEN list_count({0}) = len({0}) AND list_count({1}) = len({1}) "
        f"THEN {_PAIR_TEMPLATES[call.name]} END"
    )
    result = call.build(template, [get_vector(call, 0), get_vector(call, 1)], DOUBLE, True)
    return build_cast(result, FLOAT, call.settings)


@register("vector_norm", "vector_normalize", arity=(1, 2))
def resolve_vector_norm(call: CallSite) -> Expression:
    if len(call.arguments) == 1:
        call.add_default(build_literal(2.0, FLOAT), "2.0")
    if call.arguments[1].data_type != FLOAT:
        call.reject_argument(1, "FLOAT")

    def normalize_vector(vector: Expression, degree: Expression) -> Expression:
        template = (
            "CASE WHEN {1} <> 0 OR (len({0}) = 0 AND {1} = 0) "
            "THEN list_transform({0}, lambda item: item / {1}) END"
        )
        return call.build(template, [vector, _build_norm(call, vector, degree)], _VECTOR, True)

    operands = [get_vector(call, 0), call.arguments[1]]
    if call.name == "vector_normalize":
        return share_operands(operands, normalize_vector)
    return build_cast(_build_norm(call, *operands), FLOAT, call.settings)


def get_vector(call: CallSite, index: int) -> Expression:
    if not is_same_type(call.arguments[index].data_type, _VECTOR):
        call.reject_argument(index, "ARRAY<FLOAT>")
    return build_engine_cast(call.arguments[index], types.ArrayType(DOUBLE))


def _build_norm(call: CallSite, vector: Expression, degree: Expression) -> Expression:
    error = format_error(
        "INVALID_VECTOR_NORM_DEGREE", "The degree of a norm is {1}; expected 1, 2 or infinity."
    )
    magnitudes = "list_transform({0}, lambda item: abs(item))"
    template = (
        f"CASE WHEN {{0}} IS NOT NULL AND {{1}} NOT IN (1, 2, CAST('inf' AS FLOAT)) THEN {error} "
        "WHEN list_count({0}) = len({0}) THEN CASE WHEN {1} = 2 THEN sqrt(list_inner_product({0}, {0})) "
        f"WHEN {{1}} = 1 THEN COALESCE(list_sum({magnitudes}), 0) "
        f"WHEN {{1}} > 2 THEN COALESCE(list_max({magnitudes}), 0) END END"
    )
    return call.build(template, [vector, degree], DOUBLE, True)
