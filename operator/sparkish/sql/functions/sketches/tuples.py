"""Tuple sketches: theta sketches with a numeric summary per key.

The suffix of a function's name is the summary's type. A mode says how the summaries of a key are combined.
"""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.registry import register
from sparkish.sql.functions.sketches.aggregation import (
    DEFAULT_LOG_SIZE,
    aggregate_sketches,
    aggregate_values,
    get_key,
)
from sparkish.sql.functions.sketches.library import (
    build_sketch_call,
    create_serializer,
    deserialize_sketch,
    import_library,
)
from sparkish.sql.functions.sketches.theta import KEY_TYPES, get_log_entry_count, read_theta_sketch
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import BINARY, DOUBLE, INT, LONG, STRING
from sparkish.sql.types.numbers import wrap_integer

# A value, and the index of its mode in `_COMBINERS`.
Summary = tuple[Any, int]

_COMBINERS: dict[str, Callable[[Any, Any], Any]] = {
    "sum": operator.add,
    "min": min,
    "max": max,
    "alwaysone": lambda left, right: 1,
}
_DOUBLE_IDENTITIES = {"sum": 0.0, "min": math.inf, "max": -math.inf, "alwaysone": 1.0}
_INTEGER_IDENTITIES = {"sum": 0, "min": 2**31 - 1, "max": -(2**31), "alwaysone": 1}


@dataclasses.dataclass(frozen=True)
class TupleBuilder:
    is_integer: bool
    log_size: int = DEFAULT_LOG_SIZE
    mode: str = "sum"
    is_intersection: bool = False

    def create_sketch(self, rows: Sequence[Sequence[Any]]) -> bytes:
        sketch = import_library().update_tuple_sketch(_create_policy(self), self.log_size)
        for key, value in rows:
            sketch.update(key, value)
        return self.write_sketch(sketch.compact())

    def merge_sketches(self, sketches: Sequence[bytes]) -> bytes:
        return self.combine_operands([self.read_sketch(data) for data in sketches])

    def combine_operands(self, operands: Sequence[Any]) -> bytes:
        library, policy = import_library(), _create_policy(self)
        operation = (
            library.tuple_intersection(policy)
            if self.is_intersection
            else library.tuple_union(policy, self.log_size)
        )
        for operand in operands:
            operation.update(operand)
        return self.write_sketch(operation.get_result())

    def create_summary(self) -> Summary:
        identities = _INTEGER_IDENTITIES if self.is_integer else _DOUBLE_IDENTITIES
        return identities[self.mode], list(_COMBINERS).index(self.mode)

    def update_summary(self, summary: Summary, value: Any) -> Summary:
        result = _COMBINERS[self.mode](summary[0], value)
        return wrap_integer(result, 32) if self.is_integer else result, summary[1]

    def read_sketch(self, data: bytes, is_theta: bool = False) -> Any:
        sketch_class = import_library().compact_tuple_sketch
        if is_theta:
            return sketch_class(read_theta_sketch(data), self.create_summary())
        return deserialize_sketch("TUPLE", sketch_class.deserialize, data, self._get_serializer())

    def write_sketch(self, sketch: Any) -> bytes:
        return bytes(sketch.serialize(self._get_serializer()))

    def _get_serializer(self) -> Any:
        return create_serializer("<iB" if self.is_integer else "<dB")


@functools.cache
def _create_policy(builder: TupleBuilder) -> Any:
    class SummaryPolicy(import_library().TuplePolicy):  # type: ignore[misc]
        def create_summary(self) -> Summary:
            return builder.create_summary()

        def update_summary(self, summary: Summary, value: Any) -> Summary:
            return builder.update_summary(summary, value)

        def __call__(self, left: Summary, right: Summary) -> Summary:
            return builder.update_summary(builder.update_summary(builder.create_summary(), left[0]), right[0])

    return SummaryPolicy()


def _list_names(*infixes: str) -> list[str]:
    return [f"tuple_{infix}_{suffix}" for infix in infixes for suffix in ("double", "integer")]


