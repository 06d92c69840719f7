"""Selects the few rows that decide what PySpark's verifier and schema inference, which are slow, conclude."""

import datetime
from collections.abc import Callable, Hashable, Sequence
from decimal import Decimal
from types import NoneType
from typing import Any

from pyspark.sql import types

from sparkish.api.row import Row
from sparkish.sql.udf.coercion import split_fields

# The class of such a value determines its inferred type. That of a `datetime` also depends on its zone.
_ATOMIC_CLASSES = frozenset([NoneType, bool, int, float, str, bytes, bytearray, Decimal, datetime.date])
# Whether such a value is valid for a type depends only on its class, and on the range of an integer.
_VERIFIED_BY_CLASS = _ATOMIC_CLASSES - {Decimal} | {datetime.datetime, datetime.timedelta}


def verify_rows(rows: Sequence[Any], data_type: types.DataType, name: str | None = None) -> None:
    """Raise PySpark's error for the first of `rows` that is not a value of `data_type`."""
    verify: Callable[[Any], None] = types._make_type_verifier(data_type, name=name)
    if not _are_columns_valid(rows, data_type):
        for row in rows:
            verify(row)


def drop_repeated_row_types(rows: Sequence[Any]) -> list[Any]:
    """Return `rows` without those that certainly have the same inferred type as an earlier one."""
    first_rows: dict[Hashable, Any] = {}
    for index, row in enumerate(rows):
        first_rows.setdefault(_describe_row_type(row) or index, row)
    return list(first_rows.values())


def _are_columns_valid(rows: Sequence[Any], schema: types.DataType) -> bool:
    """Return whether `rows` are certainly valid."""
    if not isinstance(schema, types.StructType) or not all(
        row_class is dict or issubclass(row_class, tuple | list) for row_class in set(map(type, rows))
    ):
        return False
    try:
        for field, values in zip(schema, split_fields(rows, schema), strict=True):
            verify = types._make_type_verifier(field.dataType, field.nullable)
            for value in _select_deciding_values(values, field.dataType):
                verify(value)
    except Exception:
        # The verifier of whole rows raises the error of the first row, with the field's name.
        return False
    return True


def _select_deciding_values(values: Sequence[Any], data_type: types.DataType) -> Sequence[Any]:
    by_class = dict(zip(map(type, values), values, strict=True))
    if not isinstance(data_type, types.AtomicType) or not by_class.keys() <= _VERIFIED_BY_CLASS:
        return values
    # Zero is in every range.
    numbers = list(filter(None, values)) if isinstance(data_type, types.IntegralType) else None
    return [*by_class.values(), *((min(numbers), max(numbers)) if numbers else ())]


def _describe_row_type(row: Any) -> tuple[Any, ...] | None:
    """Return a tuple that is equal only for rows with the same inferred type, or None for a nested row."""
    row_class, values = type(row), row
    if row_class is dict:
        names, values = tuple(row), row.values()
    elif row_class is Row or (isinstance(row, tuple | list) and not hasattr(row, "__dict__")):
        names = tuple(getattr(row, "__fields__", ()))
    else:
        return None
    classes = tuple(map(type, values))
    if _ATOMIC_CLASSES.issuperset(classes):
        return row_class, names, classes
    if set(classes) - _ATOMIC_CLASSES != {datetime.datetime}:
        return None
    return row_class, names, classes, *(value.tzinfo is None for value in values if hasattr(value, "tzinfo"))
