"""Java's operations on regular expressions, for one string in Python."""

import functools
import itertools
import re
from collections.abc import Iterator

from sparkish.sql.errors import EvaluationError
from sparkish.sql.functions.strings.regex.translator import translate_regex

_REPLACEMENT_TOKEN = re.compile(r"\\(.)|\$([0-9]+)|\$\{([a-zA-Z0-9]+)\}|([^\\$]+)|.", re.DOTALL)


@functools.lru_cache(maxsize=256)
def parse_replacement(pattern: str, replacement: str) -> tuple[str | int, ...] | None:
    """Return the literal texts and the group indexes of `replacement`, or None if it is invalid."""
    regex = translate_regex(pattern)
    parts: list[str | int] = []
    for escaped, digits, name, text in _REPLACEMENT_TOKEN.findall(replacement):
        if escaped or text:
            parts.append(escaped or text)
        elif name in regex.group_indexes:
            parts.append(regex.group_indexes[name])
        elif digits and int(digits[0]) <= regex.compiled.groups:
            # An index takes as many digits as still name a group.
            end = max(end for end in range(1, len(digits) + 1) if int(digits[:end]) <= regex.compiled.groups)
            parts += [int(digits[:end]), digits[end:]]
        else:
            return None
    return tuple(parts)


def has_match(text: str, pattern: str) -> bool:
    return translate_regex(pattern).compiled.search(text) is not None


def count_matches(text: str, pattern: str) -> int:
    return sum(1 for _ in _find_matches(text, pattern))


def locate_match(text: str, pattern: str) -> int:
    """Return the position of the first match in characters from 1, or 0 if there is none."""
    match = translate_regex(pattern).compiled.search(text)
    return 0 if match is None else match.start() + 1


def extract_group(text: str, pattern: str, group_index: int) -> str:
    match = translate_regex(pattern).compiled.search(text)
    return "" if match is None else _get_group(match, group_index)


def extract_all_groups(text: str, pattern: str, group_index: int) -> tuple[str, ...]:
    return tuple(_get_group(match, group_index) for match in _find_matches(text, pattern))


def replace_matches(text: str, pattern: str, replacement: str, position: int) -> str:
    """Replace the matches in the part of `text` that starts at the one-based `position`."""
    if position > max(len(text), 1):
        return text
    parts = parse_replacement(pattern, replacement)
    pieces, text, end = [text[: position - 1]], text[position - 1 :], 0
    for match in _find_matches(text, pattern):
        if parts is None:
            raise EvaluationError(
                "INVALID_REGEXP_REPLACE",
                f"The replacement {replacement!r} is invalid for the regular expression {pattern!r}.",
            )
        pieces.append(text[end : match.start()])
        pieces += [part if isinstance(part, str) else match[part] or "" for part in parts]
        end = match.end()
    return "".join(pieces) + text[end:]


def split_text(text: str, pattern: str, limit: int) -> tuple[str, ...]:
    """Split `text` into at most `limit` parts, or without a limit unless it is positive."""
    # An empty match at the start separates nothing, and neither does the empty pattern at the end.
    matches = (
        match
        for match in _find_matches(text, pattern)
        if match.end() > 0 and (pattern or match.end() < len(text))
    )
    parts, end = [], 0
    for match in itertools.islice(matches, limit - 1 if limit > 0 else None):
        parts.append(text[end : match.start()])
        end = match.end()
    return (*parts, text[end:])


def _find_matches(text: str, pattern: str) -> Iterator[re.Match[str]]:
    """Unlike `finditer`, this does not retry at the position of an empty match."""
    search, index = translate_regex(pattern).compiled.search, 0
    while index <= len(text) and (match := search(text, index)):
        yield match
        index = match.end() + (match.end() == match.start())


def _get_group(match: re.Match[str], group_index: int) -> str:
    if not 0 <= group_index <= match.re.groups:
        raise EvaluationError(
            "INVALID_PARAMETER_VALUE.REGEX_GROUP_INDEX",
            f"The group index is {group_index}; expected 0 to {match.re.groups}.",
        )
    return match[group_index] or ""
