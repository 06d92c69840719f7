"""Converts Spark Connect's expression messages to unresolved expressions."""

import json
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from pyspark.sql.connect import proto

from sparkish.api.broadcast import find_broadcasts
from sparkish.errors import UnsupportedError
from sparkish.sql.connect.values import convert_data_type, convert_literal
from sparkish.sql.errors import PythonError
from sparkish.sql.logical.expressions import PythonFunction
from sparkish.sql.parser.entry_points import parse_data_type, parse_expression, parse_multipart_name
from sparkish.sql.syntax import expressions as ex
from sparkish.sql.syntax.column_names import split_column_name
from sparkish.sql.syntax.relations import Relation
from sparkish.sql.types.constants import NULL

# The origin of a column that `Column.outer` returned. The protocol has no field for that.
OUTER_REFERENCE_ORIGIN = "outer"

_PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"

_Cast, _SortOrder = proto.Expression.Cast, proto.Expression.SortOrder
_WindowFrame = proto.Expression.Window.WindowFrame

_CAST_MODES: dict[int, Literal["ansi", "legacy", "try"]] = {
    _Cast.EVAL_MODE_ANSI: "ansi",
    _Cast.EVAL_MODE_LEGACY: "legacy",
    _Cast.EVAL_MODE_TRY: "try",
}
_SUBQUERY_KINDS: dict[int, Literal["scalar", "exists", "in"]] = {
    proto.SubqueryExpression.SUBQUERY_TYPE_SCALAR: "scalar",
    proto.SubqueryExpression.SUBQUERY_TYPE_EXISTS: "exists",
    proto.SubqueryExpression.SUBQUERY_TYPE_IN: "in",
}


