"""The productions for function calls, their special forms, and windows."""

from collections.abc import Callable, Mapping
from typing import Literal

from sparkish.sql.errors import AnalysisError
from sparkish.sql.parser.literal_parser import LiteralParser
from sparkish.sql.parser.tokenizer import STRING_TOKEN
from sparkish.sql.syntax import expressions as ex
from sparkish.sql.types.constants import INT, STRING

_FrameBound = ex.Expression | Literal["unbounded", "current"]
# The partition keys, the order and the frame.
_WindowDefinition = tuple[tuple[ex.Expression, ...], tuple[ex.SortOrder, ...], ex.WindowFrame | None]
# A definition, or the name of one.
WindowSpecification = _WindowDefinition | str

_TRIM_FUNCTIONS = {"BOTH": "trim", "LEADING": "ltrim", "TRAILING": "rtrim"}
# The functions whose first of three arguments may be a unit, and the function that this form calls.
_UNIT_FUNCTIONS = {
    **dict.fromkeys(("TIMESTAMPADD", "DATEADD", "DATE_ADD"), "timestampadd"),
    **dict.fromkeys(("TIMESTAMPDIFF", "DATEDIFF", "DATE_DIFF"), "timestampdiff"),
}
_DATETIME_UNITS = frozenset(
    "YEAR QUARTER MONTH WEEK DAY DAYOFYEAR HOUR MINUTE SECOND MILLISECOND MICROSECOND".split()  # noqa: SIM905
)


def build_call(name: str, *arguments: ex.Expression) -> ex.FunctionCall:
    return ex.FunctionCall(name, arguments)


