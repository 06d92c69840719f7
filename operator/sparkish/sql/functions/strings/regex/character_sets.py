"""Sets of code points, and Java's named character classes.

The translator writes every class as explicit ranges, so it means the same to RE2 and to Python.
"""

import functools
import re
import sys
import unicodedata
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from sparkish.errors import UnsupportedError

# Sorted, disjoint and inclusive ranges.
CharacterSet = tuple[tuple[int, int], ...]

SURROGATES = range(0xD800, 0xE000)
# No character from here on has a case mapping.
_CASED_CHARACTER_LIMIT = 0x1F000

# The classes of ASCII characters, as the bounds of their ranges.
_POSIX_CLASSES = {
    "Lower": "az",
    "Upper": "AZ",
    "ASCII": "\x00\x7f",
    "Alpha": "azAZ",
    "Digit": "09",
    "Alnum": "azAZ09",
    "Punct": "!/:@[`{~",
    "Graph": "!~",
    "Print": " ~",
    "Blank": "  \t\t",
    "Cntrl": "\x00\x1f\x7f\x7f",
    "XDigit": "09afAF",
    "Space": "\t\r  ",
}
_SHORTHAND_CLASSES = {
    "d": "09",
    "s": "\t\r  ",
    "w": "azAZ09__",
    "h": "  \t\t\xa0\xa0\u1680\u1680\u180e\u180e\u2000\u200a\u202f\u202f\u205f\u205f\u3000\u3000",
    "v": "\n\r\x85\x85\u2028\u2029",
}
_BLOCKS = {
    "basiclatin": "\x00\x7f",
    "latin1supplement": "\x80\xff",
    "combiningdiacriticalmarks": "\u0300\u036f",
    "greek": "\u0370\u03ff",
    "cyrillic": "\u0400\u04ff",
    "hebrew": "\u0590\u05ff",
    "arabic": "\u0600\u06ff",
    "hiragana": "\u3040\u309f",
    "katakana": "\u30a0\u30ff",
    "cjkunifiedideographs": "\u4e00\u9fff",
}
_PROPERTY_CATEGORIES = {"letter": "L", "digit": "Nd", "punctuation": "P", "control": "Cc"}


def create_set(bounds: str) -> CharacterSet:
    """Return the set of the ranges whose first and last characters alternate in `bounds`."""
    return merge_ranges(zip(map(ord, bounds[::2]), map(ord, bounds[1::2]), strict=True))


def merge_ranges(ranges: Iterable[tuple[int, int]]) -> CharacterSet:
    merged: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = merged[-1][0], max(last, merged[-1][1])
        else:
            merged.append((first, last))
    return tuple(merged)


def complement_set(characters: CharacterSet) -> CharacterSet:
    firsts = [0, *(last + 1 for _, last in characters)]
    lasts = [*(first - 1 for first, _ in characters), sys.maxunicode]
    return tuple((first, last) for first, last in zip(firsts, lasts, strict=True) if first <= last)


def intersect_sets(left: CharacterSet, right: CharacterSet) -> CharacterSet:
    return complement_set(merge_ranges(complement_set(left) + complement_set(right)))


def add_other_cases(characters: CharacterSet, is_unicode: bool) -> CharacterSet:
    """Return `characters` with all that equal one of them if case is ignored."""
    additions = [
        (code, code)
        for group in _find_case_groups(_CASED_CHARACTER_LIMIT if is_unicode else 128)
        if any(first <= code <= last for code in group for first, last in characters)
        for code in group
    ]
    return merge_ranges([*characters, *additions])


def find_shorthand_class(letter: str) -> CharacterSet | None:
    r"""Return the class of an escape such as `\d` or `\D`, or None if `letter` names none."""
    if not letter.isascii() or letter.lower() not in _SHORTHAND_CLASSES:
        return None
    characters = create_set(_SHORTHAND_CLASSES[letter.lower()])
    return complement_set(characters) if letter.isupper() else characters


@functools.cache
def load_property_class(name: str) -> CharacterSet:
    r"""Return the class `\p{name}`."""
    if name in _POSIX_CLASSES:
        return create_set(_POSIX_CLASSES[name])
    if name.startswith("In") and (bounds := _BLOCKS.get(re.sub("[ _-]", "", name[2:].lower()))):
        return create_set(bounds)
    if name in ("C", "IsC"):
        # Unlike RE2's, Java's category includes unassigned code points.
        return complement_set(merge_ranges(part for other in "LMNPSZ" for part in load_property_class(other)))
    if match := re.fullmatch(r"(?:Is|gc=)?([A-Z][a-z]?)|(?:Is|sc=|script=)([A-Za-z]{3,})", name):
        key = match[1] or _PROPERTY_CATEGORIES.get(match[2].lower(), match[2].capitalize())
        try:
            return _query_unicode_class(key)
        except pa.ArrowInvalid:
            pass
    raise UnsupportedError(f"The character class \\p{{{name}}} is not supported in regular expressions.")


def format_categories(*categories: str) -> str:
    """Return the ranges of the general `categories` in the first two planes, for use inside `[]`."""
    codes = [code for code in range(0x20000) if unicodedata.category(chr(code)) in categories]
    return "".join(
        f"{chr(first)}-{chr(last)}" for first, last in merge_ranges(zip(codes, codes, strict=True))
    )


def _query_unicode_class(name: str) -> CharacterSet:
    """Return a general category or a script, from the tables of RE2."""
    codes = [*range(SURROGATES.start), *range(SURROGATES.stop, sys.maxunicode + 1)]
    text = pa.scalar("".join(map(chr, codes)))
    members = pc.replace_substring_regex(text, rf"\P{{{name}}}+", "").as_py()
    return merge_ranges((code, code) for code in map(ord, members))


@functools.cache
def _find_case_groups(code_limit: int) -> list[list[int]]:
    groups: dict[str, list[int]] = {}
    for character in map(chr, range(code_limit)):
        upper = character.upper() if len(character.upper()) == 1 else character
        groups.setdefault(upper.lower()[0], []).append(ord(character))
    return [group for group in groups.values() if len(group) > 1]
