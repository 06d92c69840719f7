"""Converts data types, literals and Arrow streams between Spark Connect's messages and Sparkish."""

import json
from decimal import Decimal
from typing import Any

import pyarrow as pa
from pyspark.sql import types
from pyspark.sql.connect import proto
from pyspark.sql.connect.types import proto_schema_to_pyspark_data_type, pyspark_types_to_proto_types

from sparkish.errors import UnsupportedError
from sparkish.sql.errors import EvaluationError
from sparkish.sql.execution.chunks import encode_stream
from sparkish.sql.parser.entry_points import parse_data_type
from sparkish.sql.syntax.expressions import Literal
from sparkish.sql.types import constants

_MAX_DECIMAL_PRECISION = 38

# The fields of a literal message whose value is already in the engine representation.
_TYPES_BY_FIELD: dict[str, types.DataType] = {
    "binary": constants.BINARY,
    "boolean": constants.BOOLEAN,
    "byte": constants.BYTE,
    "short": constants.SHORT,
    "integer": constants.INT,
    "long": constants.LONG,
    "float": constants.FLOAT,
    "double": constants.DOUBLE,
    "string": constants.STRING,
    "date": constants.DATE,
    "timestamp": constants.TIMESTAMP,
    "timestamp_ntz": constants.TIMESTAMP_NTZ,
    "day_time_interval": types.DayTimeIntervalType(),
    "year_month_interval": types.YearMonthIntervalType(),
}
_FIELDS_BY_TYPE = {type(data_type): field for field, data_type in _TYPES_BY_FIELD.items()}


def convert_data_type(message: proto.DataType) -> types.DataType:
    if message.HasField("unparsed"):
        return parse_type_or_schema(message.unparsed.data_type_string)
    return proto_schema_to_pyspark_data_type(message)


def parse_type_or_schema(text: str) -> types.DataType:
    """Parse a data type such as `array<int>`, a column list such as `a int, b int`, or the JSON of either."""
    if text.startswith(("{", '"')):
        return types._parse_datatype_json_value(json.loads(text))
    return parse_data_type(text)


def convert_literal(message: proto.Expression.Literal) -> Literal:
    field = message.WhichOneof("literal_type") or "null"
    if field in _TYPES_BY_FIELD:
        return Literal(getattr(message, field), _TYPES_BY_FIELD[field])
    if field == "null":
        return Literal(None, convert_data_type(message.null))
    if field == "decimal":
        return _convert_decimal(Decimal(message.decimal.value))
    if field == "array":
        values = tuple(convert_literal(element).value for element in message.array.elements)
        return Literal(values, types.ArrayType(convert_data_type(message.array.element_type)))
    raise UnsupportedError(f"A literal of the type {field} is not supported.")


def encode_literal(scalar: pa.Scalar, data_type: types.DataType) -> proto.Expression.Literal:
    """Return the message for `scalar`, which has the engine representation of `data_type`."""
    message = proto.Expression.Literal()
    if not scalar.is_valid:
        message.null.CopyFrom(pyspark_types_to_proto_types(data_type))
        return message
    match data_type:
        case types.DecimalType():
            message.decimal.value = str(scalar.as_py())
        case types.ArrayType():
            message.array.element_type.CopyFrom(pyspark_types_to_proto_types(data_type.elementType))
            message.array.elements.extend(encode_literal(value, data_type.elementType) for value in scalar)
        case types.MapType():
            keys, values = scalar.values.flatten()
            message.map.key_type.CopyFrom(pyspark_types_to_proto_types(data_type.keyType))
            message.map.value_type.CopyFrom(pyspark_types_to_proto_types(data_type.valueType))
            message.map.keys.extend(encode_literal(key, data_type.keyType) for key in keys)
            message.map.values.extend(encode_literal(value, data_type.valueType) for value in values)
        case types.StructType():
            message.struct.struct_type.CopyFrom(pyspark_types_to_proto_types(data_type))
            for index, field in enumerate(data_type):
                message.struct.elements.append(encode_literal(scalar[index], field.dataType))
        case _:
            value = scalar.value if pa.types.is_temporal(scalar.type) else scalar.as_py()
            setattr(message, _FIELDS_BY_TYPE[type(data_type)], value)
    return message


def encode_batch(batch: pa.RecordBatch) -> Any:
    """Return the `ArrowBatch` message of `batch`."""
    return proto.ExecutePlanResponse.ArrowBatch(
        row_count=batch.num_rows, data=encode_stream(batch).to_pybytes()
    )


def _convert_decimal(value: Decimal) -> Literal:
    """Return `value` with the narrowest decimal type. The client sends `decimal(10, 0)` for every value."""
    _, digits, exponent = value.as_tuple()
    if isinstance(exponent, int):
        scale = max(0, -exponent)
        precision = max(len(digits) + max(0, exponent), scale)
        if precision <= _MAX_DECIMAL_PRECISION:
            return Literal(Decimal(f"{value:f}"), types.DecimalType(precision, scale))
    raise EvaluationError(
        "DECIMAL_PRECISION_EXCEEDS_MAX_PRECISION",
        f"The literal {value} is not a decimal of at most {_MAX_DECIMAL_PRECISION} digits.",
    )
