"""Aggregates that return a sketch. A task sends one sketch per group to the shuffle, not its rows.

The aggregate collects entries. An entry is a struct of either a serialized sketch in its first field, or the
values of one row in the other fields.
"""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any, Protocol

from pyspark.sql.types import ArrayType, BinaryType, DataType, StructType

from sparkish.errors import UnsupportedError
from sparkish.sql.errors import EvaluationError
from sparkish.sql.functions.aggregates.splits import build_list, collect_partials, replace_null_list
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.collections.structs import build_struct
from sparkish.sql.functions.lowering import build_row_fallback, set_nullability
from sparkish.sql.functions.sketches.library import require_library
from sparkish.sql.logical.builders import build_is_not_null, build_literal
from sparkish.sql.logical.expressions import AggregateCall, Expression
from sparkish.sql.logical.splits import AddPartial
from sparkish.sql.types.constants import BINARY, INT
from sparkish.sql.types.ddl import format_type

DEFAULT_LOG_SIZE = 12


class SketchBuilder(Hashable, Protocol):
    """A family of sketches and its parameters. It must be picklable."""

    def create_sketch(self, rows: Sequence[Sequence[Any]]) -> bytes: ...

    def merge_sketches(self, sketches: Sequence[bytes]) -> bytes: ...


@dataclasses.dataclass(frozen=True)
class SketchSplit:
    builder: SketchBuilder

    def __call__(self, call: AggregateCall, add_partial: AddPartial) -> Expression:
        entry_type = call.arguments[0].data_type
        assert isinstance(entry_type, StructType)
        sketch = add_partial(build_row_fallback(reduce_entries, [call], BINARY, self.builder))
        values = [build_literal(None, field.dataType) for field in entry_type.fields[1:]]
        return collect_partials(_build_entry(sketch, values), build_is_not_null(sketch))


def aggregate_values(call: CallSite, builder: SketchBuilder, *values: Expression) -> Expression:
    """Return the sketch of the rows in which none of `values` is null."""
    return _build_aggregate(call, builder, _build_entry(build_literal(None, BINARY), values), values)


def aggregate_sketches(call: CallSite, builder: SketchBuilder) -> Expression:
    """Return the merge of the sketches in the first argument."""
    sketch = call.coerce_argument(0, BINARY)
    return _build_aggregate(call, builder, _build_entry(sketch, []), [sketch])


def reduce_entries(builder: SketchBuilder, entries: Sequence[Sequence[Any]]) -> bytes:
    sketches = [entry[0] for entry in entries if entry[0] is not None]
    rows = [entry[1:] for entry in entries if entry[0] is None]
    if rows or not sketches:
        sketches.append(builder.create_sketch(rows))
    return builder.merge_sketches(sketches)


def merge_pair(builder: SketchBuilder, left: bytes, right: bytes) -> bytes:
    return builder.merge_sketches([left, right])


def get_input(call: CallSite, *data_types: DataType) -> Expression:
    """Return the first argument, which must have one of `data_types`. Spark does not cast it."""
    data_type = call.arguments[0].data_type
    if data_type not in data_types:
        call.reject_argument(0, " or ".join(format_type(expected) for expected in data_types))
    return call.arguments[0]


def get_key(call: CallSite, *data_types: DataType) -> Expression:
    """Return the first argument of a distinct count. `datasketches` hashes only numbers and strings."""
    data_type = call.arguments[0].data_type
    if isinstance(data_type, BinaryType | ArrayType):
        raise UnsupportedError(f"`{call.name}` of the type {data_type.simpleString()} is not supported.")
    return get_input(call, *data_types)


def get_log_size(call: CallSite, index: int, maximum: int, condition: str) -> int:
    """Return the optional argument at `index`, which is the base-2 logarithm of a sketch's size."""
    if len(call.arguments) == index:
        call.add_default(build_literal(DEFAULT_LOG_SIZE, INT), str(DEFAULT_LOG_SIZE))
    log_size: int | None = call.get_constant(index, INT)
    if log_size is None or not 4 <= log_size <= maximum:
        raise EvaluationError(
            condition, f"Argument {index + 1} of `{call.name}` is {log_size}; expected 4 to {maximum}."
        )
    return log_size


def _build_entry(sketch: Expression, values: Sequence[Expression]) -> Expression:
    return build_struct([f"f{index}" for index in range(len(values) + 1)], [sketch, *values])


def _build_aggregate(
    call: CallSite, builder: SketchBuilder, entry: Expression, required: Sequence[Expression]
) -> Expression:
    require_library(call)
    entries = replace_null_list(build_list(call, entry, *required, split=SketchSplit(builder)))
    return set_nullability(build_row_fallback(reduce_entries, [entries], BINARY, builder), False)
