"""Resolved expressions as DuckDB SQL."""

import functools
import hashlib
import pickle
import string
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace
from pyspark.sql.types import ArrayType

from sparkish.sql.codegen.literals import format_literal
from sparkish.sql.execution.stage import FallbackFunction
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical.builders import (
    AND_TEMPLATE,
    OR_TEMPLATE,
    build_call,
    format_placeholders,
    split_conjuncts,
)
from sparkish.sql.logical.traversal import can_overflow, can_raise, depends_on_row_order, is_constant
from sparkish.sql.types.constants import BINARY, BOOLEAN, LONG
from sparkish.sql.types.engine import build_engine_arrow_type, format_engine_type

# The column that `RowIndex` reads. The query generator adds it where it is used.
ROW_INDEX_COLUMN = "row_index"
INPUT_ORDER = ex.SortOrder(ex.RowIndex(LONG, False))

_EMPTY_SORT_OPERAND = "'', 'ASC NULLS FIRST'"

# A repeated argument up to this length is copied, which lets DuckDB fold it and push it into scans. A longer
# one is bound to a name, so that the text of nested calls does not grow exponentially.
_MAX_COPIED_LENGTH = 100

# DuckDB evaluates both operands of these operators for every row, but Spark skips the second one if it can.
_SHORT_CIRCUIT_TEMPLATES = {
    AND_TEMPLATE: "CASE WHEN NOT {0} THEN false ELSE {0} AND {1} END",
    OR_TEMPLATE: "CASE WHEN {0} THEN true ELSE {0} OR {1} END",
}
_FRAMELESS_FUNCTIONS = frozenset(["row_number", "ntile", "lag", "lead"])


class ExpressionGenerator:
    """Generates the expressions of one plan node, and adds the fallbacks that they call to `functions`."""

    def __init__(self, column_names: Mapping[int, str], functions: dict[str, FallbackFunction]) -> None:
        """`column_names` has the SQL name of each input attribute, by id."""
        self._column_names = column_names
        self._functions = functions
        self.uses_row_index = False

    def generate(self, expression: ex.Expression) -> str:
        """Return SQL that needs no parentheses and has the engine type of `expression`."""
        match expression:
            case ex.Attribute():
                return self._column_names[expression.id]
            case ex.Call():
                text = self._generate_call(expression)
            case ex.Literal():
                return format_literal(expression.value, expression.data_type)
            case ex.FallbackCall():
                return self._generate_fallback(expression)
            case ex.LambdaVariable():
                return f"v{expression.depth}_{expression.index}"
            case ex.Lambda():
                return f"lambda {self.generate_list(expression.parameters)}: {self.generate(expression.body)}"
            case ex.AggregateCall():
                text = self._generate_aggregate(expression)
            case ex.WindowCall(function=function) if _is_set_of_partition(expression):
                # DuckDB computes a distinct list for each row, but a histogram once per partition.
                histogram = self._generate_aggregate(
                    replace(function, function="histogram", is_distinct=False)
                )
                text = f"map_keys({histogram} {self._generate_window(expression)})"
            case ex.WindowCall():
                window = self._generate_window(_break_ties(expression))
                text = f"{self._generate_aggregate(expression.function)} {window}"
            case ex.RowIndex():
                self.uses_row_index = True
                return ROW_INDEX_COLUMN
            case ex.PartitionId():
                text = "getvariable('partition_id')"
            case _:
                raise TypeError(f"{type(expression).__name__} must be replaced before code generation.")
        if expression.data_type == BOOLEAN and isinstance(expression, ex.Call) and expression.name != "cast":
            return f"({text})"
        return f"CAST({text} AS {format_engine_type(expression.data_type)})"

    def generate_list(self, expressions: Iterable[ex.Expression]) -> str:
        return ", ".join([self.generate(expression) for expression in expressions])

    def generate_predicate(self, predicate: ex.Expression) -> str:
        """Return a `WHERE` or `ON` condition, whose conjuncts see only the rows that earlier ones keep."""
        return " AND ".join([self.generate(conjunct) for conjunct in split_conjuncts(predicate)]) or "true"

    def generate_order(self, order: Iterable[ex.SortOrder]) -> str:
        keys = ", ".join(f"{self.generate(key.expression)} {format_direction(key)}" for key in order)
        return keys and f" ORDER BY {keys}"

    def _generate_call(self, call: ex.Call) -> str:
        template = _select_template(call)
        texts = [self.generate(argument) for argument in call.arguments]
        bindings = {}
        repeated_indexes = _find_repeated_placeholders(template)
        for index, argument in enumerate(call.arguments):
            if isinstance(argument, ex.Literal | ex.Lambda | ex.Attribute | ex.LambdaVariable):
                continue
            # `TRY` must not hide an argument's error, and DuckDB rejects `error` and fallbacks inside it.
            if "TRY(" in template or (index in repeated_indexes and len(texts[index]) > _MAX_COPIED_LENGTH):
                name = f"argument{index}"
                bindings[name], texts[index] = texts[index], name
        text = template.format(*texts)
        if bindings:
            return f"invoke(lambda {', '.join(bindings)}: {text}, {', '.join(bindings.values())})"
        return text

    def _generate_fallback(self, call: ex.FallbackCall) -> str:
        function = FallbackFunction(
            call.function,
            call.options,
            call.is_row_function,
            tuple(format_engine_type(argument.data_type) for argument in call.arguments),
            format_engine_type(call.data_type),
            build_engine_arrow_type(call.data_type),
        )
        name = f"fallback_{hashlib.blake2b(pickle.dumps(function), digest_size=12).hexdigest()}"
        self._functions[name] = function
        return f"{name}({self.generate_list(call.arguments)})"

    def _generate_aggregate(self, call: ex.AggregateCall) -> str:
        text = (
            f"{call.function}({'DISTINCT ' * call.is_distinct}{self.generate_list(call.arguments)}"
            f"{self.generate_order(call.order)}{' IGNORE NULLS' * call.ignores_nulls})"
        )
        return f"{text} FILTER (WHERE {self.generate(call.filter)})" if call.filter else text

    def _generate_window(self, call: ex.WindowCall) -> str:
        text = f"PARTITION BY {self.generate_list(call.partition)}" if call.partition else ""
        text += self.generate_order(call.order)
        if frame := call.frame:
            lower, upper = _format_bound(frame.lower, "PRECEDING"), _format_bound(frame.upper, "FOLLOWING")
            text += f" {frame.unit} BETWEEN {lower} AND {upper}"
        return f"OVER ({text})"


