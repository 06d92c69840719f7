"""Parses JSON text as Spark does: with its extensions, and ignoring whatever follows the first value.

A value is None, a bool, a str, a `JsonNumber`, a list, or a `JsonObject`.
"""

import json
import math
import re
from decimal import Decimal
from typing import Any, NoReturn

from sparkish.errors import UnsupportedError
from sparkish.sql.functions.records.settings import JsonSyntax

JSON_WHITESPACE = " \t\r\n"
_ESCAPES = {'"': '"', "\\": "\\", "/": "/", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|(.))", re.DOTALL)
_STRINGS = {quote: re.compile(rf"(?:[^{quote}\\]|\\.)*+{quote}", re.DOTALL) for quote in "\"'"}
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f]")
_WHITESPACE = re.compile(r"[ \t\r\n]*")
_WHITESPACE_OR_COMMENTS = re.compile(r"(?:[ \t\r\n]|//[^\r\n]*|/\*.*?\*/)*", re.DOTALL)
_NUMBER = re.compile(r"(-?)([0-9]+)((?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?)")
_WORD = re.compile(r"[\w$@#*+-]+")
_KEYWORDS = {"null": None, "true": True, "false": False}
NON_NUMERIC_NUMBERS = {
    "NaN": float("nan"),
    **dict.fromkeys(["Infinity", "+Infinity", "+INF"], float("inf")),
    **dict.fromkeys(["-Infinity", "-INF"], float("-inf")),
}
_MAX_DEPTH = 200


class JsonNumber(str):
    """The text of a number."""

    __slots__ = ()

    @property
    def is_integer(self) -> bool:
        return self.lstrip("-").isdigit()


class JsonObject(list[tuple[str, Any]]):
    """The members of an object, in order and with any duplicate names."""

    # The object's text in the document, if `JsonReader` parsed it.
    source: str | None = None


class JsonArray(list[Any]):
    """An array that `JsonReader` parsed."""

    source: str


# `int` rejects the names of special numbers, which are left to `JsonReader`.
_DECODER = json.JSONDecoder(
    object_pairs_hook=JsonObject, parse_int=JsonNumber, parse_float=JsonNumber, parse_constant=int
)


def parse_json(text: str, syntax: JsonSyntax) -> Any:
    """Return the first value in `text`, or raise `ValueError`."""
    # An escaped surrogate may be unpaired, which `JsonReader` handles.
    if text.startswith(("{", "[")) and "\\ud" not in text.lower():
        try:
            return _DECODER.raw_decode(text)[0]
        except (ValueError, RecursionError):
            pass  # The text may use an extension.
    return JsonReader(text, syntax).read_value()


def is_array(value: Any) -> bool:
    return isinstance(value, list) and not isinstance(value, JsonObject)


def is_blank(text: str) -> bool:
    return not text.strip(JSON_WHITESPACE)


def format_json(value: Any) -> str:
    """Return `value` without whitespace, and with fractional numbers as Java prints them."""
    if isinstance(value, JsonObject):
        return "{" + ",".join(f"{format_json(name)}:{format_json(item)}" for name, item in value) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(format_json, value))}]"
    if isinstance(value, JsonNumber):
        return _format_number(value)
    text = json.dumps(value, ensure_ascii=False)
    return _ESCAPE.sub(lambda match: f"\\u{match[1].upper()}" if match[1] else match[0], text)


def convert_to_double(number: str) -> float:
    return NON_NUMERIC_NUMBERS[number] if number in NON_NUMERIC_NUMBERS else float(number)


def _format_number(number: JsonNumber) -> str:
    if number.is_integer:
        return "0" if number == "-0" else number
    value = convert_to_double(number)
    if not math.isfinite(value):
        return f'"{json.dumps(value)}"'
    if value == 0 or 1e-3 <= abs(value) < 1e7:
        return repr(value)
    mantissa, exponent = f"{Decimal(repr(value)).normalize():E}".split("E")
    return f"{mantissa}{'' if '.' in mantissa else '.0'}E{int(exponent)}"


