"""`CAST` and `TRY_CAST`."""

import functools
from typing import NoReturn

from pyspark.sql import types
from pyspark.sql.types import DataType

from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.casts import rules
from sparkish.sql.functions.casts.folding import FoldedLiteral, fold_cast
from sparkish.sql.functions.casts.from_string import cast_from_string
from sparkish.sql.functions.casts.numbers import cast_number
from sparkish.sql.functions.casts.rules import CastMode as CastMode
from sparkish.sql.functions.casts.temporal import cast_temporal
from sparkish.sql.functions.casts.to_string import cast_to_string
from sparkish.sql.functions.lowering import (
    build_element_lambda,
    build_fields,
    set_nullability,
    share_operands,
)
from sparkish.sql.functions.variants.casts import cast_from_variant, cast_to_variant
from sparkish.sql.logical.builders import build_call, build_engine_cast, list_placeholders
from sparkish.sql.logical.expressions import Expression, Literal
from sparkish.sql.settings import SqlSettings
from sparkish.sql.types import numbers
from sparkish.sql.types.char_types import convert_chars_to_strings
from sparkish.sql.types.constants import BINARY, DATE, NULL, STRING, VARIANT
from sparkish.sql.types.ddl import format_type
from sparkish.sql.types.engine import format_engine_type, format_struct
from sparkish.sql.types.nested import get_child_types, is_nested

_NUMBERS = (types.NumericType, types.BooleanType)


def build_cast(
    operand: Expression, data_type: DataType, settings: SqlSettings, mode: CastMode | None = None
) -> Expression:
    """Return `operand` cast to `data_type`, or raise `AnalysisError`. `mode` defaults to the session's."""
    source, target = operand.data_type, convert_chars_to_strings(data_type)
    if source == target:
        return operand
    mode = mode or ("ansi" if settings.is_ansi else "legacy")
    # This refuses a type that has no engine representation.
    format_engine_type(target)
    if not rules.can_cast(source, target, mode):
        _reject_cast(source, target, mode)
    adds_nulls = rules.may_become_null(source, target)
    if mode == "try" and (source, target) != (STRING, BINARY):
        adds_nulls = not rules.can_upcast(source, target)
    return set_nullability(
        _convert_value(operand, target, mode, settings.time_zone), operand.is_nullable or adds_nulls
    )


def _reject_cast(source: DataType, target: DataType, mode: CastMode) -> NoReturn:
    subcondition, advice = "CAST_WITHOUT_SUGGESTION", ""
    if (
        mode != "legacy"
        and DATE in (source, target)
        and any(isinstance(t, types.NumericType) for t in (source, target))
    ):
        function = "unix_date" if source == DATE else "date_from_unix_date"
        subcondition, advice = "CAST_WITH_FUNC_SUGGESTION", f" Use `{function}` instead."
    elif mode == "ansi" and rules.can_cast(source, target, "legacy"):
        subcondition, advice = "CAST_WITH_CONF_SUGGESTION", " It requires spark.sql.ansi.enabled=false."
    raise AnalysisError(
        f"DATATYPE_MISMATCH.{subcondition}",
        f"Cannot cast {format_type(source)} to {format_type(target)}.{advice}",
    )


def _convert_value(operand: Expression, target: DataType, mode: CastMode, time_zone: str) -> Expression:
    source = operand.data_type
    if isinstance(operand, Literal):
        if operand.value is None:
            return FoldedLiteral(target, True, None)
        if (value := fold_cast(operand, target, time_zone)) is not None:
            return FoldedLiteral(target, False, value)
    if source == NULL:
        # The operand is still evaluated, because it may be `raise_error`.
        return build_call("cast", "CASE WHEN {0} IS NULL THEN NULL END", [operand], target)
    if rules.is_same_type(source, target):
        return build_engine_cast(operand, target)
    if source == VARIANT:
        return cast_from_variant(
            operand, target, mode, time_zone, functools.partial(_convert_value, time_zone=time_zone)
        )
    if target == VARIANT:
        return cast_to_variant(operand)
    if target == STRING:
        return cast_to_string(operand, time_zone, is_legacy=mode == "legacy")
    if source == STRING:
        return cast_from_string(operand, target, mode, time_zone)
    if target == BINARY:
        digit_count = numbers.get_bit_count(source) // 4
        template = f"unhex(right(lpad(hex(CAST({{0}} AS BIGINT)), 16, '0'), {digit_count}))"
        return build_call("cast", template, [operand], target)
    if isinstance(source, _NUMBERS) and isinstance(target, _NUMBERS):
        return cast_number(operand, target, mode)
    if is_nested(source):
        return _convert_nested(operand, target, mode, time_zone)
    return cast_temporal(operand, target, mode, time_zone)


def _convert_nested(operand: Expression, target: DataType, mode: CastMode, time_zone: str) -> Expression:
    pairs = [
        (old, new)
        for (old, _), (new, _) in zip(
            get_child_types(operand.data_type), get_child_types(target), strict=True
        )
    ]

    def build_lambda(old: DataType, new: DataType) -> Expression:
        return build_element_lambda(old, True, lambda item: _convert_value(item, new, mode, time_zone))

    def build_struct(struct: Expression) -> Expression:
        fields = [
            _convert_value(field, new, mode, time_zone)
            for field, (_, new) in zip(build_fields(struct), pairs, strict=True)
        ]
        packed = format_struct(list_placeholders(len(fields), 1))
        return build_call("cast", f"CASE WHEN {{0}} IS NOT NULL THEN {packed} END", [struct, *fields], target)

    if isinstance(target, types.StructType):
        return share_operands([operand], build_struct)
    template = (
        "list_transform({0}, {1})"
        if isinstance(target, types.ArrayType)
        else "map(list_transform(map_keys({0}), {1}), list_transform(map_values({0}), {2}))"
    )
    return build_call("cast", template, [operand, *[build_lambda(*pair) for pair in pairs]], target)
