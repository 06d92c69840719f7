"""Functions that change letter case, with Unicode's full mappings."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.registry import register
from sparkish.sql.functions.strings.fast_paths import build_guarded_call, format_is_ascii
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import STRING

# DuckDB maps each character to one character. These classes contain those whose mapping is longer, or depends
# on the context.
_SPECIAL_UPPER = (
    r"[\x{DF}\x{149}\x{1F0}\x{390}\x{3B0}\x{587}\x{1E96}-\x{1E9A}\x{1F50}-\x{1FFC}\x{FB00}-\x{FB17}]"
)
_SPECIAL_LOWER = r"[\x{130}\x{3A3}]"
_NEEDS_FALLBACK = f"CASE WHEN {format_is_ascii('{0}')} THEN false ELSE regexp_matches({{0}}, {{1}}) END"


@register("upper", "ucase", arity=1)
def resolve_upper(call: CallSite) -> Expression:
    return _build_mapping(call, "upper({0})", convert_to_upper, _SPECIAL_UPPER)


@register("lower", "lcase", arity=1)
def resolve_lower(call: CallSite) -> Expression:
    return _build_mapping(call, "lower({0})", convert_to_lower, _SPECIAL_LOWER)


@register("initcap", arity=1)
def resolve_initcap(call: CallSite) -> Expression:
    return call.build_fallback(capitalize_words, call.coerce(STRING), STRING)


def convert_to_upper(text: str) -> str:
    return text.upper()


def convert_to_lower(text: str) -> str:
    return text.lower()


def capitalize_words(texts: pa.Array) -> pa.Array:
    word_lists = pc.split_pattern(texts, " ")
    words = word_lists.values
    # Arrow maps each character to one character, and not to its title case.
    is_unicode = pc.invert(pc.string_is_ascii(words))
    unicode_words = pa.array(map(str.capitalize, words.filter(is_unicode).to_pylist()), words.type)
    words = pc.replace_with_mask(pc.ascii_capitalize(words), is_unicode, unicode_words)
    return pc.binary_join(pa.ListArray.from_arrays(word_lists.offsets, words, mask=texts.is_null()), " ")


def _build_mapping(
    call: CallSite, template: str, function: Callable[[str], str], special_class: str
) -> Expression:
    """Return `template`, but `function` for a text with a character of the regex class `special_class`."""
    operands, constants = call.coerce(STRING), [build_literal(special_class, STRING)]
    return build_guarded_call(
        call, _NEEDS_FALLBACK, template, function, operands, STRING, constants=constants
    )