class CallParser(LiteralParser):
    # The definitions of the current query block's `WINDOW` clause. Their names are case-sensitive.
    named_windows: Mapping[str, WindowSpecification] = {}

    def parse_expression(self) -> ex.Expression:
        raise NotImplementedError

    def parse_value_expression(self) -> ex.Expression:
        """Parse an expression that has no predicate or logical operator outside parentheses."""
        raise NotImplementedError

    def parse_named_expression(self) -> ex.Expression:
        raise NotImplementedError

    def parse_optional_special_form(self) -> ex.Expression | None:
        """Parse a call whose arguments have their own syntax. The cursor is at a word before `(`."""
        name = self.peek()
        parse_content = self._find_special_form(name)
        if parse_content is None:
            return None
        self.consume()
        return self.parse_parenthesized(parse_content)

    def parse_call(self, name: str) -> ex.Expression:
        """Parse the arguments and modifiers of a call to `name`."""
        self.expect("(")
        is_distinct = self.peek(1) not in (",", ")") and self.accept_any(("DISTINCT", "ALL")) == "DISTINCT"
        parse_argument = self.parse_named_expression if name.lower() == "struct" else self.parse_argument
        arguments = () if self.peek() == ")" else self.parse_list(parse_argument)
        if name.lower() == "count" and arguments == (ex.Star(),) and not is_distinct:
            arguments = (ex.Literal(1, INT),)
        ignores_nulls = (
            self._parse_null_treatment() if name.lower() in ("first", "last", "any_value") else None
        )
        self.expect(")")
        order: tuple[ex.SortOrder, ...] = ()
        if self.accept("WITHIN", "GROUP"):
            self.expect("(", "ORDER", "BY")
            order = self.parse_list(self.parse_sort_order)
            self.expect(")")
        condition = None
        if self.accept("FILTER", "(", "WHERE"):
            condition = self.parse_expression()
            self.expect(")")
        if ignores_nulls is None:
            ignores_nulls = self._parse_null_treatment()
        call = ex.FunctionCall(name, arguments, is_distinct, condition, ignores_nulls, order)
        if self.peek() == "OVER" and (self.peek(1) == "(" or self._is_at_window_name()):
            self.consume()
            return ex.WindowCall(
                call, *_resolve_window(self._parse_window_specification(), self.named_windows)
            )
        return call

    def parse_argument(self) -> ex.Expression:
        if self.peek(1) != "=>":
            return self.parse_expression()
        name = self.parse_identifier()
        self.consume()
        return ex.NamedArgument(name, self.parse_expression())

    def parse_sort_order(self, parse_operand: Callable[[], ex.Expression] | None = None) -> ex.SortOrder:
        operand = (parse_operand or self.parse_expression)()
        is_ascending = self.accept_any(("ASC", "DESC")) != "DESC"
        nulls_first = self.expect_any("FIRST", "LAST") == "FIRST" if self.accept("NULLS") else is_ascending
        return ex.SortOrder(operand, is_ascending, nulls_first)

    def is_at_window_clause(self, offset: int = 0) -> bool:
        return self.peek(offset) == "WINDOW" and self.peek(offset + 2) == "AS"

    def parse_window_clause(self) -> dict[str, WindowSpecification]:
        self.expect("WINDOW")
        windows: dict[str, WindowSpecification] = {}
        while not windows or self.accept(","):
            name = self.parse_identifier()
            if name in windows:
                self.reject(
                    "INVALID_SQL_SYNTAX.REPETITIVE_WINDOW_DEFINITION",
                    f"The window `{name}` is defined twice.",
                )
            self.expect("AS")
            windows[name] = self._parse_window_specification()
        return windows

    def _find_special_form(self, name: str) -> Callable[[], ex.Expression] | None:
        match name:
            case "CAST" | "TRY_CAST":
                return lambda: self._parse_cast_arguments(is_try=name == "TRY_CAST")
            case "EXTRACT" if self.peek(3) == "FROM":
                return self._parse_extract_arguments
            case "TRIM" if self._has_separator("FROM"):
                return self._parse_trim_arguments
            case "SUBSTRING" | "SUBSTR" if self._has_separator("FROM") or self._has_separator("FOR"):
                return lambda: self._parse_separated_arguments("substring", ("FROM", ","), ("FOR", ","))
            case "POSITION" if self._has_separator("IN") and not self._has_separator(","):
                return lambda: self._parse_separated_arguments("locate", ("IN",))
            case "OVERLAY" if self._has_separator("PLACING"):
                return lambda: self._parse_separated_arguments("overlay", ("PLACING",), ("FROM",), ("FOR",))
        if name in _UNIT_FUNCTIONS and self.peek(3) == "," and self._get_argument_keys().count(",") == 2:
            return lambda: self._parse_unit_arguments(_UNIT_FUNCTIONS[name])
        return None

    def _get_argument_keys(self) -> list[str]:
        """Return the keys of the next call's tokens, except those inside nested parentheses."""
        keys, offset, end_offset = [], 2, self.find_closing_offset(1)
        while offset < end_offset:
            keys.append(self.peek(offset))
            offset = (self.find_closing_offset(offset) if keys[-1] == "(" else offset) + 1
        return keys

    def _has_separator(self, key: str) -> bool:
        return key in self._get_argument_keys()[:-1]

    def _parse_cast_arguments(self, is_try: bool) -> ex.Expression:
        operand = self.parse_expression()
        self.expect("AS")
        return ex.Cast(operand, self.parse_data_type(), "try" if is_try else None)

    def _parse_extract_arguments(self) -> ex.Expression:
        field = self.parse_identifier()
        self.expect("FROM")
        return build_call("extract", ex.Literal(field, STRING), self.parse_value_expression())

    def _parse_trim_arguments(self) -> ex.Expression:
        name = _TRIM_FUNCTIONS[self.accept_any(_TRIM_FUNCTIONS) or "BOTH"]
        characters = () if self.peek() == "FROM" else (self.parse_value_expression(),)
        self.expect("FROM")
        return build_call(name, *characters, self.parse_value_expression())

    def _parse_separated_arguments(self, name: str, *separators: tuple[str, ...]) -> ex.Expression:
        """Parse arguments with one of each of `separators` between them. `FOR ...` may be omitted."""
        arguments = [self.parse_value_expression()]
        for keys in separators:
            if "FOR" not in keys or self.peek() != ")":
                self.expect_any(*keys)
                arguments.append(self.parse_value_expression())
        return build_call(name, *arguments)

    def _parse_unit_arguments(self, name: str) -> ex.Expression:
        if self.peek() not in _DATETIME_UNITS:
            hint = " without quotes" if self.peek() == STRING_TOKEN else ""
            self.reject(
                "INVALID_PARAMETER_VALUE.DATETIME_UNIT",
                f"The unit of `{name}` must be one of {', '.join(sorted(_DATETIME_UNITS))}{hint}.",
            )
        unit = ex.Literal(self.consume(), STRING)
        self.expect(",")
        return build_call(name, unit, *self.parse_list(self.parse_value_expression))

    def _parse_null_treatment(self) -> bool | None:
        if self.accept("IGNORE", "NULLS"):
            return True
        return False if self.accept("RESPECT", "NULLS") else None

    def _is_at_window_name(self) -> bool:
        return self.is_at_identifier(1) and self.peek(1) != "FROM"

    def _parse_window_specification(self) -> WindowSpecification:
        if self.peek() != "(":
            return self.parse_identifier()
        if self.is_at_identifier(1) and self.peek(2) == ")":
            return self.parse_parenthesized(self.parse_identifier)
        self.expect("(")
        partition: tuple[ex.Expression, ...] = ()
        order: tuple[ex.SortOrder, ...] = ()
        if self.accept_any(("PARTITION", "DISTRIBUTE", "CLUSTER")):
            self.expect("BY")
            partition = self.parse_list(self.parse_expression)
        if self.accept_any(("ORDER", "SORT")):
            self.expect("BY")
            order = self.parse_list(self.parse_sort_order)
        frame = self._parse_frame() if self.peek() in ("ROWS", "RANGE") else None
        self.expect(")")
        return partition, order, frame

    def _parse_frame(self) -> ex.WindowFrame:
        is_rows = self.expect_any("ROWS", "RANGE") == "ROWS"
        has_upper_bound = self.accept("BETWEEN")
        lower = self._parse_frame_bound("PRECEDING")
        upper: _FrameBound = "current"
        if has_upper_bound:
            self.expect("AND")
            upper = self._parse_frame_bound("FOLLOWING")
        return ex.WindowFrame("rows" if is_rows else "range", lower, upper)

    def _parse_frame_bound(self, unbounded_direction: str) -> _FrameBound:
        if self.accept("CURRENT", "ROW"):
            return "current"
        if self.accept("UNBOUNDED"):
            if self.expect_any("PRECEDING", "FOLLOWING") != unbounded_direction:
                raise AnalysisError(
                    "DATATYPE_MISMATCH.SPECIFIED_WINDOW_FRAME_INVALID_BOUND",
                    "The lower bound of a window frame is after its upper bound.",
                )
            return "unbounded"
        offset = self.parse_expression()
        if self.expect_any("PRECEDING", "FOLLOWING") == "FOLLOWING":
            return offset
        return build_call("negative", offset)


def _resolve_window(
    specification: WindowSpecification, named_windows: Mapping[str, WindowSpecification]
) -> _WindowDefinition:
    """Return the definition that `specification` is or names."""
    unvisited = dict(named_windows)
    while isinstance(specification, str):
        if specification not in unvisited:
            raise AnalysisError(
                "MISSING_WINDOW_SPECIFICATION", f"No WINDOW clause defines the window `{specification}`."
            )
        specification = unvisited.pop(specification)
    return specification
