"""`LIKE`, and the predicates that test for a prefix, a suffix or a substring."""

from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.lowering import build_row_fallback
from sparkish.sql.functions.registry import register
from sparkish.sql.functions.strings.fast_paths import build_guarded_call
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.expressions import Expression, Literal
from sparkish.sql.types.constants import BINARY, BOOLEAN, STRING

_DEFAULT_ESCAPE = "\\"
_ENGINE_FUNCTIONS = {"startswith": "prefix", "endswith": "suffix", "contains": "contains"}


@register("like", "ilike", arity=(2, 3))
def resolve_like(call: CallSite) -> Expression:
    escape = _get_escape(call)
    del call.argument_names[2:]
    text, pattern = call.coerce(STRING)[:2]
    if call.name == "like":
        suffix = "" if escape == _DEFAULT_ESCAPE else f" ESCAPE '{escape}'"
        call.display_name = " LIKE ".join(call.argument_names) + suffix
    else:
        text, pattern = _build_lowercase(call, text), _build_lowercase(call, pattern)
    if isinstance(pattern, Literal) and pattern.value is not None:
        if escape not in pattern.value:
            # DuckDB turns only this form into a prefix, suffix or substring search.
            return call.build("{0} LIKE {1}", [text, pattern], BOOLEAN)
        pattern = build_literal(normalize_pattern(escape, pattern.value), STRING)
    else:
        constants = [build_literal(escape, STRING)]
        pattern = build_guarded_call(
            call,
            "contains({0}, {1})",
            r"replace({0}, '\', '\\')",
            normalize_pattern,
            [pattern],
            STRING,
            escape,
            constants=constants,
        )
    return call.build(r"{0} LIKE {1} ESCAPE '\'", [text, pattern], BOOLEAN)


@register(*_ENGINE_FUNCTIONS, arity=2)
def resolve_affix_test(call: CallSite) -> Expression:
    if all(argument.data_type == BINARY for argument in call.arguments):
        return build_row_fallback(match_bytes, call.arguments, BOOLEAN, call.name)
    return call.build(f"{_ENGINE_FUNCTIONS[call.name]}({{0}}, {{1}})", call.coerce(STRING), BOOLEAN)


def match_bytes(function_name: str, data: bytes, part: bytes) -> bool:
    if function_name == "contains":
        return part in data
    return data.startswith(part) if function_name == "startswith" else data.endswith(part)


def normalize_pattern(escape: str, pattern: str) -> str:
    """Return the equivalent of `pattern` whose escape character is a backslash."""
    parts, characters = [], iter(pattern)
    for character in characters:
        is_escaped = character == escape
        if is_escaped:
            character = next(characters, "")
            if character not in ("_", "%", escape):
                raise AnalysisError(
                    f"INVALID_FORMAT.{'ESC_IN_THE_MIDDLE' if character else 'ESC_AT_THE_END'}",
                    f"In the pattern {pattern!r}, the escape character must precede '_', '%' or itself.",
                )
        parts.append("\\" + character if is_escaped or character == "\\" else character)
    return "".join(parts)


def _build_lowercase(call: CallSite, text: Expression) -> Expression:
    if isinstance(text, Literal) and text.value is not None:
        return build_literal(text.value.lower(), STRING)
    return call.invoke("lower", text)


def _get_escape(call: CallSite) -> str:
    if len(call.arguments) == 2:
        return _DEFAULT_ESCAPE
    escape = call.arguments[2]
    if not (isinstance(escape, Literal) and isinstance(escape.value, str) and len(escape.value) == 1):
        raise AnalysisError(
            "INVALID_ESCAPE_CHAR",
            f"The escape character {call.argument_names[2]!r} must be a string literal of one character.",
        )
    return escape.value
