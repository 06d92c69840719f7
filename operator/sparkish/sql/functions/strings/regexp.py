"""Functions that take a regular expression. DuckDB evaluates a constant one if RE2 agrees with Java."""

from collections.abc import Callable, Sequence
from typing import Any

from pyspark.sql.types import ArrayType, DataType

from sparkish.sql.codegen.evaluation import evaluate_constant
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.collections.maps import build_map
from sparkish.sql.functions.lowering import build_element_lambda, set_nullability, share_operands
from sparkish.sql.functions.registry import register
from sparkish.sql.functions.strings.fast_paths import build_guarded_call
from sparkish.sql.functions.strings.regex import matching
from sparkish.sql.functions.strings.regex.translator import Fragment, Regex, translate_regex
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.expressions import Expression, Literal
from sparkish.sql.logical.traversal import is_constant
from sparkish.sql.types.constants import BOOLEAN, INT, STRING

_MAX_RE2_GROUP_INDEX = 9
_PARTS = ArrayType(STRING, False)


@register("rlike", "regexp", "regexp_like", arity=2)
def resolve_rlike(call: CallSite) -> Expression:
    call.display_name = f"{call.name.upper()}({', '.join(call.argument_names)})"
    arguments = call.coerce(STRING)
    root = _find_consuming_root(arguments[1])
    return _build_search(
        call, "regexp_matches({0}, {regex})", matching.has_match, arguments, BOOLEAN, root=root
    )


@register("regexp_extract", arity=(2, 3))
def resolve_regexp_extract(call: CallSite) -> Expression:
    arguments = _coerce_with_default(call, 1, STRING, STRING, INT)
    root = _find_consuming_root(arguments[1])
    template = "regexp_extract({0}, {regex}, {2} + 1)" if root else "regexp_extract({0}, {regex}, {2})"
    is_native = _has_native_group(arguments, index_offset=1 if root else 0)
    return _build_search(
        call, template if is_native else None, matching.extract_group, arguments, STRING, root=root
    )


@register("regexp_extract_all", arity=(2, 3))
def resolve_regexp_extract_all(call: CallSite) -> Expression:
    arguments = _coerce_with_default(call, 1, STRING, STRING, INT)
    template = "list_transform(regexp_extract_all({0}, {regex}, {2}), lambda part: coalesce(part, ''))"
    is_native = _has_native_group(arguments) and _has_only_nonempty_matches(arguments[1])
    return _build_search(
        call, template if is_native else None, matching.extract_all_groups, arguments, ArrayType(STRING)
    )


@register("regexp_count", arity=2)
def resolve_regexp_count(call: CallSite) -> Expression:
    arguments = call.coerce(STRING)
    template = "len(regexp_extract_all({0}, {regex}))" if _has_only_nonempty_matches(arguments[1]) else None
    return _build_search(call, template, matching.count_matches, arguments, INT)


@register("regexp_substr", arity=2)
def resolve_regexp_substr(call: CallSite) -> Expression:
    match = call.invoke("regexp_extract", *call.coerce(STRING), build_literal(0, INT))
    return call.build("nullif({0}, '')", [match], STRING, True)


@register("regexp_instr", arity=(2, 3))
def resolve_regexp_instr(call: CallSite) -> Expression:
    # Spark ignores the group index, unless it is null.
    *arguments, group_index = _coerce_with_default(call, 0, STRING, STRING, INT)
    position = _build_search(call, None, matching.locate_match, arguments, INT)
    return call.build("CASE WHEN {1} IS NOT NULL THEN {0} END", [position, group_index], INT)


@register("regexp_replace", arity=(3, 4))
def resolve_regexp_replace(call: CallSite) -> Expression:
    arguments = _coerce_with_default(call, 1, STRING, STRING, STRING, INT)
    position = call.get_constant(3, INT)
    if position is not None and position < 1:
        call.reject("VALUE_OUT_OF_RANGE", f"the position must be positive, but is {position}")
    regex, rewrite = _find_regex(arguments[1]), _find_rewrite(arguments[1], arguments[2])
    if regex is None or rewrite is None or position != 1:
        return _build_search(call, None, matching.replace_matches, arguments, STRING)
    if regex.root.literal and "\\" not in rewrite:
        constants = [build_literal(text, STRING) for text in (regex.root.literal, rewrite)]
        return call.build("replace({0}, {1}, {2})", [arguments[0], *constants], STRING)
    # RE2 skips an empty match that directly follows another match.
    is_native = not regex.root.can_be_empty or regex.root.starts_with_anchor or not rewrite
    template = "regexp_replace({0}, {regex}, {4}, 'g')" if is_native else None
    return _build_search(
        call, template, matching.replace_matches, arguments, STRING, [build_literal(rewrite, STRING)]
    )


@register("split", arity=(2, 3))
def resolve_split(call: CallSite) -> Expression:
    return _build_split(call, _coerce_with_default(call, -1, STRING, STRING, INT))


