"""HyperLogLog sketches, which estimate distinct counts."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from sparkish.sql.errors import EvaluationError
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
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import BINARY, BOOLEAN, INT, LONG, STRING


@dataclasses.dataclass(frozen=True)
class HllBuilder:
    log_size: int = DEFAULT_LOG_SIZE
    allows_different_sizes: bool = False

    def create_sketch(self, rows: Sequence[Sequence[Any]]) -> bytes:
        sketch = import_library().hll_sketch(self.log_size, import_library().HLL_8)
        for (key,) in rows:
            sketch.update(key)
        return bytes(sketch.serialize_updatable())

    def merge_sketches(self, sketches: Sequence[bytes]) -> bytes:
        operands = [_read_sketch(data) for data in sketches]
        log_sizes = sorted({operand.lg_config_k for operand in operands})
        if len(log_sizes) > 1 and not self.allows_different_sizes:
            raise EvaluationError(
                "HLL_UNION_DIFFERENT_LG_K",
                f"The sketches have the lgConfigK values {log_sizes}. Set allowDifferentLgConfigK to true.",
            )
        union = import_library().hll_union(log_sizes[0])
        for operand in operands:
            union.update(operand)
        return bytes(union.get_result(import_library().HLL_8).serialize_updatable())


@register("hll_sketch_agg", arity=(1, 2), kind="aggregate")
def resolve_hll_aggregate(call: CallSite) -> Expression:
    builder = HllBuilder(get_log_size(call, 1, 21, "HLL_INVALID_LG_K"))
    return aggregate_values(call, builder, get_key(call, INT, LONG, STRING))


@register("hll_union_agg", arity=(1, 2), kind="aggregate")
def resolve_hll_union_aggregate(call: CallSite) -> Expression:
    return aggregate_sketches(call, _create_union_builder(call, 1))


@register("hll_union", arity=(2, 3))
def resolve_hll_union(call: CallSite) -> Expression:
    builder = _create_union_builder(call, 2)
    return build_sketch_call(call, merge_pair, call.coerce(BINARY, BINARY, BOOLEAN)[:2], BINARY, builder)


@register("hll_sketch_estimate", arity=1)
def resolve_hll_estimate(call: CallSite) -> Expression:
    return build_sketch_call(call, estimate_hll_count, call.coerce(BINARY), LONG)


def estimate_hll_count(data: bytes) -> int:
    return math.floor(float(_read_sketch(data).get_estimate()) + 0.5)


def _create_union_builder(call: CallSite, flag_index: int) -> HllBuilder:
    if len(call.arguments) == flag_index:
        call.add_default(build_literal(False, BOOLEAN), "false")
    return HllBuilder(allows_different_sizes=bool(call.get_constant(flag_index, BOOLEAN)))


def _read_sketch(data: bytes) -> Any:
    return deserialize_sketch("HLL", import_library().hll_sketch.deserialize, data)