class JsonReader:
    """A parser of one text that accepts the extensions in `syntax`, and records each container's source."""

    def __init__(self, text: str, syntax: JsonSyntax) -> None:
        self._text = text
        self._syntax = syntax
        self._whitespace = _WHITESPACE_OR_COMMENTS if syntax.allows_comments else _WHITESPACE
        self._quotes = ('"', "'") if syntax.allows_single_quotes else ('"',)
        self._position = 0

    def read_value(self, depth: int = 0) -> Any:
        character = self._peek()
        if character in self._quotes:
            return self._read_string()
        if character in ("{", "["):
            return self._read_container(depth + 1)
        if number := _NUMBER.match(self._text, self._position):
            return self._read_number(number, depth)
        word = self._read_word()
        if word in NON_NUMERIC_NUMBERS and self._syntax.allows_non_numeric_numbers:
            return JsonNumber(word)
        return _KEYWORDS[word] if word in _KEYWORDS else self._raise_malformed()

    def _read_container(self, depth: int) -> JsonObject | JsonArray:
        if depth > _MAX_DEPTH:
            raise UnsupportedError(f"JSON that is nested more than {_MAX_DEPTH} deep is not supported.")
        start, is_object = self._position, self._peek() == "{"
        container, closer = (JsonObject(), "}") if is_object else (JsonArray(), "]")
        self._position += 1
        while self._peek() != closer:
            if container:
                self._expect(",")
            if is_object:
                is_quoted = self._peek() in self._quotes or not self._syntax.allows_unquoted_names
                name = self._read_string() if is_quoted else self._read_word()
                self._expect(":")
                container.append((name, self.read_value(depth)))
            else:
                container.append(self.read_value(depth))
        self._position += 1
        container.source = self._text[start : self._position]
        return container

    def _read_string(self) -> str:
        quote = self._peek()
        match = _STRINGS[quote].match(self._text, self._position + 1) if quote in self._quotes else None
        if match is None or (
            not self._syntax.allows_control_characters and _CONTROL_CHARACTER.search(match[0])
        ):
            self._raise_malformed()
        self._position = match.end()
        value = _ESCAPE.sub(self._resolve_escape, match[0][:-1])
        # Pairs of surrogates are combined. As in Java, an unpaired one becomes a question mark.
        return (
            value.encode("utf-16", "surrogatepass")
            .decode("utf-16", "surrogatepass")
            .encode(errors="replace")
            .decode()
        )

    def _resolve_escape(self, match: re.Match[str]) -> str:
        if match[1]:
            return chr(int(match[1], 16))
        if match[2] in _ESCAPES:
            return _ESCAPES[match[2]]
        is_allowed = match[2] in self._quotes or (self._syntax.allows_any_escape and match[2] != "u")
        return match[2] if is_allowed else self._raise_malformed()

    def _read_number(self, match: re.Match[str], depth: int) -> JsonNumber:
        sign, digits, rest = match.groups()
        self._position = match.end()
        has_leading_zero = len(digits) > 1 and digits.startswith("0")
        is_delimited = depth or is_blank(self._text[self._position : self._position + 1])
        if not is_delimited or (has_leading_zero and not self._syntax.allows_leading_zeros):
            self._raise_malformed()
        return JsonNumber(sign + (digits.lstrip("0") or "0") + rest)

    def _read_word(self) -> str:
        match = _WORD.match(self._text, self._position) or self._raise_malformed()
        self._position = match.end()
        return match[0]

    def _peek(self) -> str:
        """Skip whitespace, and return the next character, or an empty string at the end."""
        if match := self._whitespace.match(self._text, self._position):
            self._position = match.end()
        return self._text[self._position : self._position + 1]

    def _expect(self, character: str) -> None:
        if self._peek() != character:
            self._raise_malformed()
        self._position += 1

    def _raise_malformed(self) -> NoReturn:
        raise ValueError(f"The JSON text is malformed at character {self._position}.")
