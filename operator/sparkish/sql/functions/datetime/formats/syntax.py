"""The pattern syntax of Java's `DateTimeFormatter` as Spark restricts it, and `SimpleDateFormat`."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sparkish.sql.errors import EvaluationError

MONTH_NAMES = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)
DAY_NAMES = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


class Field(NamedTuple):
    """A run of `width` equal pattern letters."""

    letter: str
    width: int


class OptionalSection(NamedTuple):
    elements: tuple["Element", ...]


# A string is literal text.
Element = str | Field | OptionalSection

_TOKEN = re.compile(r"'((?:[^']|'')*+)'|([A-Za-z])\2*|.", re.DOTALL)
_LEGACY_LETTERS = frozenset("GyMdkHmsSEDFwWahKzZYuXL")
_WEEK_BASED_LETTERS = frozenset("YWwuec")
_ILLEGAL_LETTERS = frozenset("ABnNp")
_FORMAT_ONLY_LETTERS = frozenset("EFqQ")
_VALID_WIDTHS: dict[str, Sequence[int]] = {
    letter: widths
    for letters, widths in [
        ("aF", [1]),
        ("dHhKkms", [1, 2]),
        ("D", [1, 2, 3]),
        ("GMLEQqz", range(1, 5)),
        ("XxZ", range(1, 6)),
        ("y", range(1, 7)),
        ("S", range(1, 10)),
        ("g", range(1, 20)),
        ("Ov", [1, 4]),
        ("V", [2]),
    ]
    for letter in letters
}


@functools.lru_cache(maxsize=256)
def parse_pattern(pattern: str, is_for_parsing: bool) -> tuple[Element, ...]:
    """Return the elements of `pattern`, or raise the error with which Spark rejects it."""
    sections: list[list[Element]] = [[]]
    for token in _split_tokens(pattern):
        if isinstance(token, Field):
            if condition := _find_field_error(token, is_for_parsing):
                raise _create_pattern_error(pattern, condition)
            sections[-1].append(token)
        elif token.is_quoted or token.text not in "[]{}#'":
            sections[-1].append(token.text)
        elif token.text == "[":
            sections.append([])
        elif token.text == "]" and len(sections) > 1:
            _close_section(sections)
        else:
            raise _create_pattern_error(pattern, "INVALID_DATETIME_PATTERN.WITH_SUGGESTION")
    while len(sections) > 1:
        _close_section(sections)
    return tuple(sections[0])


@functools.lru_cache(maxsize=256)
def parse_legacy_pattern(pattern: str) -> tuple[str | Field, ...]:
    """Return the elements of a pattern of `SimpleDateFormat`."""
    if not is_legacy_pattern(pattern):
        raise _create_pattern_error(pattern, "INVALID_DATETIME_PATTERN.WITH_SUGGESTION")
    return tuple(token if isinstance(token, Field) else token.text for token in _split_tokens(pattern))


def is_legacy_pattern(pattern: str) -> bool:
    return all(
        token.letter in _LEGACY_LETTERS and (token.letter != "X" or token.width <= 3)
        if isinstance(token, Field)
        else token.is_quoted or token.text != "'"
        for token in _split_tokens(pattern)
    )


def flatten_sections(elements: Sequence[Element]) -> Iterator[str | Field]:
    """Yield `elements`, with each optional section replaced by its contents."""
    for element in elements:
        if isinstance(element, OptionalSection):
            yield from flatten_sections(element.elements)
        else:
            yield element


def collect_letters(elements: Sequence[Element]) -> list[str]:
    return [element.letter for element in flatten_sections(elements) if isinstance(element, Field)]


def has_only_date_fields(elements: Sequence[Element]) -> bool:
    return set(collect_letters(elements)) <= set("yMLdDEQq")


class _Text(NamedTuple):
    text: str
    is_quoted: bool


def _split_tokens(pattern: str) -> Iterator[Field | _Text]:
    for match in _TOKEN.finditer(pattern):
        if match[2]:
            yield Field(match[2], len(match[0]))
        elif match[1] is not None:
            yield _Text(match[1].replace("''", "'") or "'", True)
        else:
            yield _Text(match[0], False)


def _close_section(sections: list[list[Element]]) -> None:
    section = OptionalSection(tuple(sections.pop()))
    sections[-1].append(section)


def _find_field_error(field: Field, is_for_parsing: bool) -> str | None:
    if field.letter in _WEEK_BASED_LETTERS:
        return "INCONSISTENT_BEHAVIOR_CROSS_VERSION.DATETIME_WEEK_BASED_PATTERN"
    if field.letter in _ILLEGAL_LETTERS or (is_for_parsing and field.letter in _FORMAT_ONLY_LETTERS):
        return "INVALID_DATETIME_PATTERN.ILLEGAL_CHARACTER"
    if field.width in _VALID_WIDTHS.get(field.letter, ()):
        return None
    return f"INVALID_DATETIME_PATTERN.{'LENGTH' if field.letter in 'GMLEQqy' else 'WITH_SUGGESTION'}"


def _create_pattern_error(pattern: str, condition: str) -> EvaluationError:
    if is_legacy_pattern(pattern):
        return EvaluationError(
            "INCONSISTENT_BEHAVIOR_CROSS_VERSION.DATETIME_PATTERN_RECOGNITION",
            f"The datetime pattern {pattern!r} is valid only with spark.sql.legacy.timeParserPolicy=LEGACY.",
        )
    return EvaluationError(condition, f"The datetime pattern {pattern!r} is invalid.")
