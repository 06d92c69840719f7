"""One call of a function, as its resolver sees it.

A resolver checks and casts the arguments, and returns the expression that computes the result:

    @register("repeat", arity=2)
    def resolve_repeat(call: CallSite) -> Expression:
        return call.build("repeat({0}, {1})", call.coerce(STRING, INT), STRING)
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NoReturn

from msgspec.structs import replace
from pyspark.sql.types import DataType

from sparkish.errors import UnsupportedError
from sparkish.sql.codegen.evaluation import evaluate_constant
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.builtins import load_functions
from sparkish.sql.functions.casts.coercion import ExpectedType, cast_implicitly, format_expected_type
from sparkish.sql.functions.registry import FunctionEntry
from sparkish.sql.logical.builders import build_call
from sparkish.sql.logical.expressions import (
    AggregateCall,
    Call,
    Expression,
    FallbackCall,
    Lambda,
    RowIndex,
    SortOrder,
)
from sparkish.sql.logical.traversal import contains_class, is_constant
from sparkish.sql.settings import SqlSettings
from sparkish.sql.types.constants import INT
from sparkish.sql.types.ddl import format_type
from sparkish.sql.types.numbers import MAX_INT


class UnboundLambda(Expression, frozen=True):
    """A lambda argument whose parameter types are not yet known. See `CallSite.bind_lambda`."""

    parameter_count: int
    # Takes each parameter's type and nullability, and returns the lambda and its display name.
    bind: Callable[[Sequence[tuple[DataType, bool]]], tuple[Lambda, str]]


class CallSite:
    """The arguments and modifiers of a call. The resolver may set `display_name` and `argument_names`."""

    def __init__(
        self,
        name: str,
        arguments: Sequence[Expression],
        argument_names: Sequence[str],
        settings: SqlSettings,
        *,
        is_distinct: bool = False,
        filter: Expression | None = None,
        ignores_nulls: bool | None = None,
        order: Sequence[SortOrder] = (),
        field_names: Sequence[str | None] | None = None,
        is_windowed: bool = False,
        order_names: Sequence[str] = (),
    ) -> None:
        """`name` is lowercase. `argument_names` are the arguments as output column names show them."""
        self.name = name
        self.arguments = list(arguments)
        self.argument_names = list(argument_names)
        self.settings = settings
        self.is_distinct = is_distinct
        self.filter = filter
        self.ignores_nulls = ignores_nulls
        self.order = tuple(order)
        # The expressions of `order`, without their directions, as output column names show them.
        self.order_names = tuple(order_names)
        # Whether the call has `OVER`.
        self.is_windowed = is_windowed
        # The name of each argument that is a column, a field or an alias, as `struct` uses it.
        self.field_names = field_names or [None] * len(arguments)
        # The output column's name, if it is not `name(argument_names)`.
        self.display_name: str | None = None

    @property
    def is_try(self) -> bool:
        return self.name.startswith("try_")

    @property
    def fails_on_error(self) -> bool:
        """Whether an invalid value raises an error: in ANSI mode, unless the function is a `try_` variant."""
        return self.settings.is_ansi and not self.is_try

    def format_name(self) -> str:
        """Return the output column's name."""
        if self.display_name is not None:
            return self.display_name
        return f"{self.name}({'DISTINCT ' * self.is_distinct}{', '.join(self.argument_names)})"

    def resolve(self, entry: FunctionEntry) -> Expression:
        """Check the number of arguments, and return the result of the resolver of `entry`."""
        check_argument_count(
            self.name, len(self.arguments), entry.min_argument_count, entry.max_argument_count
        )
        if self.filter is not None:
            self.arguments = [_skip_filtered_rows(argument, self.filter) for argument in self.arguments]
        return entry.resolve(self)

    def add_default(self, argument: Expression, argument_name: str) -> None:
        """Append an omitted argument, which Spark shows in the output column's name."""
        self.arguments.append(argument)
        self.argument_names.append(argument_name)

    def coerce(self, *expected_types: ExpectedType) -> list[Expression]:
        """Return all arguments, each cast implicitly to the type at its index. The last type repeats."""
        return [
            self.coerce_argument(index, expected_types[min(index, len(expected_types) - 1)])
            for index in range(len(self.arguments))
        ]

    def coerce_argument(self, index: int, expected_type: ExpectedType) -> Expression:
        argument = cast_implicitly(self.arguments[index], expected_type, self.settings)
        if argument is None:
            self.reject_argument(index, format_expected_type(expected_type))
        return argument

    def get_constant(self, index: int, expected_type: ExpectedType) -> Any:
        """Return the value of an argument that must be constant, as in `Literal`."""
        argument = self.coerce_argument(index, expected_type)
        if not is_constant(argument):
            self.reject("NON_FOLDABLE_INPUT", f"argument {index + 1} must be a constant")
        return evaluate_constant(argument)

    def get_bounded_constant(self, index: int, minimum: int, maximum: int = MAX_INT) -> int:
        """Return the value of an argument that must be a constant int in the inclusive range."""
        value: int | None = self.get_constant(index, INT)
        if value is None or not minimum <= value <= maximum:
            reason = f"argument {index + 1} must be from {minimum} to {maximum}, but is {value}"
            self.reject("VALUE_OUT_OF_RANGE", reason)
        return value

    def bind_lambda(self, index: int, *parameters: tuple[DataType, bool]) -> Lambda:
        """Resolve the lambda at `index`, given the type and nullability of each of its parameters."""
        argument = self.arguments[index]
        if not isinstance(argument, UnboundLambda):
            self.reject_argument(index, "a lambda function")
        if argument.parameter_count != len(parameters):
            raise AnalysisError(
                "INVALID_LAMBDA_FUNCTION_CALL.NUM_ARGS_MISMATCH",
                f"`{self.name}` takes a lambda with {len(parameters)} parameters, "
                f"but got one with {argument.parameter_count}.",
            )
        function, self.argument_names[index] = argument.bind(parameters)
        if contains_class(function, RowIndex):
            # Every element of a row would draw the same value.
            raise UnsupportedError(f"A random function in the lambda of `{self.name}` is not supported.")
        return function

    def invoke(self, name: str, *arguments: Expression) -> Expression:
        """Resolve another built-in function, as a part of this one. An aggregate inherits the modifiers."""
        entry = load_functions()[name]
        call = CallSite(name, arguments, ["..."] * len(arguments), self.settings)
        call.display_name = self.format_name()
        if entry.kind == "aggregate":
            call.is_distinct, call.filter, call.is_windowed = self.is_distinct, self.filter, self.is_windowed
        return call.resolve(entry)

    def build(
        self,
        template: str,
        arguments: Iterable[Expression],
        data_type: DataType,
        is_nullable: bool | None = None,
    ) -> Expression:
        """Return a `Call`. By default it is nullable if any argument is."""
        return build_call(self.name, template, arguments, data_type, is_nullable)

    def build_fallback(
        self,
        function: Callable[..., Any],
        arguments: Iterable[Expression],
        data_type: DataType,
        is_nullable: bool | None = None,
        *,
        options: tuple[Hashable, ...] = (),
    ) -> FallbackCall:
        """Return a `FallbackCall`. By default it is nullable if any argument is."""
        arguments = tuple(arguments)
        if is_nullable is None:
            is_nullable = any(argument.is_nullable for argument in arguments)
        return FallbackCall(data_type, is_nullable, self.name, function, options, arguments)

    def build_row_function(
        self,
        function: Callable[..., Any],
        arguments: Iterable[Expression],
        data_type: DataType,
        *options: Hashable,
        is_nullable: bool | None = None,
    ) -> Expression:
        """Return a call of `function(*options, *values)` for each row whose `arguments` are not null."""
        fallback = self.build_fallback(function, arguments, data_type, is_nullable, options=options)
        return replace(fallback, is_row_function=True)

    def build_aggregate(
        self,
        function: str,
        arguments: Iterable[Expression],
        data_type: DataType,
        is_nullable: bool = True,
        **fields: Any,
    ) -> AggregateCall:
        """Return an `AggregateCall` with `fields`, which default to this call's `DISTINCT` and `FILTER`."""
        fields = {"is_distinct": self.is_distinct, "filter": self.filter, **fields}
        return AggregateCall(data_type, is_nullable, function, tuple(arguments), **fields)

    def reject_argument(self, index: int, expected: str) -> NoReturn:
        actual = format_type(self.arguments[index].data_type)
        self.reject(
            "UNEXPECTED_INPUT_TYPE",
            f'argument {index + 1} must be {expected}, but "{self.argument_names[index]}" is {actual}',
        )

    def reject(self, subcondition: str, reason: str) -> NoReturn:
        raise AnalysisError(
            f"DATATYPE_MISMATCH.{subcondition}", f'Cannot resolve "{self.format_name()}": {reason}.'
        )


def check_argument_count(name: str, count: int, min_count: int, max_count: int | None) -> None:
    """Raise unless `count` is in the inclusive range. A `max_count` of None is no limit."""
    if count < min_count or (max_count is not None and count > max_count):
        expected = f"at least {min_count}" if max_count is None else f"{min_count} to {max_count}"
        raise AnalysisError(
            "WRONG_NUM_ARGS.WITHOUT_SUGGESTION",
            f"`{name}` takes {min_count if min_count == max_count else expected} arguments, but got {count}.",
        )


def _skip_filtered_rows(argument: Expression, condition: Expression) -> Expression:
    """DuckDB evaluates an aggregate's arguments before its `FILTER`, so a skipped row could raise."""
    if not isinstance(argument, Call | FallbackCall) or is_constant(argument):
        return argument
    template = "CASE WHEN {0} THEN {1} END"
    return build_call("filter", template, [condition, argument], argument.data_type, argument.is_nullable)
