"""Aggregates that build and combine the bitmaps of `bitmap_count`."""

import functools
import operator
from collections.abc import Callable, Sequence

from sparkish.sql.errors import EvaluationError
from sparkish.sql.functions.aggregates.splits import build_set, replace_null_list
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.lowering import build_row_fallback, set_nullability
from sparkish.sql.functions.numeric.bitwise import BITMAP_BIT_COUNT
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import BINARY, LONG

_BYTE_COUNT = BITMAP_BIT_COUNT // 8


@register("bitmap_construct_agg", arity=1, kind="aggregate")
def resolve_bitmap_construction(call: CallSite) -> Expression:
    return _build_bitmap(call, construct_bitmap, call.coerce_argument(0, LONG))


@register("bitmap_or_agg", "bitmap_and_agg", arity=1, kind="aggregate")
def resolve_bitmap_combination(call: CallSite) -> Expression:
    function = unite_bitmaps if call.name == "bitmap_or_agg" else intersect_bitmaps
    return _build_bitmap(call, function, call.coerce_argument(0, BINARY))


def construct_bitmap(positions: Sequence[int]) -> bytes:
    bitmap = bytearray(_BYTE_COUNT)
    for position in positions:
        if not 0 <= position < BITMAP_BIT_COUNT:
            raise EvaluationError(
                "INVALID_BITMAP_POSITION",
                f"The position {position} is outside a bitmap of {BITMAP_BIT_COUNT} bits.",
            )
        bitmap[position // 8] |= 1 << position % 8
    return bytes(bitmap)


def unite_bitmaps(bitmaps: Sequence[bytes]) -> bytes:
    return _combine_bitmaps(operator.or_, bitmaps, 0)


def intersect_bitmaps(bitmaps: Sequence[bytes]) -> bytes:
    return _combine_bitmaps(operator.and_, bitmaps, 2**BITMAP_BIT_COUNT - 1)


def _build_bitmap(call: CallSite, function: Callable[..., bytes], value: Expression) -> Expression:
    values = replace_null_list(build_set(call, value, value))
    return set_nullability(build_row_fallback(function, [values], BINARY), False)


def _combine_bitmaps(combine: Callable[[int, int], int], bitmaps: Sequence[bytes], identity: int) -> bytes:
    numbers = (int.from_bytes(bitmap[:_BYTE_COUNT], "little") for bitmap in bitmaps)
    return functools.reduce(combine, numbers, identity).to_bytes(_BYTE_COUNT, "little")