@register("str_to_map", arity=(1, 3))
def resolve_str_to_map(call: CallSite) -> Expression:
    for delimiter in (",", ":")[len(call.arguments) - 1 :]:
        call.add_default(build_literal(delimiter, STRING), delimiter)
    text, pair_delimiter, key_delimiter = call.coerce(STRING)
    pairs = _build_split(call, [text, pair_delimiter, build_literal(-1, INT)])
    pairs_type = ArrayType(_PARTS, False)
    if not isinstance(key_delimiter, Literal) or key_delimiter.value is None:
        pairs = call.build_row_function(split_pairs, [pairs, key_delimiter], pairs_type)
    else:
        split_pair = build_element_lambda(
            STRING, False, lambda pair: _build_split(call, [pair, key_delimiter, build_literal(2, INT)])
        )
        pairs = call.build("list_transform({0}, {1})", [pairs, split_pair], pairs_type, pairs.is_nullable)

    def build_entries(entries: Expression) -> Expression:
        keys = call.build("list_transform({0}, lambda pair: pair[1])", [entries], _PARTS)
        values = call.build("list_transform({0}, lambda pair: pair[2])", [entries], ArrayType(STRING))
        return build_map(call, keys, values)

    return set_nullability(share_operands([pairs], build_entries), pairs.is_nullable)


def split_pairs(pairs: Sequence[str], delimiter: str) -> tuple[tuple[str, ...], ...]:
    return tuple(matching.split_text(pair, delimiter, 2) for pair in pairs)


def _build_split(call: CallSite, arguments: Sequence[Expression]) -> Expression:
    regex, limit = _find_regex(arguments[1]), _find_constant(arguments[2])
    template, constants = None, []
    if regex is not None and limit is not None and regex.root.literal:
        constants = [build_literal(regex.root.literal, STRING)]
        template = "string_split({0}, {3})"
        if limit > 0:
            template = (
                f"invoke(lambda parts: CASE WHEN len(parts) > {{2}} THEN list_append(parts[:{{2}} - 1], "
                f"concat_ws({{3}}, parts[{{2}}:])) ELSE parts END, {template})"
            )
    elif regex is not None and limit is not None and limit <= 0:
        # DuckDB searches each remainder as a text of its own, which changes the meaning of assertions.
        if not regex.root.can_be_empty and not regex.root.has_assertion:
            template = "string_split_regex({0}, {regex})"
        elif _find_constant(arguments[1]) == "":
            template = "CASE WHEN {0} = '' THEN [''] ELSE string_split({0}, '') END"
    return _build_search(call, template, matching.split_text, arguments, _PARTS, constants)


def _coerce_with_default(call: CallSite, default: int, *data_types: DataType) -> list[Expression]:
    if len(call.arguments) < len(data_types):
        call.add_default(build_literal(default, INT), str(default))
    return call.coerce(*data_types)


def _find_constant(argument: Expression) -> Any:
    return evaluate_constant(argument) if is_constant(argument) else None


def _find_regex(pattern: Expression) -> Regex | None:
    value = _find_constant(pattern)
    return None if value is None else translate_regex(value)


def _find_consuming_root(pattern: Expression) -> Fragment | None:
    regex = _find_regex(pattern)
    return None if regex is None else regex.consuming_root


def _has_native_group(arguments: Sequence[Expression], index_offset: int = 0) -> bool:
    regex, index = _find_regex(arguments[1]), arguments[2]
    if regex is None or not isinstance(index, Literal):
        return False
    return index.value in range(min(regex.compiled.groups, _MAX_RE2_GROUP_INDEX - index_offset) + 1)


def _has_only_nonempty_matches(pattern: Expression) -> bool:
    regex = _find_regex(pattern)
    return regex is not None and not regex.root.can_be_empty


def _find_rewrite(pattern: Expression, replacement: Expression) -> str | None:
    """Return a constant `replacement` in the syntax of RE2, or None if it has no equivalent."""
    values = _find_constant(pattern), _find_constant(replacement)
    parts = None if None in values else matching.parse_replacement(*values)
    if parts is None or any(isinstance(part, int) and part > _MAX_RE2_GROUP_INDEX for part in parts):
        return None
    return "".join(part.replace("\\", "\\\\") if isinstance(part, str) else f"\\{part}" for part in parts)


def _build_search(
    call: CallSite,
    template: str | None,
    function: Callable[..., Any],
    arguments: Sequence[Expression],
    data_type: DataType,
    constants: Sequence[Expression] = (),
    root: Fragment | None = None,
) -> Expression:
    """Return `template` where RE2 can apply the pattern `arguments[1]` to `arguments[0]`, or else `function`.

    In `template`, the placeholders of `constants` follow those of `arguments`, and `{regex}` is `root`, which
    defaults to the pattern's.
    """
    if root is None and (regex := _find_regex(arguments[1])):
        root = regex.root
    if template is None or root is None or root.re2 is None:
        return call.build_row_function(function, arguments, data_type)
    regex_index = len(arguments) + len(constants)
    template = template.replace("{regex}", f"{{{regex_index}}}")
    constants = [*constants, build_literal(root.re2, STRING)]
    if not root.exceptions:
        return call.build(template, [*arguments, *constants], data_type)
    constants.append(build_literal("|".join(sorted(root.exceptions)), STRING))
    needs_fallback = f"regexp_matches({{0}}, {{{regex_index + 1}}})"
    return build_guarded_call(
        call, needs_fallback, template, function, arguments, data_type, constants=constants
    )
