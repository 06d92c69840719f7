"""Which casts Spark allows, and which of them can give null."""

from collections.abc import Callable
from typing import Literal

from pyspark.sql import types
from pyspark.sql.types import DataType

from sparkish.sql.types import numbers
from sparkish.sql.types.constants import DATE, NULL, STRING, TIMESTAMP, TIMESTAMP_NTZ, VARIANT
from sparkish.sql.types.nested import Child, contains_type, get_child_types, is_nested

CastMode = Literal["ansi", "legacy", "try"]

# In order of precedence.
DATETIME_TYPES: tuple[DataType, ...] = (DATE, TIMESTAMP_NTZ, TIMESTAMP)

_EXACT_NUMBERS = (types.IntegralType, types.DecimalType)
_Classes = type[DataType] | tuple[type[DataType], ...]

# Pairs of source and target classes.
_ANSI_CASTS: list[tuple[_Classes, _Classes]] = [
    (types.NullType, DataType),
    (DataType, types.StringType),
    (types.StringType, (types.AtomicType, types.CalendarIntervalType)),
    ((types.NumericType, types.BooleanType), (types.NumericType, types.BooleanType)),
    (types.DatetimeType, types.DatetimeType),
    (types.NumericType, types.TimestampType),
    (types.TimestampType, types.NumericType),
    (types.DayTimeIntervalType, types.DayTimeIntervalType),
    (types.YearMonthIntervalType, types.YearMonthIntervalType),
    (types.AnsiIntervalType, _EXACT_NUMBERS),
    (_EXACT_NUMBERS, types.AnsiIntervalType),
]
_LEGACY_CASTS: list[tuple[_Classes, _Classes]] = [
    *_ANSI_CASTS,
    (types.IntegralType, types.BinaryType),
    (types.DateType, (types.BooleanType, types.NumericType)),
    (types.TimestampType, types.BooleanType),
    (types.BooleanType, types.TimestampType),
]
_STORE_ASSIGNMENTS: list[tuple[_Classes, _Classes]] = [
    (types.NullType, DataType),
    (types.NumericType, types.NumericType),
    ((types.AtomicType, types.CalendarIntervalType), types.StringType),
    (types.DatetimeType, types.DatetimeType),
    (types.DayTimeIntervalType, types.DayTimeIntervalType),
    (types.YearMonthIntervalType, types.YearMonthIntervalType),
]
_UPCASTS: list[tuple[_Classes, _Classes]] = [
    (types.IntegralType, (types.FloatType, types.DoubleType)),
    (types.FloatType, types.DoubleType),
    (types.DatetimeType, (types.TimestampType, types.TimestampNTZType)),
    ((types.AtomicType, types.CalendarIntervalType), types.StringType),
    (types.TimestampType, types.LongType),
    (types.LongType, types.TimestampType),
    (types.DayTimeIntervalType, types.DayTimeIntervalType),
    (types.YearMonthIntervalType, types.YearMonthIntervalType),
]


def is_same_type(left: DataType, right: DataType) -> bool:
    """Return whether two types are equal, apart from nullability and the names of fields."""
    return left == right or _match_children(
        left, right, lambda first, second: is_same_type(first[0], second[0])
    )


def is_variant_content(data_type: DataType) -> bool:
    """Return whether a variant can hold the values of `data_type`."""
    if isinstance(data_type, types.AnsiIntervalType | types.CalendarIntervalType):
        return False
    if isinstance(data_type, types.MapType) and data_type.keyType != STRING:
        return False
    return all(is_variant_content(child) for child, _ in get_child_types(data_type))


def can_cast(source: DataType, target: DataType, mode: CastMode) -> bool:
    def can_cast_child(old: Child, new: Child) -> bool:
        is_nullable = old[1] or (mode != "ansi" and may_become_null(old[0], new[0]))
        return can_cast(old[0], new[0], mode) and (new[1] or not is_nullable)

    if source == VARIANT:
        return is_variant_content(target)
    if target == VARIANT:
        # The order of a struct's fields would be lost, so objects need `to_variant_object`.
        return is_variant_content(source) and not contains_type(source, (types.StructType, types.MapType))
    pairs = _LEGACY_CASTS if mode == "legacy" else _ANSI_CASTS
    return _is_listed(source, target, pairs) or _match_children(source, target, can_cast_child)


def can_store_assign(source: DataType, target: DataType) -> bool:
    """Return whether ANSI mode allows a value of `source` in a column or a parameter of `target`."""
    return _is_listed(source, target, _STORE_ASSIGNMENTS) or _match_children(
        source, target, lambda old, new: can_store_assign(old[0], new[0]) and (new[1] or not old[1])
    )


def can_upcast(source: DataType, target: DataType) -> bool:
    """Return whether Spark considers that the cast cannot fail."""
    match source, target:
        case _ if source in (target, NULL):
            return True
        case types.IntegralType() | types.DecimalType(), types.DecimalType():
            old = numbers.get_decimal_type(source)
            return target.scale >= old.scale and _count_added_digits(old, target) >= 0
        case types.DecimalType(), types.IntegralType():
            return source.scale == 0 and source.precision < numbers.get_decimal_type(target).precision
        case types.IntegralType(), types.IntegralType():
            return numbers.get_bit_count(source) < numbers.get_bit_count(target)
    return _is_listed(source, target, _UPCASTS) or _match_children(
        source, target, lambda old, new: can_upcast(old[0], new[0]) and (new[1] or not old[1])
    )


def may_become_null(source: DataType, target: DataType) -> bool:
    """Return whether Spark declares a cast nullable although its operand is not."""
    match source, target:
        case _ if source in (target, NULL):
            return False
        case types.VariantType(), _:
            return True
        case types.StringType(), _:
            return not isinstance(target, types.BinaryType | types.StringType)
        case (
            (_, types.StringType())
            | (types.TimestampType(), types.DateType())
            | (types.DateType(), types.TimestampType())
        ):
            return False
        case (_, types.DateType()) | (types.DateType(), _):
            return True
        case _, types.DecimalType():
            return not fits_decimal(source, target)
        case types.TimestampType(), types.IntegralType():
            return not isinstance(target, types.LongType)
        case types.FloatType() | types.DoubleType(), types.TimestampType():
            return True
    return isinstance(source, types.FractionalType) and isinstance(target, types.IntegralType)


def fits_decimal(source: DataType, target: types.DecimalType) -> bool:
    """Return whether every value of `source` is in the range of `target` after rounding."""
    if not isinstance(source, (*_EXACT_NUMBERS, types.BooleanType)):
        return False
    old = numbers.get_decimal_type(source)
    return _count_added_digits(old, target) >= (0 if target.scale >= old.scale else 1)


def _count_added_digits(source: types.DecimalType, target: types.DecimalType) -> int:
    return numbers.get_integer_digit_count(target) - numbers.get_integer_digit_count(source)


def _is_listed(source: DataType, target: DataType, pairs: list[tuple[_Classes, _Classes]]) -> bool:
    return source == target or any(isinstance(source, old) and isinstance(target, new) for old, new in pairs)


def _match_children(left: DataType, right: DataType, predicate: Callable[[Child, Child], bool]) -> bool:
    """Return whether two nested types have one shape, and each pair of children satisfies `predicate`."""
    if type(left) is not type(right) or not is_nested(left):
        return False
    first, second = get_child_types(left), get_child_types(right)
    return len(first) == len(second) and all(map(predicate, first, second))
