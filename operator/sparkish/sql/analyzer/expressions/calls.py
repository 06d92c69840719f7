"""Resolves calls of built-in and Python functions."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NoReturn

from msgspec.structs import replace
from pyspark.sql.types import DataType
from pyspark.util import PythonEvalType

from sparkish.errors import UnsupportedError
from sparkish.sql.analyzer.data_types import require_boolean
from sparkish.sql.analyzer.expressions import grouping_functions, time_windows
from sparkish.sql.analyzer.expressions.named_arguments import order_arguments
from sparkish.sql.analyzer.expressions.resolved import Resolved
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.builtins import load_functions
from sparkish.sql.functions.call_site import CallSite, UnboundLambda
from sparkish.sql.functions.casts.char_padding import pad_arguments
from sparkish.sql.functions.registry import FunctionEntry, FunctionKind
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical.traversal import contains_class
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.types.constants import INT, NULL
from sparkish.sql.udf.calls import build_python_call

if TYPE_CHECKING:
    from sparkish.sql.analyzer.expressions.resolver import ExpressionResolver

# These functions depend on the relation around them, so they are not in the registry.
_RELATIONAL_FUNCTIONS: dict[str, Callable[[sx.FunctionCall, ExpressionResolver], Resolved]] = {
    "grouping": grouping_functions.resolve_grouping,
    "grouping_id": grouping_functions.resolve_grouping_id,
    "window": time_windows.resolve_window,
    "session_window": time_windows.resolve_session_window,
    "window_time": time_windows.resolve_window_time,
}
_NULL_TREATMENT_FUNCTIONS = frozenset(
    {"first", "first_value", "last", "last_value", "any_value", "nth_value", "lag", "lead"}
    | {"collect_list", "array_agg", "collect_set"}
)
_WITHIN_GROUP_FUNCTIONS = frozenset({"listagg", "string_agg", "percentile_cont", "percentile_disc", "mode"})
_AGGREGATE_EVALUATION_TYPES = {value for name, value in vars(PythonEvalType).items() if "_AGG_" in name}
_UNBOUND_LAMBDA_TEXT = "lambdafunction()"
_COMMUTATIVE_OPERATORS = frozenset({"+", "*", "&", "|", "^", "==", "<=>", "and", "or"})
_BUILT_IN_PREFIX = r"^(system\.)?builtin\."
_SESSION_PREFIX = r"^(system\.)?session\."


def resolve_function_call(node: sx.FunctionCall, resolver: ExpressionResolver) -> Resolved:
    result, arguments = resolve_call(node, resolver, is_windowed=False)
    if resolver.grouping and node.name in _COMMUTATIVE_OPERATORS and len(arguments) == 2:
        # `b + a` is the grouping key `a + b`.
        swapped = resolver.context.invoke(node.name, *reversed(arguments))
        if swapped in resolver.grouping.key_attributes:
            return replace(result, expression=swapped)
    return result


def resolve_python_call(node: sx.PythonCall, resolver: ExpressionResolver) -> Resolved:
    return resolve_call(node, resolver, is_windowed=False)[0]


def resolve_call(
    node: sx.FunctionCall | sx.PythonCall, resolver: ExpressionResolver, is_windowed: bool
) -> tuple[Resolved, Sequence[ex.Expression]]:
    """Return the call's result and its arguments. If `is_windowed`, the call is followed by `OVER`."""
    if isinstance(node, sx.PythonCall):
        return _resolve_python_function(node.function, node.arguments, resolver, is_windowed)
    name = re.sub(_BUILT_IN_PREFIX, "", node.name.lower())
    # As in Spark, a registered function does not hide a built-in one.
    if name not in load_functions() and (
        function := resolver.context.catalog.find_function(re.sub(_SESSION_PREFIX, "", name))
    ):
        _check_modifiers(node, "scalar", is_windowed=False)
        return _resolve_python_function(function, node.arguments, resolver, is_windowed)
    if name in _RELATIONAL_FUNCTIONS:
        _check_modifiers(node, "scalar", is_windowed)
        return _RELATIONAL_FUNCTIONS[name](node, resolver), ()
    entry = load_functions().get(name) or reject_unknown_function(node.name)
    _check_modifiers(node, entry.kind, is_windowed)
    if entry.kind == "aggregate" and not is_windowed:
        with resolver.override(is_in_aggregate=True):
            call, suffix = _build_call_site(name, node, entry, resolver, is_windowed)
        _record_aggregate(name, call.arguments, resolver)
    else:
        call, suffix = _build_call_site(name, node, entry, resolver, is_windowed)
    result = call.resolve(entry)
    if _UNBOUND_LAMBDA_TEXT in call.argument_names:
        raise AnalysisError(
            "INVALID_LAMBDA_FUNCTION_CALL.NON_HIGHER_ORDER_FUNCTION",
            f"`{name}` does not take a lambda function.",
        )
    return Resolved(result, call.format_name() + suffix), call.arguments


