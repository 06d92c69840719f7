"""Theta sketches, which estimate the distinct counts of unions, intersections and differences."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from sparkish.errors import UnsupportedError
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.registry import register
from sparkish.sql.functions.sketches.aggregation import (
    DEFAULT_LOG_SIZE,
    aggregate_sketches,
    aggregate_values,
    get_key,
    get_log_size,
    merge_pair,
)
from sparkish.sql.functions.sketches.library import build_sketch_call, deserialize_sketch, import_library
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import BINARY, DOUBLE, FLOAT, INT, LONG, STRING

KEY_TYPES = (INT, LONG, FLOAT, DOUBLE, STRING)


@dataclasses.dataclass(frozen=True)
class ThetaBuilder:
    log_size: int = DEFAULT_LOG_SIZE
    is_intersection: bool = False

    def create_sketch(self, rows: Sequence[Sequence[Any]]) -> bytes:
        sketch = import_library().update_theta_sketch(self.log_size)
        for (key,) in rows:
            sketch.update(key)
        return _write_sketch(sketch.compact())

    def merge_sketches(self, sketches: Sequence[bytes]) -> bytes:
        library = import_library()
        operation = (
            library.theta_intersection() if self.is_intersection else library.theta_union(self.log_size)
        )
        for data in sketches:
            operation.update(read_theta_sketch(data))
        return _write_sketch(operation.get_result())


@register("theta_sketch_agg", arity=(1, 2), kind="aggregate")
def resolve_theta_aggregate(call: CallSite) -> Expression:
    return aggregate_values(call, ThetaBuilder(get_log_entry_count(call, 1)), get_key(call, *KEY_TYPES))


@register("theta_union_agg", arity=(1, 2), kind="aggregate")
def resolve_theta_union_aggregate(call: CallSite) -> Expression:
    return aggregate_sketches(call, ThetaBuilder(get_log_entry_count(call, 1)))


@register("theta_intersection_agg", arity=1, kind="aggregate")
def resolve_theta_intersection_aggregate(call: CallSite) -> Expression:
    return aggregate_sketches(call, ThetaBuilder(is_intersection=True))


@register("theta_union", arity=(2, 3))
def resolve_theta_union(call: CallSite) -> Expression:
    builder = ThetaBuilder(get_log_entry_count(call, 2))
    return build_sketch_call(call, merge_pair, call.coerce(BINARY, BINARY, INT)[:2], BINARY, builder)


@register("theta_intersection", arity=2)
def resolve_theta_intersection(call: CallSite) -> Expression:
    return build_sketch_call(
        call, merge_pair, call.coerce(BINARY), BINARY, ThetaBuilder(is_intersection=True)
    )


@register("theta_difference", arity=2)
def resolve_theta_difference(call: CallSite) -> Expression:
    return build_sketch_call(call, subtract_theta_sketches, call.coerce(BINARY), BINARY)


@register("theta_sketch_estimate", arity=1)
def resolve_theta_estimate(call: CallSite) -> Expression:
    return build_sketch_call(call, estimate_theta_count, call.coerce(BINARY), LONG)


def subtract_theta_sketches(left: bytes, right: bytes) -> bytes:
    operation = import_library().theta_a_not_b()
    return _write_sketch(operation.compute(read_theta_sketch(left), read_theta_sketch(right)))


def estimate_theta_count(data: bytes) -> int:
    return math.floor(float(read_theta_sketch(data).get_estimate()) + 0.5)


def get_log_entry_count(call: CallSite, index: int) -> int:
    log_size = get_log_size(call, index, 26, "SKETCH_INVALID_LG_NOM_ENTRIES")
    if log_size == 4:
        raise UnsupportedError(f"`{call.name}` with lgNomEntries=4 is not supported. Use 5 to 26.")
    return log_size


def read_theta_sketch(data: bytes) -> Any:
    return deserialize_sketch("THETA", import_library().compact_theta_sketch.deserialize, data)


def _write_sketch(sketch: Any) -> bytes:
    return bytes(sketch.serialize(compress=True))
