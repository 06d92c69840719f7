"""Reads the characters, escapes and character classes of a regular expression in Java's syntax."""

import re
import sys
from typing import NoReturn

from sparkish.errors import UnsupportedError
from sparkish.sql.errors import EvaluationError
from sparkish.sql.functions.strings.regex import character_sets as sets
from sparkish.sql.functions.strings.regex.character_sets import CharacterSet

_QUOTATION = re.compile(r"\\Q(.*?)(?:\\E|\Z)|\\.", re.DOTALL)
_CONTROL_ESCAPES = {"t": 9, "n": 10, "f": 12, "r": 13, "a": 7, "e": 27}
_HEX = "[0-9a-fA-F]"
_CASED_CLASSES = {"Lower": "Alpha", "Upper": "Alpha"}


class Scanner:
    """A position in `pattern`, and the inline flags that apply there."""

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        self.flags: frozenset[str] = frozenset()
        self._text = _QUOTATION.sub(_expand_quotation, pattern)
        self._index = 0

    def peek(self) -> str:
        """Return the next character that is not a comment, or an empty string at the end."""
        if "x" in self.flags:
            self.read_match(r"(?:[ \t-\r]|#[^\n\r]*)+")
        return self._text[self._index : self._index + 1]

    def read_character(self) -> str:
        if self._index == len(self._text):
            self.raise_invalid("it ends unexpectedly")
        self._index += 1
        return self._text[self._index - 1]

    def read_match(self, regex: str) -> re.Match[str] | None:
        """Consume and return the match of `regex` at the position, if there is one."""
        match = re.compile(regex, re.ASCII | re.DOTALL).match(self._text, self._index)
        if match:
            self._index = match.end()
        return match

    def read_set(self) -> CharacterSet:
        """Read a class in brackets, an escape or a single character."""
        if self.read_match(r"\["):
            return self._read_bracketed_class()
        item = self._read_item()
        return self._apply_case_flags(((item, item),)) if isinstance(item, int) else item

    def raise_invalid(self, reason: str) -> NoReturn:
        raise EvaluationError(
            "INVALID_PARAMETER_VALUE.PATTERN",
            f"The regular expression {self.pattern!r} is invalid: {reason}.",
        )

    def raise_unsupported(self, feature: str) -> NoReturn:
        raise UnsupportedError(f"The regular expression {self.pattern!r} is not supported: it has {feature}.")

    def _read_bracketed_class(self) -> CharacterSet:
        is_negated = self.read_match(r"\^") is not None
        # The operands of `&&`. A `]` before the first item is a literal.
        operands: list[list[CharacterSet]] = [[]]
        while self.peek() != "]" or operands == [[]]:
            if self.read_match("&&"):
                operands.append([])
            else:
                operands[-1].append(self.read_set() if self.peek() == "[" else self._read_range())
        self.read_character()
        result = sets.complement_set(())
        for operand in filter(None, operands):
            result = sets.intersect_sets(result, sets.merge_ranges(part for item in operand for part in item))
        return sets.complement_set(result) if is_negated else result

    def _read_range(self) -> CharacterSet:
        first = last = self._read_item()
        if not isinstance(first, int):
            return first
        if self.read_match(r"-(?![\[\]])"):
            last = self._read_item()
        if not isinstance(last, int) or last < first:
            self.raise_invalid("a character range is illegal")
        return self._apply_case_flags(((first, last),))

    def _read_item(self) -> int | CharacterSet:
        """Read a code point, or a named class."""
        character = self.read_character()
        if character != "\\":
            return ord(character)
        if match := self.read_match(r"([pP])(?:\{([^}]+)\}|([A-Za-z]))"):
            characters = self._load_property(match[2] or match[3])
            return sets.complement_set(characters) if match[1] == "P" else characters
        if (code := self._read_numeric_escape()) is not None:
            return code
        character = self.read_character()
        if (shorthand := sets.find_shorthand_class(character)) is not None:
            return shorthand
        if character in "NXG":
            self.raise_unsupported(f"the escape \\{character}")
        if character.isascii() and character.isalnum() and character not in _CONTROL_ESCAPES:
            self.raise_invalid(f"the escape \\{character} is illegal")
        return _CONTROL_ESCAPES.get(character, ord(character))

    def _read_numeric_escape(self) -> int | None:
        if match := self.read_match(rf"u([dD][89abAB]{_HEX}{{2}})\\u([dD][c-fC-F]{_HEX}{{2}})"):
            return ord(bytes.fromhex(match[1] + match[2]).decode("utf-16-be"))
        if match := self.read_match(rf"u({_HEX}{{4}})|x({_HEX}{{2}})|x\{{({_HEX}+)\}}"):
            code = int(match[1] or match[2] or match[3], 16)
            return code if code <= sys.maxunicode else self.raise_invalid("a code point is too large")
        if match := self.read_match("0([0-3][0-7]{2}|[0-7]{1,2})"):
            return int(match[1], 8)
        if match := self.read_match("c(.)"):
            return ord(match[1]) ^ 64
        return None

    def _load_property(self, name: str) -> CharacterSet:
        if "i" in self.flags and name.removeprefix("Is") in ("Lu", "Ll", "Lt"):
            return sets.merge_ranges(
                part for key in ("Lu", "Ll", "Lt") for part in sets.load_property_class(key)
            )
        return sets.load_property_class(_CASED_CLASSES.get(name, name) if "i" in self.flags else name)

    def _apply_case_flags(self, characters: CharacterSet) -> CharacterSet:
        return sets.add_other_cases(characters, "u" in self.flags) if "i" in self.flags else characters


def _expand_quotation(match: re.Match[str]) -> str:
    return match[0] if match[1] is None else "".join(f"\\x{{{ord(character):x}}}" for character in match[1])
