"""Implicit casts, and the common type of several expressions."""

from collections.abc import Sequence

from pyspark.sql import types
from pyspark.sql.types import DataType

from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.casts.interval_text import IntervalType
from sparkish.sql.functions.casts.rules import DATETIME_TYPES, can_store_assign, is_same_type, may_become_null
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.settings import SqlSettings
from sparkish.sql.types import numbers
from sparkish.sql.types.constants import BYTE, DOUBLE, FLOAT, INT, LONG, NULL, SHORT, STRING, TIMESTAMP

# A type; a class of types, such as `NumericType` or `ArrayType`; or alternatives in order of preference.
ExpectedType = DataType | type[DataType] | tuple[DataType | type[DataType], ...]

_NUMERIC_PRECEDENCE: list[DataType] = [BYTE, SHORT, INT, LONG, FLOAT, DOUBLE]

# The type that a null or a string becomes where a class of types is expected.
_DEFAULT_TYPES: dict[type[DataType], DataType] = {
    types.NumericType: DOUBLE,
    types.FractionalType: DOUBLE,
    types.IntegralType: INT,
    types.DecimalType: numbers.DEFAULT_DECIMAL,
    types.AtomicType: STRING,
    types.DatetimeType: TIMESTAMP,
    types.AnsiIntervalType: types.DayTimeIntervalType(),
    types.ArrayType: types.ArrayType(NULL),
    types.MapType: types.MapType(NULL, NULL),
}


def cast_implicitly(operand: Expression, expected: ExpectedType, settings: SqlSettings) -> Expression | None:
    """Return `operand` as a function argument of the type `expected`, or None if Spark rejects it."""
    source = operand.data_type
    alternatives = expected if isinstance(expected, tuple) else (expected,)
    for alternative in alternatives:
        if (
            isinstance(source, alternative)
            if isinstance(alternative, type)
            else is_same_type(source, alternative)
        ):
            return operand
    for alternative in alternatives:
        if (target := _find_implicit_target(source, alternative, settings.is_ansi)) is not None:
            return build_cast(operand, target, settings)
    return None


def format_expected_type(expected: ExpectedType) -> str:
    if isinstance(expected, tuple):
        return " or ".join(map(format_expected_type, expected))
    return (expected.typeName() if isinstance(expected, type) else expected.simpleString()).upper()


def find_common_type(
    data_types: Sequence[DataType], settings: SqlSettings, *, promotes_strings: bool = True
) -> DataType | None:
    """Return the type of a union, `coalesce` or `array` of `data_types`, or None if there is none.

    Unless `promotes_strings`, a string has no common type with another atomic type, as in `greatest`.
    """
    if not settings.is_ansi:
        # The legacy rule is not associative: two types may have a common type only by way of a string.
        data_types = sorted(data_types, key=lambda data_type: not _has_strings(data_type))
    common: DataType | None = NULL
    for data_type in data_types:
        if common is not None:
            common = _find_wider_type(common, data_type, settings, promotes_strings)
    return common


def cast_to_common_type(
    operands: Sequence[Expression], settings: SqlSettings, *, promotes_strings: bool = True
) -> list[Expression] | None:
    """Return `operands` cast to the result of `find_common_type`, or None if there is none."""
    data_types = [operand.data_type for operand in operands]
    common = find_common_type(data_types, settings, promotes_strings=promotes_strings)
    return None if common is None else [build_cast(operand, common, settings) for operand in operands]


def _find_implicit_target(
    source: DataType, expected: DataType | type[DataType], is_ansi: bool
) -> DataType | None:
    if isinstance(expected, type):
        return _find_target_in_class(source, expected, is_ansi)
    if source == NULL:
        return expected
    if is_ansi:
        is_parsed = isinstance(source, types.StringType) and isinstance(expected, types.AtomicType)
        return expected if is_parsed or can_store_assign(source, expected) else None
    match source, expected:
        case types.NumericType() | types.StringType(), types.NumericType():
            return expected
        case (types.DatetimeType() | types.StringType(), types.DatetimeType()) | (
            types.StringType(),
            types.BinaryType(),
        ):
            return expected
        case types.AtomicType(), types.StringType():
            return expected
        case types.ArrayType(), types.ArrayType() if expected.containsNull:
            element = _find_implicit_target(source.elementType, expected.elementType, is_ansi)
            return None if element is None else expected
    return None


