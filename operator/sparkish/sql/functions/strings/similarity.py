"""Functions that compare strings by spelling or by sound."""

from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.lowering import build_row_fallback
from sparkish.sql.functions.registry import register
from sparkish.sql.functions.strings.fast_paths import build_guarded_call, format_is_ascii
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import DOUBLE, INT, STRING

# The code of each uppercase byte. Zero, as for a vowel, separates equal codes.
_SOUNDEX_LETTERS = (b"BFPV", b"CGJKQSXZ", b"DT", b"L", b"MN", b"R")
_SOUNDEX_CODES = bytes(
    sum(code for code, letters in enumerate(_SOUNDEX_LETTERS, 1) if byte in letters) for byte in range(256)
)
_WINKLER_PREFIX_WEIGHT = 0.1
_MAX_WINKLER_PREFIX_LENGTH = 4


@register("levenshtein", arity=(2, 3))
def resolve_levenshtein(call: CallSite) -> Expression:
    arguments = call.coerce(STRING, STRING, INT)
    # DuckDB counts bytes.
    needs_fallback = f"NOT ({format_is_ascii('{0}')} AND {format_is_ascii('{1}')})"
    distance = build_guarded_call(
        call, needs_fallback, "levenshtein({0}, {1})", compute_edit_distance, arguments[:2], INT
    )
    if len(arguments) == 2:
        return distance
    return call.build(
        "CASE WHEN {0} > {1} THEN -1 WHEN {0} <= {1} THEN {0} END", [distance, arguments[2]], INT
    )


@register("jaro_winkler_similarity", arity=2)
def resolve_jaro_winkler_similarity(call: CallSite) -> Expression:
    return build_row_fallback(compute_jaro_winkler, call.coerce(STRING), DOUBLE)


@register("soundex", arity=1)
def resolve_soundex(call: CallSite) -> Expression:
    return call.build_row_function(compute_soundex, call.coerce(STRING), STRING)


def compute_edit_distance(left: str, right: str) -> int:
    """Return the Levenshtein distance, by Myers's bit-parallel algorithm."""
    masks: dict[str, int] = {}
    for index, character in enumerate(left):
        masks[character] = masks.get(character, 0) | 1 << index
    # Bit `i` tells whether the current column of the distance matrix rises or falls from row `i` to the next.
    rises = all_rows = (1 << len(left)) - 1
    falls = 0
    for character in right:
        matches = masks.get(character, 0) | falls
        same_diagonal = ((matches & rises) + rises) ^ rises | matches
        row_rises = (falls | ~(same_diagonal | rises)) << 1 | 1
        row_falls = (rises & same_diagonal) << 1
        rises = (row_falls | ~(same_diagonal | row_rises)) & all_rows
        falls = row_rises & same_diagonal & all_rows
    return len(right) + rises.bit_count() - falls.bit_count()


def compute_jaro_winkler(left: str, right: str) -> float:
    if left == right:
        return 1.0
    shorter, longer = sorted([left, right], key=len)
    window = max(len(longer) // 2 - 1, 0)
    matches: dict[int, str] = {}
    for index, character in enumerate(shorter):
        for candidate in range(max(index - window, 0), min(index + window + 1, len(longer))):
            if candidate not in matches and longer[candidate] == character:
                matches[candidate] = character
                break
    count = len(matches)
    if count == 0:
        return 0.0
    mismatch_count = sum(
        longer[index] != character for index, character in zip(sorted(matches), matches.values(), strict=True)
    )
    jaro = (count / len(left) + count / len(right) + (count - mismatch_count / 2) / count) / 3
    prefix_length = max(
        end
        for end in range(_MAX_WINKLER_PREFIX_LENGTH + 1)
        if end <= len(shorter) and left[:end] == right[:end]
    )
    return jaro + _WINKLER_PREFIX_WEIGHT * prefix_length * (1 - jaro)


def compute_soundex(text: str) -> str:
    """Return the American Soundex code, or `text` itself unless it starts with an ASCII letter."""
    letters = text.encode().upper()
    if not letters[:1].isalpha():
        return text
    result, previous_code = chr(letters[0]), _SOUNDEX_CODES[letters[0]]
    # `H` and `W` do not separate equal codes.
    for code in letters[1:].translate(_SOUNDEX_CODES, b"HW"):
        if code and code != previous_code:
            result += "0123456"[code]
            if len(result) == 4:
                return result
        previous_code = code
    return result.ljust(4, "0")
