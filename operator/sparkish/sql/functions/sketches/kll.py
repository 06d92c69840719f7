"""KLL sketches, which estimate quantiles and ranks. The suffix of a function's name is the item type."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

from pyspark.sql.types import ArrayType, DataType

from sparkish.sql.errors import EvaluationError
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.registry import register
from sparkish.sql.functions.sketches.aggregation import (
    aggregate_sketches,
    aggregate_values,
    get_input,
    merge_pair,
)
from sparkish.sql.functions.sketches.library import (
    build_sketch_call,
    create_serializer,
    deserialize_sketch,
    import_library,
)
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.logical.traversal import is_constant
from sparkish.sql.types.constants import BINARY, BYTE, DOUBLE, FLOAT, INT, LONG, SHORT

# By suffix: the types that a sketch accepts. The first is the type of its items.
_INPUT_TYPES: dict[str, tuple[DataType, ...]] = {
    "bigint": (LONG, INT, SHORT, BYTE),
    "double": (DOUBLE, FLOAT),
    "float": (FLOAT,),
}
_CLASS_NAMES = {"bigint": "kll_items_sketch", "double": "kll_doubles_sketch", "float": "kll_floats_sketch"}
_DEFAULT_SIZE, _MIN_SIZE, _MAX_SIZE = 200, 8, 65535


@dataclasses.dataclass(frozen=True)
class KllBuilder:
    suffix: str
    # If None, a merge has the size of its first operand.
    size: int | None = None

    def create_sketch(self, rows: Sequence[Sequence[Any]]) -> bytes:
        sketch = self._get_class()(self.size or _DEFAULT_SIZE)
        for (item,) in rows:
            sketch.update(item)
        return bytes(sketch.serialize(*self._get_serializers()))

    def merge_sketches(self, sketches: Sequence[bytes]) -> bytes:
        operands = [self.read_sketch(data) for data in sketches]
        result = self._get_class()(self.size or operands[0].k)
        for operand in operands:
            result.merge(operand)
        return bytes(result.serialize(*self._get_serializers()))

    def read_sketch(self, data: bytes) -> Any:
        return deserialize_sketch("KLL", self._get_class().deserialize, data, *self._get_serializers())

    def _get_class(self) -> Any:
        return getattr(import_library(), _CLASS_NAMES[self.suffix])

    def _get_serializers(self) -> list[Any]:
        # The package has no sketch of 64-bit integers, but its generic sketch has the same layout.
        return [create_serializer("<q")] if self.suffix == "bigint" else []


def _list_names(prefix: str) -> list[str]:
    return [f"{prefix}_{suffix}" for suffix in _INPUT_TYPES]


@register(*_list_names("kll_sketch_agg"), arity=(1, 2), kind="aggregate")
def resolve_kll_aggregate(call: CallSite) -> Expression:
    builder = _create_sized_builder(call)
    return aggregate_values(call, builder, get_input(call, *_INPUT_TYPES[builder.suffix]))


@register(*_list_names("kll_merge_agg"), arity=(1, 2), kind="aggregate")
def resolve_kll_merge_aggregate(call: CallSite) -> Expression:
    return aggregate_sketches(call, _create_sized_builder(call))


@register(*_list_names("kll_sketch_merge"), arity=2)
def resolve_kll_merge(call: CallSite) -> Expression:
    return build_sketch_call(call, merge_pair, call.coerce(BINARY), BINARY, KllBuilder(_get_suffix(call)))


@register(*_list_names("kll_sketch_get_n"), arity=1)
def resolve_kll_count(call: CallSite) -> Expression:
    return build_sketch_call(call, count_items, call.coerce(BINARY), LONG, KllBuilder(_get_suffix(call)))


@register(*_list_names("kll_sketch_get_quantile"), arity=2)
def resolve_kll_quantile(call: CallSite) -> Expression:
    return _build_query(call, _find_quantile, DOUBLE, _INPUT_TYPES[_get_suffix(call)][0])


@register(*_list_names("kll_sketch_get_rank"), arity=2)
def resolve_kll_rank(call: CallSite) -> Expression:
    return _build_query(call, _find_rank, _INPUT_TYPES[_get_suffix(call)][0], DOUBLE)


def count_items(builder: KllBuilder, data: bytes) -> int:
    return int(builder.read_sketch(data).n)


def query_sketch(builder: KllBuilder, find: Callable[[Any, Any], Any], data: bytes, argument: Any) -> Any:
    """Apply `find` to the sketch and `argument`, or to each of its elements if it is an array."""
    sketch = builder.read_sketch(data)
    if sketch.is_empty():
        raise EvaluationError("KLL_INVALID_INPUT_SKETCH_BUFFER", "An empty sketch has no quantiles or ranks.")
    if isinstance(argument, Sequence):
        return [find(sketch, element) for element in argument]
    return find(sketch, argument)


def _find_quantile(sketch: Any, rank: float) -> Any:
    if not 0 <= rank <= 1:
        raise EvaluationError("KLL_SKETCH_INVALID_QUANTILE_RANGE", f"The rank is {rank}; expected 0 to 1.")
    # Unlike the package, Spark rounds the product, so that the rank 0.07 of 100 items is the seventh item.
    position = math.ceil(round(rank * sketch.n, 7) if sketch.n <= 10**7 else rank * sketch.n)
    return sketch.get_quantile(max(position - 0.5, 0) / sketch.n, inclusive=True)


def _find_rank(sketch: Any, item: float) -> float:
    return float(sketch.get_rank(item, inclusive=True))


def _build_query(
    call: CallSite, find: Callable[[Any, Any], Any], argument_type: DataType, result_type: DataType
) -> Expression:
    if not is_constant(call.arguments[1]):
        call.reject("NON_FOLDABLE_INPUT", "argument 2 must be a constant")
    if isinstance(array_type := call.arguments[1].data_type, ArrayType):
        if array_type.containsNull:
            call.reject_argument(1, "an ARRAY without nulls")
        argument_type, result_type = ArrayType(argument_type), ArrayType(result_type, False)
    operands = call.coerce(BINARY, argument_type)
    return build_sketch_call(call, query_sketch, operands, result_type, KllBuilder(_get_suffix(call)), find)


def _get_suffix(call: CallSite) -> str:
    return call.name.rpartition("_")[2]


def _create_sized_builder(call: CallSite) -> KllBuilder:
    if len(call.arguments) == 1:
        return KllBuilder(_get_suffix(call))
    size = call.get_constant(1, INT)
    if size is None or not _MIN_SIZE <= size <= _MAX_SIZE:
        call.reject(
            "TYPE_CHECK_FAILURE_WITH_HINT", f"k must be from {_MIN_SIZE} to {_MAX_SIZE}, but is {size}"
        )
    return KllBuilder(_get_suffix(call), size)