class ExpressionConverter:
    """Converts the expressions of one request. It has one method `_convert_FIELD` per kind of message."""

    def __init__(self, subqueries: Mapping[int, Relation]) -> None:
        """`subqueries` has the relations that subquery expressions refer to, by plan id."""
        self._subqueries = subqueries
        self.has_outer_reference = False

    def convert(self, message: proto.Expression) -> ex.Expression:
        field = message.WhichOneof("expr_type") or "empty"
        convert: Callable[[Any], ex.Expression] | None = getattr(self, f"_convert_{field}", None)
        if convert is None:
            raise UnsupportedError(f"The expression {field} is not supported.")
        if message.common.origin.python_origin.fragment == OUTER_REFERENCE_ORIGIN:
            self.has_outer_reference = True
        return convert(getattr(message, field))

    def convert_all(self, messages: Iterable[proto.Expression]) -> tuple[ex.Expression, ...]:
        return tuple([self.convert(message) for message in messages])

    def convert_aliases(self, messages: Iterable[proto.Expression.Alias]) -> tuple[ex.Alias, ...]:
        return tuple([self._convert_alias(message) for message in messages])

    def convert_order(self, messages: Iterable[proto.Expression.SortOrder]) -> tuple[ex.SortOrder, ...]:
        return tuple([self._convert_sort_order(message) for message in messages])

    def _convert_literal(self, message: proto.Expression.Literal) -> ex.Expression:
        return convert_literal(message)

    def _convert_unresolved_attribute(self, message: proto.Expression.UnresolvedAttribute) -> ex.Expression:
        if message.is_metadata_column:
            raise UnsupportedError("DataFrame.metadataColumn is not supported. Use input_file_name().")
        return ex.ColumnReference(split_column_name(message.unparsed_identifier), _get_plan_id(message))

    def _convert_unresolved_star(self, message: proto.Expression.UnresolvedStar) -> ex.Expression:
        target = message.unparsed_target.removesuffix(".*")
        return ex.Star(split_column_name(target) if target else (), _get_plan_id(message))

    def _convert_unresolved_regex(self, message: proto.Expression.UnresolvedRegex) -> ex.Expression:
        return ex.ColumnRegex(message.col_name, _get_plan_id(message))

    def _convert_expression_string(self, message: proto.Expression.ExpressionString) -> ex.Expression:
        return parse_expression(message.expression)

    def _convert_unresolved_function(self, message: proto.Expression.UnresolvedFunction) -> ex.Expression:
        arguments = self.convert_all(message.arguments)
        return ex.FunctionCall(message.function_name, arguments, message.is_distinct)

    def _convert_call_function(self, message: proto.CallFunction) -> ex.Expression:
        name = ".".join(parse_multipart_name(message.function_name))
        return ex.FunctionCall(name, self.convert_all(message.arguments))

    def _convert_common_inline_user_defined_function(
        self, message: proto.CommonInlineUserDefinedFunction
    ) -> ex.Expression:
        return ex.PythonCall(convert_python_function(message), self.convert_all(message.arguments))

    def _convert_named_argument_expression(self, message: proto.NamedArgumentExpression) -> ex.Expression:
        return ex.NamedArgument(message.key, self.convert(message.value))

    def _convert_alias(self, message: proto.Expression.Alias) -> ex.Alias:
        metadata = json.loads(message.metadata) if message.metadata else None
        return ex.Alias(self.convert(message.expr), tuple(message.name), metadata)

    def _convert_cast(self, message: proto.Expression.Cast) -> ex.Expression:
        is_text = message.HasField("type_str")
        data_type = parse_data_type(message.type_str) if is_text else convert_data_type(message.type)
        return ex.Cast(self.convert(message.expr), data_type, _CAST_MODES.get(message.eval_mode))

    def _convert_sort_order(self, message: proto.Expression.SortOrder) -> ex.SortOrder:
        return ex.SortOrder(
            self.convert(message.child),
            message.direction == _SortOrder.SORT_DIRECTION_ASCENDING,
            message.null_ordering == _SortOrder.SORT_NULLS_FIRST,
        )

    def _convert_unresolved_extract_value(
        self, message: proto.Expression.UnresolvedExtractValue
    ) -> ex.Expression:
        return ex.ExtractValue(self.convert(message.child), self.convert(message.extraction))

    def _convert_update_fields(self, message: proto.Expression.UpdateFields) -> ex.Expression:
        value = self.convert(message.value_expression) if message.HasField("value_expression") else None
        path = split_column_name(message.field_name) if message.field_name else ("",)
        return ex.UpdateField(self.convert(message.struct_expression), path, value)

    def _convert_lambda_function(self, message: proto.Expression.LambdaFunction) -> ex.Expression:
        parameters = tuple(argument.name_parts[0] for argument in message.arguments)
        return ex.Lambda(parameters, self.convert(message.function))

    def _convert_unresolved_named_lambda_variable(
        self, message: proto.Expression.UnresolvedNamedLambdaVariable
    ) -> ex.Expression:
        return ex.ColumnReference(tuple(message.name_parts))

    def _convert_window(self, message: proto.Expression.Window) -> ex.Expression:
        frame = None
        if message.HasField("frame_spec"):
            spec = message.frame_spec
            frame = ex.WindowFrame(
                "rows" if spec.frame_type == _WindowFrame.FRAME_TYPE_ROW else "range",
                self._read_frame_bound(spec.lower),
                self._read_frame_bound(spec.upper),
            )
        return ex.WindowCall(
            self.convert(message.window_function),
            self.convert_all(message.partition_spec),
            self.convert_order(message.order_spec),
            frame,
        )

    def _convert_subquery_expression(self, message: proto.SubqueryExpression) -> ex.Expression:
        if message.subquery_type not in _SUBQUERY_KINDS:
            raise UnsupportedError("DataFrame.asTable is not supported.")
        return ex.Subquery(
            _SUBQUERY_KINDS[message.subquery_type],
            self._subqueries[message.plan_id],
            self.convert_all(message.in_subquery_values),
        )

    def _read_frame_bound(
        self, message: proto.Expression.Window.WindowFrame.FrameBoundary
    ) -> ex.Expression | Literal["unbounded", "current"]:
        if message.HasField("value"):
            return self.convert(message.value)
        return "unbounded" if message.unbounded else "current"


def convert_table_function(message: proto.CommonInlineUserDefinedTableFunction) -> PythonFunction:
    name, udtf = message.function_name, message.python_udtf
    _check_python_version(name, udtf.python_ver)
    # Without a return type, the class's method `analyze` gives one for each call.
    schema = convert_data_type(udtf.return_type) if udtf.HasField("return_type") else NULL
    return PythonFunction(
        name, udtf.eval_type, udtf.command, schema, message.deterministic, find_broadcasts(udtf.command)
    )


def convert_python_function(message: proto.CommonInlineUserDefinedFunction) -> PythonFunction:
    if not message.HasField("python_udf"):
        raise UnsupportedError(f"The Java or Scala function {message.function_name} needs a JVM. Use udf.")
    udf = message.python_udf
    _check_python_version(message.function_name, udf.python_ver)
    return_type = convert_data_type(udf.output_type)
    return PythonFunction(
        message.function_name,
        udf.eval_type,
        udf.command,
        return_type,
        message.deterministic,
        find_broadcasts(udf.command),
    )


def _check_python_version(function_name: str, client_version: str) -> None:
    """A pickled function is bytecode, which can crash an interpreter of another minor version."""
    if client_version != _PYTHON_VERSION:
        raise PythonError(
            "PYTHON_VERSION_MISMATCH",
            f"The function {function_name} comes from Python {client_version}, but the server runs Python "
            f"{_PYTHON_VERSION}. Run the client on Python {_PYTHON_VERSION}, or start the server from an "
            f"image with Python {client_version}.",
        )


def _get_plan_id(message: Any) -> int | None:
    return message.plan_id if message.HasField("plan_id") else None