@register(*_list_names("sketch_agg"), arity=(2, 4), kind="aggregate")
def resolve_tuple_aggregate(call: CallSite) -> Expression:
    builder = _create_builder(call, 2)
    value = call.coerce_argument(1, INT if builder.is_integer else DOUBLE)
    return aggregate_values(call, builder, get_key(call, *KEY_TYPES), value)


@register(*_list_names("union_agg"), arity=(1, 3), kind="aggregate")
@register(*_list_names("intersection_agg"), arity=(1, 2), kind="aggregate")
def resolve_tuple_merge_aggregate(call: CallSite) -> Expression:
    return aggregate_sketches(call, _create_builder(call, 1))


@register(*_list_names("union", "union_theta"), arity=(2, 4))
@register(*_list_names("intersection", "intersection_theta"), arity=(2, 3))
def resolve_tuple_merge(call: CallSite) -> Expression:
    builder = _create_builder(call, 2)
    operands = [call.coerce_argument(index, BINARY) for index in range(2)]
    return build_sketch_call(call, merge_tuple_sketches, operands, BINARY, builder, "theta" in call.name)


@register(*_list_names("difference", "difference_theta"), arity=2)
def resolve_tuple_difference(call: CallSite) -> Expression:
    options = TupleBuilder(_is_integer(call)), "theta" in call.name
    return build_sketch_call(call, subtract_tuple_sketches, call.coerce(BINARY), BINARY, *options)


@register(*_list_names("sketch_estimate", "sketch_theta"), arity=1)
def resolve_tuple_statistic(call: CallSite) -> Expression:
    function = get_theta if "theta" in call.name else estimate_tuple_count
    return build_sketch_call(call, function, call.coerce(BINARY), DOUBLE, TupleBuilder(_is_integer(call)))


@register(*_list_names("sketch_summary"), arity=(1, 2))
def resolve_tuple_summary(call: CallSite) -> Expression:
    builder = TupleBuilder(_is_integer(call), mode=_get_mode(call, 1))
    data_type = LONG if builder.is_integer else DOUBLE
    return build_sketch_call(call, reduce_summaries, [call.coerce_argument(0, BINARY)], data_type, builder)


def merge_tuple_sketches(builder: TupleBuilder, is_right_theta: bool, left: bytes, right: bytes) -> bytes:
    return builder.combine_operands([builder.read_sketch(left), builder.read_sketch(right, is_right_theta)])


def subtract_tuple_sketches(builder: TupleBuilder, is_right_theta: bool, left: bytes, right: bytes) -> bytes:
    operands = builder.read_sketch(left), builder.read_sketch(right, is_right_theta)
    return builder.write_sketch(import_library().tuple_a_not_b().compute(*operands))


def estimate_tuple_count(builder: TupleBuilder, data: bytes) -> float:
    return float(builder.read_sketch(data).get_estimate())


def get_theta(builder: TupleBuilder, data: bytes) -> float:
    return float(builder.read_sketch(data).theta)


def reduce_summaries(builder: TupleBuilder, data: bytes) -> Any:
    values = [value for _, (value, _) in builder.read_sketch(data)]
    if builder.mode == "alwaysone":
        return len(values)
    return functools.reduce(_COMBINERS[builder.mode], values) if values else 0


def _is_integer(call: CallSite) -> bool:
    return call.name.endswith("_integer")


def _create_builder(call: CallSite, option_index: int) -> TupleBuilder:
    """Read the optional arguments from `option_index`: the size, except for an intersection, and the mode."""
    if "intersection" in call.name:
        return TupleBuilder(_is_integer(call), mode=_get_mode(call, option_index), is_intersection=True)
    log_size = get_log_entry_count(call, option_index)
    return TupleBuilder(_is_integer(call), log_size, _get_mode(call, option_index + 1))


def _get_mode(call: CallSite, index: int) -> str:
    if len(call.arguments) == index:
        call.add_default(build_literal("sum", STRING), "sum")
    mode = str(call.get_constant(index, STRING)).lower()
    if mode not in _COMBINERS:
        reason = f"the mode must be one of {', '.join(_COMBINERS)}, but is {mode!r}"
        call.reject("TYPE_CHECK_FAILURE_WITH_HINT", reason)
    return mode
