"""Functions that measure a string, or find or extract a part of it. Positions count code points from 1."""

from sparkish.sql.errors import EvaluationError
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.lowering import format_error, share_operands
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.expressions import Expression, Literal
from sparkish.sql.types.constants import BINARY, INT, STRING
from sparkish.sql.types.numbers import MAX_INT

_ONE = build_literal(1, INT)
# The templates for a string and for a binary value.
_LENGTHS = {
    **dict.fromkeys(
        ["length", "len", "char_length", "character_length"], ("length({0})", "octet_length({0})")
    ),
    "octet_length": ("strlen({0})", "octet_length({0})"),
    "bit_length": ("strlen({0}) * 8", "octet_length({0}) * 8"),
}
# DuckDB reads backward for a negative length, and counts the position 0 as a character.
_SUBSTRING = (
    "CASE WHEN {1} IS NULL OR {2} IS NULL THEN NULL "
    "WHEN {1} >= 0 THEN substring({0}, greatest({1}, 1), greatest({2}, 0)) "
    "ELSE substring({0}, greatest(length({0}) + {1}, 0) + 1, "
    "greatest({2} + least(length({0}) + {1}, 0), 0)) END"
)


@register(*_LENGTHS, arity=1)
def resolve_length(call: CallSite) -> Expression:
    [value] = call.coerce((STRING, BINARY))
    return call.build(_LENGTHS[call.name][value.data_type == BINARY], [value], INT)


@register("substring", "substr", arity=(2, 3))
def resolve_substring(call: CallSite) -> Expression:
    if len(call.arguments) == 2:
        call.add_default(build_literal(MAX_INT, INT), str(MAX_INT))
    return _build_substring(call, *call.coerce((STRING, BINARY), INT))


@register("left", arity=2)
def resolve_left(call: CallSite) -> Expression:
    value, length = call.coerce((STRING, BINARY), INT)
    return _build_substring(call, value, _ONE, length)


@register("right", arity=2)
def resolve_right(call: CallSite) -> Expression:
    return call.build(
        "right({0}, CASE WHEN {1} < 0 THEN 0 ELSE {1} END)", call.coerce(STRING, INT), STRING, True
    )


@register("overlay", arity=(3, 4))
def resolve_overlay(call: CallSite) -> Expression:
    if len(call.arguments) == 3:
        call.add_default(build_literal(-1, INT), "-1")
    arguments = call.coerce((STRING, BINARY), (STRING, BINARY), INT)
    if arguments[0].data_type != arguments[1].data_type:
        call.reject("DATA_DIFF_TYPES", "the input and the replacement must have the same type")

    def build_result(
        value: Expression, replacement: Expression, position: Expression, length: Expression
    ) -> Expression:
        replacement_length = _LENGTHS["length"][value.data_type == BINARY].format("{2}")
        template = f"{{0}} + CASE WHEN {{1}} < 0 THEN {replacement_length} ELSE {{1}} END"
        end = call.build(template, [position, length, replacement], INT)
        prefix = _build_substring(call, value, _ONE, call.build("{0} - 1", [position], INT))
        suffix = _build_substring(call, value, end, build_literal(MAX_INT, INT))
        return call.build("{0} || {1} || {2}", [prefix, replacement, suffix], value.data_type)

    return share_operands(arguments, build_result)


@register("locate", "position", arity=(2, 3))
def resolve_locate(call: CallSite) -> Expression:
    if len(call.arguments) == 2:
        call.add_default(_ONE, "1")
    target, text, start = call.coerce(STRING, STRING, INT)
    if start == _ONE:
        return call.build("instr({0}, {1})", [text, target], INT)
    template = (
        "CASE WHEN {2} IS NULL THEN 0 WHEN {0} IS NULL OR {1} IS NULL THEN NULL WHEN {2} < 1 THEN 0 "
        "WHEN {1} = '' THEN 1 ELSE coalesce(nullif(instr(substring({0}, {2}), {1}), 0) - 1 + {2}, 0) END"
    )
    return call.build(template, [text, target, start], INT, text.is_nullable or target.is_nullable)


