"""Random functions, which draw Spark's values for a given seed and partitioning."""

import secrets
from collections.abc import Callable
from typing import Any

from pyspark.sql import types
from pyspark.sql.types import DataType

from sparkish.sql.codegen.evaluation import evaluate_constant
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.lowering import set_nullability
from sparkish.sql.functions.numeric import random_streams
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.expressions import Expression, FallbackCall, PartitionId, RowIndex
from sparkish.sql.logical.traversal import is_constant
from sparkish.sql.types.constants import BYTE, DOUBLE, FLOAT, INT, LONG, NULL, SHORT, STRING


def build_uniform_random(seed: int) -> Expression:
    """Return `rand(seed)`."""
    return _build_draw(random_streams.generate_uniform, seed, DOUBLE)


@register("rand", "random", "randn", arity=(0, 1))
def resolve_rand(call: CallSite) -> Expression:
    if call.name == "randn":
        return _build_draw(random_streams.generate_gaussian, _get_seed(call, 0), DOUBLE)
    call.display_name = f"rand({', '.join(call.argument_names)})"
    return build_uniform_random(_get_seed(call, 0))


@register("uuid", arity=(0, 1))
def resolve_uuid(call: CallSite) -> Expression:
    call.display_name = "uuid()"
    return _build_draw(random_streams.generate_uuids, _get_seed(call, 0), STRING)


@register("randstr", arity=(1, 2))
def resolve_randstr(call: CallSite) -> Expression:
    length, seed = call.get_constant(0, INT), _get_seed(call, 1)
    if not length:
        return build_literal("", STRING)
    if length < 0:
        call.reject("VALUE_OUT_OF_RANGE", f"the length {length} is negative")
    return _build_draw(random_streams.generate_strings, seed, STRING, length)


@register("uniform", arity=(2, 3))
def resolve_uniform(call: CallSite) -> Expression:
    bounds = call.arguments[:2]
    for index, bound in enumerate(bounds):
        if not isinstance(bound.data_type, types.NumericType | types.NullType):
            call.reject_argument(index, "a number")
    if not all(map(is_constant, call.arguments)):
        call.reject("NON_FOLDABLE_INPUT", "the bounds and the seed must be constants")
    if any(bound.data_type == NULL for bound in bounds):
        return set_nullability(build_literal(None, DOUBLE), False)
    operands = [
        *[build_cast(bound, DOUBLE, call.settings) for bound in bounds],
        build_uniform_random(_get_seed(call, 2)),
    ]
    value = call.build("{0} + ({1} - {0}) * {2}", operands, DOUBLE)
    data_type = _get_uniform_type([bound.data_type for bound in bounds])
    return set_nullability(build_cast(value, data_type, call.settings), False)


def _get_uniform_type(bound_types: list[DataType]) -> DataType:
    decimals = [data_type for data_type in bound_types if isinstance(data_type, types.DecimalType)]
    widest_decimal = sorted(decimals, key=lambda data_type: -data_type.precision)[:1]
    return next(
        data_type
        for data_type in (DOUBLE, FLOAT, *widest_decimal, LONG, INT, SHORT, BYTE)
        if data_type in bound_types
    )


def _get_seed(call: CallSite, index: int) -> int:
    """Return the constant seed at `index`, or a new one if it is omitted."""
    if index >= len(call.arguments):
        return secrets.randbits(64)
    if not is_constant(call.arguments[index]):
        raise AnalysisError("SEED_EXPRESSION_IS_UNFOLDABLE", f"The seed of `{call.name}` must be a constant.")
    if call.arguments[index].data_type not in (INT, LONG, NULL):
        call.reject_argument(index, "INT or BIGINT")
    return evaluate_constant(call.arguments[index]) or 0


def _build_draw(generate: Callable[..., Any], seed: int, data_type: DataType, *options: int) -> Expression:
    arguments = (PartitionId(INT, False), RowIndex(LONG, False))
    return FallbackCall(
        data_type, False, "random", random_streams.draw_values, (generate, seed, options), arguments
    )
