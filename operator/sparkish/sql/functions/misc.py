"""Functions that describe the session, the task or a type, that raise errors, or that abbreviate casts."""

import getpass
import os

import pyspark
from pyspark.sql import types

from sparkish.errors import UnsupportedError
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.expressions import Expression, InputFileName, PartitionId, RowIndex
from sparkish.sql.types import constants
from sparkish.sql.types.constants import BOOLEAN, INT, LONG, NULL, STRING

_CAST_TARGETS = {
    "bigint": LONG,
    "binary": constants.BINARY,
    "boolean": BOOLEAN,
    "date": constants.DATE,
    "decimal": types.DecimalType(10, 0),
    "double": constants.DOUBLE,
    "float": constants.FLOAT,
    "int": INT,
    "smallint": constants.SHORT,
    "string": STRING,
    "timestamp": constants.TIMESTAMP,
    "tinyint": constants.BYTE,
}
_RAISE_TEMPLATE = "error(concat('[USER_RAISED_EXCEPTION] ', COALESCE({0}, 'null')))"
# The low bits of `monotonically_increasing_id` count the rows of a partition.
_ROW_INDEX_BIT_COUNT = 33


@register(*_CAST_TARGETS, arity=1)
def resolve_cast_alias(call: CallSite) -> Expression:
    call.display_name = call.argument_names[0]
    return build_cast(call.arguments[0], _CAST_TARGETS[call.name], call.settings)


@register("typeof", arity=1)
def resolve_typeof(call: CallSite) -> Expression:
    return build_literal(call.arguments[0].data_type.simpleString(), STRING)


@register("raise_error", arity=(1, 2))
def resolve_raise_error(call: CallSite) -> Expression:
    if len(call.arguments) == 2:
        raise UnsupportedError("`raise_error` with an error condition and its parameters is not supported.")
    call.display_name = f"raise_error(USER_RAISED_EXCEPTION, map(errorMessage, {call.argument_names[0]}))"
    return call.build(_RAISE_TEMPLATE, [build_cast(call.arguments[0], STRING, call.settings)], NULL, True)


@register("assert_true", arity=(1, 2))
def resolve_assert_true(call: CallSite) -> Expression:
    if len(call.arguments) == 1:
        message = f"'{call.argument_names[0]}' is not true!"
        call.add_default(build_literal(message, STRING), message)
    operands = [call.coerce_argument(0, BOOLEAN), call.invoke("raise_error", call.arguments[1])]
    return call.build("CASE WHEN {0} THEN NULL ELSE {1} END", operands, NULL, True)


@register("spark_partition_id", arity=0)
def resolve_spark_partition_id(call: CallSite) -> Expression:
    call.display_name = "SPARK_PARTITION_ID()"
    return PartitionId(INT, False)


@register("monotonically_increasing_id", arity=0)
def resolve_monotonically_increasing_id(call: CallSite) -> Expression:
    template = f"(CAST({{0}} AS BIGINT) << {_ROW_INDEX_BIT_COUNT}) + {{1}}"
    return call.build(template, [PartitionId(INT, False), RowIndex(LONG, False)], LONG)


@register("input_file_name", arity=0)
def resolve_input_file_name(call: CallSite) -> Expression:
    return InputFileName(STRING, False)


@register("version", arity=0)
def resolve_version(call: CallSite) -> Expression:
    return build_literal(f"{pyspark.__version__} sparkish", STRING)


@register("current_user", "session_user", "user", arity=0)
def resolve_current_user(call: CallSite) -> Expression:
    return build_literal(get_user_name(), STRING)


def get_user_name() -> str:
    try:
        return os.environ.get("SPARK_USER") or getpass.getuser()
    except (KeyError, OSError):
        # A container's user may have no entry in the password database.
        return str(os.getuid())


@register("current_catalog", arity=0)
def resolve_current_catalog(call: CallSite) -> Expression:
    return build_literal(call.settings.current_catalog, STRING)


@register("current_database", "current_schema", arity=0)
def resolve_current_schema(call: CallSite) -> Expression:
    call.display_name = "current_schema()"
    return build_literal(call.settings.current_database, STRING)


@register("current_path", arity=0)
def resolve_current_path(call: CallSite) -> Expression:
    schema = f"{call.settings.current_catalog}.{call.settings.current_database}"
    return build_literal(f"system.builtin,system.session,{schema}", STRING)
