"""The schemas of variants, in which the type of conflicting values is `VARIANT`."""

import functools
import json
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from pyspark.sql import types
from pyspark.sql.types import DataType

from sparkish.sql.functions.casts.rules import DATETIME_TYPES
from sparkish.sql.functions.records.schemas import merge_number_types
from sparkish.sql.functions.variants.casts import get_scalar_type
from sparkish.sql.functions.variants.encoding import Variant, decode_variant
from sparkish.sql.functions.variants.json_text import format_decimal
from sparkish.sql.types.constants import DOUBLE, FLOAT, LONG, NULL, VARIANT
from sparkish.sql.types.ddl import format_type


def format_schema(variant: Variant) -> str:
    return _format_type(_infer_type(decode_variant(variant)))


def serialize_schema(variant: Variant) -> str:
    """Return the type of `variant` as the input of `format_merged_schema`."""
    return types.ArrayType(_infer_type(decode_variant(variant))).json()


def format_merged_schema(schemas: tuple[str, ...]) -> str:
    data_types = [types.ArrayType.fromJson(json.loads(schema)).elementType for schema in sorted(schemas)]
    return _format_type(_merge_all_types(data_types))


def _infer_type(value: Any) -> DataType:
    match value:
        case dict():
            return types.StructType(
                [types.StructField(key, _infer_type(item)) for key, item in value.items()]
            )
        case list():
            return types.ArrayType(_merge_all_types(map(_infer_type, value)))
        case Decimal():
            integer, _, fraction = format_decimal(value).lstrip("-0").partition(".")
            return types.DecimalType(max(len(integer + fraction), 1), len(fraction))
    return get_scalar_type(value) or NULL


def _merge_all_types(data_types: Iterable[DataType]) -> DataType:
    return functools.reduce(_merge_types, [NULL, *data_types])


def _merge_types(left: DataType, right: DataType) -> DataType:
    match left, right:
        case _ if left in (right, NULL):
            return right
        case _, types.NullType():
            return left
        case types.ArrayType(), types.ArrayType():
            return types.ArrayType(_merge_types(left.elementType, right.elementType))
        case types.StructType(), types.StructType():
            fields: dict[str, DataType] = {}
            for field in [*left, *right]:
                fields[field.name] = _merge_types(fields.get(field.name, NULL), field.dataType)
            return types.StructType([types.StructField(name, fields[name]) for name in sorted(fields)])
        case _ if left in DATETIME_TYPES and right in DATETIME_TYPES:
            return max(left, right, key=DATETIME_TYPES.index)
        case (types.FloatType(), other) | (other, types.FloatType()):
            return FLOAT if other == LONG else DOUBLE if other == DOUBLE else VARIANT
    return merge_number_types(left, right) or VARIANT


def _format_type(data_type: DataType) -> str:
    if isinstance(data_type, types.ArrayType):
        return f"ARRAY<{_format_type(data_type.elementType)}>"
    if isinstance(data_type, types.StructType):
        fields = (f"{_quote_key(field.name)}: {_format_type(field.dataType)}" for field in data_type)
        return f"OBJECT<{', '.join(fields)}>"
    return format_type(data_type)


def _quote_key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", key) else f"`{key.replace('`', '``')}`"