def build_sort_key(order: Sequence[ex.SortOrder]) -> ex.Expression:
    """Return a binary value that compares as rows do in `order`, including nulls, NaNs and nested values."""
    operands = [f"{{{index}}}, '{format_direction(key)}'" for index, key in enumerate(order)]
    # Without an operand of variable length, a short key would be an integer.
    template = f"create_sort_key({', '.join([*operands, _EMPTY_SORT_OPERAND])})"
    return build_call("sort_key", template, [key.expression for key in order], BINARY, False)


def format_direction(key: ex.SortOrder) -> str:
    return f"{'ASC' if key.is_ascending else 'DESC'} NULLS {'FIRST' if key.nulls_first else 'LAST'}"


def _is_set_of_partition(call: ex.WindowCall) -> bool:
    """Return whether `call` lists the distinct values of its whole partition, none of which is null."""
    function, frame = call.function, call.frame
    is_set = function.function == "list" and function.is_distinct and not function.order
    has_nulls = not isinstance(call.data_type, ArrayType) or call.data_type.containsNull
    return is_set and not has_nulls and (frame.lower is frame.upper is None if frame else not call.order)


def _break_ties(call: ex.WindowCall) -> ex.WindowCall:
    """Return `call` with peers in the order of the input, as in Spark, if that leaves its frames unchanged.

    DuckDB's order of peers depends on the rest of the query, such as a filter on `row_number`.
    """
    if not depends_on_row_order(call.function):
        return call
    keys = [key for key in call.order if not is_constant(key.expression)]
    frame = call.frame
    if call.function.function not in _FRAMELESS_FUNCTIONS and not (frame and frame.unit == "rows"):
        # A range has whole groups of peers. Without keys and offsets, that is the whole partition.
        if keys or (frame and any(bound and bound.value for bound in (frame.lower, frame.upper))):
            return call
        frame = ex.WindowFrame("rows", None, None)
    return replace(call, order=(*keys, INPUT_ORDER), frame=frame)


def _select_template(call: ex.Call) -> str:
    """Return the template of `call`, or a `CASE` form if an operand that Spark may skip can fail."""
    template, count = call.template, len(call.arguments)
    guarded_template = _SHORT_CIRCUIT_TEMPLATES.get(template)
    if count > 1 and template == f"COALESCE({format_placeholders(count)})":
        # DuckDB computes a subexpression that a projection repeats for all rows, unless it is in a `CASE`.
        remainder = f"COALESCE({format_placeholders(count - 1, 1)})"
        guarded_template = f"CASE WHEN {{0}} IS NULL THEN {remainder} ELSE {{0}} END"
    if guarded_template and any(can_raise(part) or can_overflow(part) for part in call.arguments[1:]):
        return guarded_template
    return template


def _format_bound(bound: ex.Literal | None, unbounded_direction: str) -> str:
    if bound is None:
        return f"UNBOUNDED {unbounded_direction}"
    # A calendar interval has one offset per unit.
    offsets = bound.value if isinstance(bound.value, tuple) else (bound.value,)
    if not any(offsets):
        return "CURRENT ROW"
    if isinstance(bound.value, int):
        distance = format_literal(abs(bound.value), LONG) if abs(bound.value) >> 31 else str(abs(bound.value))
    else:
        magnitudes = tuple(map(abs, offsets))
        distance = format_literal(magnitudes if len(offsets) > 1 else magnitudes[0], bound.data_type)
    return f"{distance} {'PRECEDING' if min(offsets) < 0 else 'FOLLOWING'}"


@functools.lru_cache(maxsize=4096)
def _find_repeated_placeholders(template: str) -> tuple[int, ...]:
    counts = Counter(field for _, field, _, _ in string.Formatter().parse(template) if field)
    return tuple(int(field) for field, count in counts.items() if count > 1)