def reject_unknown_function(name: str) -> NoReturn:
    if callable(getattr(importlib.import_module("pyspark.sql.connect.functions"), name.lower(), None)):
        raise UnsupportedError(f"The function `{name}` is not supported.")
    raise AnalysisError("UNRESOLVED_ROUTINE", f"No built-in or registered function is named `{name}`.")


def _check_modifiers(node: sx.FunctionCall, kind: FunctionKind, is_windowed: bool) -> None:
    name = node.name.lower()
    if kind == "window" and not is_windowed:
        raise AnalysisError("WINDOW_FUNCTION_WITHOUT_OVER_CLAUSE", f"`{name}` requires an OVER clause.")
    if is_windowed and kind not in ("aggregate", "window"):
        raise AnalysisError(
            "UNSUPPORTED_EXPR_FOR_WINDOW", f"`{name}` is not an aggregate or window function."
        )
    invalid_modifiers = {
        "DISTINCT": node.is_distinct and kind != "aggregate",
        "FILTER": node.filter is not None and kind != "aggregate",
        "IGNORE NULLS": node.ignores_nulls and name not in _NULL_TREATMENT_FUNCTIONS,
        "WITHIN GROUP": node.order and name not in _WITHIN_GROUP_FUNCTIONS,
    }
    for modifier, is_invalid in invalid_modifiers.items():
        if is_invalid:
            raise AnalysisError(
                "INVALID_SQL_SYNTAX.FUNCTION_WITH_UNSUPPORTED_SYNTAX", f"`{name}` does not accept {modifier}."
            )


def _build_call_site(
    name: str, node: sx.FunctionCall, entry: FunctionEntry, resolver: ExpressionResolver, is_windowed: bool
) -> tuple[CallSite, str]:
    """Return the call, and the text that follows it in the name of its output column."""
    arguments: list[Resolved] = []
    for argument in order_arguments(name, _replace_count_star(name, node), entry):
        if isinstance(argument, sx.Lambda):
            arguments.append(Resolved(_defer_lambda(argument, resolver), _UNBOUND_LAMBDA_TEXT))
        else:
            arguments += resolver.resolve_all([argument])
    condition, suffix = None, ""
    if node.filter is not None:
        resolved = resolver.resolve(node.filter)
        condition = require_boolean(
            resolved.expression, resolved.text, "INVALID_AGGREGATE_FILTER.NOT_BOOLEAN"
        )
        suffix = f" FILTER (WHERE {resolved.text})"
    operands = pad_arguments(name, [a.expression for a in arguments], [a.metadata for a in arguments])
    call = CallSite(
        name,
        operands,
        [argument.text for argument in arguments],
        resolver.context.settings,
        is_distinct=node.is_distinct,
        filter=condition,
        ignores_nulls=node.ignores_nulls,
        order=[resolver.resolve_sort_order(order)[0] for order in node.order],
        field_names=[argument.field_name for argument in arguments],
        is_windowed=is_windowed,
        order_names=[resolver.resolve(order.operand).text for order in node.order],
    )
    return call, suffix


