"""The constant arguments of the JSON and CSV functions: a schema, a sample record and options."""

import json
from contextlib import suppress

from pyspark.sql.types import DataType, MapType, StructField

from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.records.options import Options
from sparkish.sql.functions.records.settings import RecordSettings
from sparkish.sql.logical.traversal import is_constant
from sparkish.sql.types.constants import NULL, STRING


def get_options(call: CallSite, index: int) -> Options:
    """Return the map at `index`, if it is given. The output column's name shows only the first argument."""
    call.display_name = f"{call.name}({call.argument_names[0]})"
    if index >= len(call.arguments):
        return Options({})
    data_type = call.arguments[index].data_type
    if not isinstance(data_type, MapType) or not is_constant(call.arguments[index]):
        raise AnalysisError(
            "INVALID_OPTIONS.NON_MAP_FUNCTION", f"The options of `{call.name}` must be a constant map."
        )
    if not {data_type.keyType, data_type.valueType} <= {STRING, NULL}:
        raise AnalysisError(
            "INVALID_OPTIONS.NON_STRING_TYPE", f"The options of `{call.name}` must be strings."
        )
    return Options(dict(call.get_constant(index, data_type) or ()))


def get_schema(call: CallSite, index: int) -> DataType:
    """Return the type that the argument at `index` describes, as DDL or as JSON."""
    # Imported here, so that a worker that unpickles a function does not load the SQL parser.
    from sparkish.sql.parser.entry_points import parse_data_type

    argument = call.arguments[index]
    text = (
        call.get_constant(index, STRING) if argument.data_type == STRING and is_constant(argument) else None
    )
    if text is None:
        raise AnalysisError(
            "INVALID_SCHEMA.NON_STRING_LITERAL", f"The schema of `{call.name}` must be a constant string."
        )
    if text.lstrip().startswith("{"):
        with suppress(ValueError, KeyError, TypeError):
            return StructField.fromJson({"name": "", "type": json.loads(text)}).dataType
    return parse_data_type(text)


def get_sample_record(call: CallSite) -> str:
    text: str | None = call.get_constant(0, STRING)
    if text is None:
        call.reject("UNEXPECTED_NULL", "the record must not be null")
    return text


def require_row_per_record(call: CallSite, settings: RecordSettings) -> None:
    if settings.mode == "dropmalformed":
        raise AnalysisError(
            "PARSE_MODE_UNSUPPORTED", f"The mode of `{call.name}` must be PERMISSIVE or FAILFAST."
        )