def _find_target_in_class(source: DataType, expected: type[DataType], is_ansi: bool) -> DataType | None:
    if expected is types.StructType:
        return None
    default = _DEFAULT_TYPES.get(expected) or expected()
    if source == NULL:
        return default
    if expected is types.DecimalType and isinstance(source, types.NumericType):
        return numbers.get_decimal_type(source)
    if expected in (types.IntegralType, types.AtomicType, types.ArrayType, types.MapType):
        return None
    return (
        _find_implicit_target(source, default, is_ansi)
        if source == STRING or expected not in _DEFAULT_TYPES
        else None
    )


def _has_strings(data_type: DataType) -> bool:
    if isinstance(data_type, types.ArrayType):
        return _has_strings(data_type.elementType)
    return isinstance(data_type, types.StringType)


def _find_wider_type(
    left: DataType, right: DataType, settings: SqlSettings, promotes_strings: bool
) -> DataType | None:
    if left == right or right == NULL:
        return left
    if left == NULL:
        return right
    match left, right:
        case types.NumericType(), types.NumericType():
            return _find_wider_number(left, right, settings.is_ansi)
        case _ if left in DATETIME_TYPES and right in DATETIME_TYPES:
            return max(left, right, key=DATETIME_TYPES.index)
        case _ if isinstance(left, IntervalType) and isinstance(right, type(left)):
            return type(left)(min(left.startField, right.startField), max(left.endField, right.endField))
        case (types.StringType(), other) | (other, types.StringType()):
            return _promote_string(other, settings.is_ansi) if promotes_strings else None
    return _find_wider_nested_type(left, right, settings, promotes_strings)


def _find_wider_number(left: DataType, right: DataType, is_ansi: bool) -> DataType:
    if isinstance(left, types.DecimalType) or isinstance(right, types.DecimalType):
        if numbers.is_floating(left) or numbers.is_floating(right):
            return DOUBLE
        decimals = numbers.get_decimal_type(left), numbers.get_decimal_type(right)
        scale = max(decimal.scale for decimal in decimals)
        return numbers.limit_precision(max(map(numbers.get_integer_digit_count, decimals)) + scale, scale, 0)
    wider = max(left, right, key=_NUMERIC_PRECEDENCE.index)
    return DOUBLE if is_ansi and wider == FLOAT else wider


def _promote_string(other: DataType, is_ansi: bool) -> DataType | None:
    """Return the common type of a string and `other`."""
    if not isinstance(other, types.AtomicType):
        return None
    if not is_ansi:
        return None if isinstance(other, types.BooleanType | types.BinaryType) else STRING
    if isinstance(other, types.NumericType):
        return LONG if isinstance(other, types.IntegralType) else DOUBLE
    return None if isinstance(other, types.AnsiIntervalType) else other


def _find_wider_nested_type(
    left: DataType, right: DataType, settings: SqlSettings, promotes_strings: bool
) -> DataType | None:
    def merge_children(first: DataType, second: DataType) -> tuple[DataType | None, bool]:
        """Return the wider type, and whether a cast to it can give null."""
        wider = _find_wider_type(first, second, settings, promotes_strings)
        return wider, wider is not None and (may_become_null(first, wider) or may_become_null(second, wider))

    match left, right:
        case types.ArrayType(), types.ArrayType():
            element, adds_nulls = merge_children(left.elementType, right.elementType)
            if element is not None:
                return types.ArrayType(element, left.containsNull or right.containsNull or adds_nulls)
        case types.MapType(), types.MapType():
            key, adds_null_keys = merge_children(left.keyType, right.keyType)
            value, adds_nulls = merge_children(left.valueType, right.valueType)
            if key is not None and value is not None and not adds_null_keys:
                return types.MapType(
                    key, value, left.valueContainsNull or right.valueContainsNull or adds_nulls
                )
        case types.StructType(), types.StructType() if len(left) == len(right):
            normalize = str if settings.is_case_sensitive else str.lower
            fields = []
            for first, second in zip(left, right, strict=True):
                wider, adds_nulls = merge_children(first.dataType, second.dataType)
                if wider is None or normalize(first.name) != normalize(second.name):
                    return None
                fields.append(
                    types.StructField(first.name, wider, first.nullable or second.nullable or adds_nulls)
                )
            return types.StructType(fields)
    return None