def _replace_count_star(name: str, node: sx.FunctionCall) -> tuple[sx.Expression, ...]:
    match name, node.arguments:
        case "count", (sx.Star(qualifier=(), excluded=()),) if not node.is_distinct:
            return (sx.Literal(1, INT),)
    return node.arguments


def _defer_lambda(node: sx.Lambda, resolver: ExpressionResolver) -> UnboundLambda:
    names = [resolver.context.normalize_name(name) for name in node.parameters]
    if len(set(names)) < len(names):
        raise AnalysisError(
            "INVALID_LAMBDA_FUNCTION_CALL.DUPLICATE_ARG_NAMES", f"A lambda has the parameters {names}."
        )

    def bind(parameters: Sequence[tuple[DataType, bool]]) -> tuple[ex.Lambda, str]:
        depth = len(resolver.lambda_scopes)
        variables = tuple(
            ex.LambdaVariable(*parameter, depth, index) for index, parameter in enumerate(parameters)
        )
        with resolver.override(
            lambda_scopes=[*resolver.lambda_scopes, dict(zip(names, variables, strict=True))]
        ):
            body = resolver.resolve(node.body)
        function = ex.Lambda(
            body.expression.data_type, body.expression.is_nullable, variables, body.expression
        )
        return function, f"lambdafunction({body.text}{', namedlambdavariable()' * len(variables)})"

    return UnboundLambda(NULL, True, len(names), bind)


def _record_aggregate(name: str, arguments: Sequence[ex.Expression], resolver: ExpressionResolver) -> None:
    """Note that the expression has an aggregate, after checking its `arguments`."""
    if resolver.is_in_aggregate:
        raise AnalysisError("NESTED_AGGREGATE_FUNCTION", f"`{name}` is inside another aggregate function.")
    for argument in arguments:
        if resolver.context.outer and contains_class(argument, ex.OuterReference):
            raise UnsupportedError(f"`{name}` of a column of the enclosing query is not supported.")
        if contains_class(argument, ex.RowIndex):
            raise AnalysisError(
                "AGGREGATE_FUNCTION_WITH_NONDETERMINISTIC_EXPRESSION",
                f"An argument of `{name}` is nondeterministic. Compute it in a column first.",
            )
    resolver.has_aggregate = True


def _resolve_python_function(
    function: ex.PythonFunction,
    nodes: Sequence[sx.Expression],
    resolver: ExpressionResolver,
    is_windowed: bool,
) -> tuple[Resolved, Sequence[ex.Expression]]:
    is_aggregate = function.evaluation_type in _AGGREGATE_EVALUATION_TYPES
    if is_windowed and not is_aggregate:
        raise AnalysisError("UNSUPPORTED_EXPR_FOR_WINDOW", f"`{function.name}` is not an aggregate function.")
    is_grouped = is_aggregate and not is_windowed
    keywords: list[str] = []
    arguments: list[Resolved] = []
    with resolver.override(is_in_aggregate=resolver.is_in_aggregate or is_grouped):
        for node in nodes:
            if isinstance(node, sx.NamedArgument):
                _check_keyword(function, node.name, keywords)
                keywords.append(node.name)
                value = resolver.resolve(node.value)
                arguments.append(replace(value, text=f"{node.name} => {value.text}"))
            elif keywords:
                raise AnalysisError(
                    "UNEXPECTED_POSITIONAL_ARGUMENT",
                    f"`{function.name}` has a positional argument after a named one.",
                )
            else:
                arguments += resolver.resolve_all([node])
    values = [argument.expression for argument in arguments]
    if is_grouped:
        _record_aggregate(function.name, values, resolver)
    result = build_python_call(function, values, keywords, resolver.context.settings)
    return Resolved(result, f"{function.name}({', '.join(argument.text for argument in arguments)})"), values


def _check_keyword(function: ex.PythonFunction, keyword: str, earlier_keywords: Sequence[str]) -> None:
    if keyword in earlier_keywords:
        raise AnalysisError(
            "DUPLICATE_ROUTINE_PARAMETER_ASSIGNMENT.DOUBLE_NAMED_ARGUMENT_REFERENCE",
            f"`{function.name}` has two values for `{keyword}`.",
        )