@register("instr", arity=(2, 4))
def resolve_instr(call: CallSite) -> Expression:
    if len(call.arguments) == 2:
        return call.build("instr({0}, {1})", call.coerce(STRING), INT)
    if len(call.arguments) == 3:
        call.add_default(_ONE, "1")
    return call.build_row_function(find_occurrence, call.coerce(STRING, STRING, INT), INT)


@register("substring_index", arity=3)
def resolve_substring_index(call: CallSite) -> Expression:
    arguments = call.coerce(STRING, STRING, INT)
    delimiter = arguments[1].value if isinstance(arguments[1], Literal) else None
    # Spark counts overlapping occurrences, which requires a prefix of the delimiter to be a suffix too.
    if not delimiter or any(delimiter.endswith(delimiter[:end]) for end in range(1, len(delimiter))):
        return call.build_row_function(take_delimited_parts, arguments, STRING)
    if isinstance(arguments[2], Literal) and arguments[2].value in (1, -1):
        return call.build("split_part({0}, {1}, {2})", arguments, STRING)
    template = (
        "array_to_string(CASE WHEN {2} < 0 THEN list_slice(string_split({0}, {1}), {2}, -1) "
        "ELSE list_slice(string_split({0}, {1}), 1, {2}) END, {1})"
    )
    return call.build(template, arguments, STRING)


@register("split_part", arity=3)
def resolve_split_part(call: CallSite) -> Expression:
    error = format_error(
        "INVALID_INDEX_OF_ZERO", "The index of `split_part` is 0; the first part has the index 1."
    )
    template = (
        f"CASE WHEN {{0}} IS NULL OR {{1}} IS NULL OR {{2}} IS NULL THEN NULL WHEN {{2}} = 0 THEN {error} "
        "WHEN {1} <> '' THEN split_part({0}, {1}, {2}) WHEN {2} IN (1, -1) THEN {0} ELSE '' END"
    )
    return call.build(template, call.coerce(STRING, STRING, INT), STRING, True)


@register("find_in_set", arity=2)
def resolve_find_in_set(call: CallSite) -> Expression:
    template = (
        "CASE WHEN {0} IS NOT NULL AND {1} IS NOT NULL "
        "THEN coalesce(list_position(string_split({1}, ','), {0}), 0) END"
    )
    return call.build(template, call.coerce(STRING), INT)


def slice_bytes(data: bytes, position: int, length: int) -> bytes:
    start = position - 1 if position > 0 else len(data) + position if position < 0 else 0
    return data[max(start, 0) : max(start + length, 0)]


def find_occurrence(text: str, target: str, start: int, occurrence: int) -> int:
    """Return the position of an occurrence of `target`. A negative `start` searches backward from the end."""
    if occurrence <= 0:
        raise EvaluationError(
            "INVALID_PARAMETER_VALUE.OCCURRENCE",
            f"The occurrence of `instr` is {occurrence}; it must be positive.",
        )
    if not target or start == 0:
        return int(not target)
    index = start - 2 if start > 0 else len(text) + start + 1
    for _ in range(occurrence):
        if start > 0:
            index = text.find(target, index + 1)
        else:
            index = text.rfind(target, 0, max(index - 1 + len(target), 0))
        if index < 0:
            break
    return index + 1


def take_delimited_parts(text: str, delimiter: str, count: int) -> str:
    if not delimiter or count == 0:
        return ""
    position = find_occurrence(text, delimiter, 1 if count > 0 else -1, abs(count))
    if position == 0:
        return text
    return text[: position - 1] if count > 0 else text[position - 1 + len(delimiter) :]


def _build_substring(
    call: CallSite, value: Expression, position: Expression, length: Expression
) -> Expression:
    arguments = [value, position, length]
    if value.data_type == BINARY:
        return call.build_row_function(slice_bytes, arguments, BINARY)
    if all(isinstance(bound, Literal) and (bound.value or 0) > 0 for bound in (position, length)):
        return call.build("substring({0}, {1}, {2})", arguments, STRING)
    return call.build(_SUBSTRING, arguments, STRING)
