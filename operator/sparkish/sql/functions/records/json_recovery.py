"""The partial value of a JSON record with a syntax error.

Spark converts tokens as it reads them. An error inside a field makes that field null, and reading resumes
after the rejected character. The result thus depends on how much text each error consumes.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

from pyspark.sql import types

from sparkish.sql.functions.records.json_syntax import JsonArray, JsonNumber, JsonObject, JsonReader
from sparkish.sql.functions.records.settings import JsonSyntax

_Token = Literal["{", "}", "[", "]", "name", "string", "scalar"] | None
# Converts a parsed value other than null to the given type, or returns None for a mismatch.
ValueConverter = Callable[[types.DataType, Any], Any]

_CLOSERS = {"{": "}", "[": "]"}
_KEYWORDS = {"t": "true", "f": "false", "n": "null", "N": "NaN", "I": "Infinity"}
_IDENTIFIER = re.compile(r"[\w$\x00-\x08\x0e-\x1b\x7f]*")
_SIGNED_WORD = re.compile(r"[+-](?:INF|Infinity)")
_NUMBER_PREFIX = re.compile(r"-?([0-9]*)(\.[0-9]*)?([eE][+-]?[0-9]*)?")
_INCOMPLETE_UNICODE_ESCAPE = re.compile(r"\\u[0-9a-fA-F]{0,3}")


@dataclass(slots=True)
class _Container:
    opener: str
    # The name of the current member of an object.
    name: str | None = None
    has_items: bool = False


class _Tokenizer(JsonReader):
    """Yields tokens, also after a `ValueError`. Spark tokenizes bytes and characters slightly differently."""

    def __init__(self, text: str, syntax: JsonSyntax, reads_bytes: bool) -> None:
        super().__init__(text, syntax)
        self._reads_bytes = reads_bytes
        self._containers = [_Container("")]
        # The token after the current name. It is read with the name, and is None if that failed.
        self._pending_token: _Token = None
        # Whether the position is at the opening quote of a string token.
        self._has_unread_string = False
        self._value: Any = None
        self.token: _Token = None

    def get_name(self) -> str | None:
        """Return the name of the member that the current token belongs to."""
        return self._containers[-2 if self.token in _CLOSERS else -1].name

    def advance(self) -> _Token:
        if self.token == "name":
            token, self._pending_token = self._pending_token, None
        else:
            token = self._read_token()
        if token in _CLOSERS:
            self._containers.append(_Container(token))
        self.token = token
        return token

    def read_current_value(self) -> Any:
        """Return the value that starts at the current token, as `JsonReader` does."""
        if self.token in _CLOSERS:
            start = self._position - 1
            container = self._read_items()
            container.source = self._text[start : self._position]
            return container
        if self._has_unread_string:
            self._has_unread_string, self._value = False, None
            self._value = self._scan_string()
        if self.token in ("string", "scalar"):
            return self._value
        # After an error in an array, its closing bracket is the source text of the same field.
        return self.token if self.token and self._reads_bytes else self._raise_malformed()

    def skip_children(self) -> None:
        if self.token in _CLOSERS:
            self._read_items()

    def _read_items(self) -> JsonObject | JsonArray:
        container = JsonObject() if self.token == "{" else JsonArray()
        while self.advance() not in _CLOSERS.values():
            if self.token != "name":
                name, value = self.get_name(), self.read_current_value()
                container.append((name, value) if isinstance(container, JsonObject) else value)  # type: ignore[arg-type]
        return container

    def _read_token(self) -> _Token:
        if self._has_unread_string:
            self._has_unread_string = False
            self._scan_string()
        container, character = self._containers[-1], self._peek()
        if not character:
            return self._raise_malformed() if container.opener else None
        if character == "/":
            # An invalid comment does not count as an item.
            self._fail_after(self._position + 1)
        if character in ("}", "]"):
            self._consume(_CLOSERS.get(container.opener, ""))
            self._containers.pop()
            return "}" if character == "}" else "]"
        needs_comma, container.has_items = container.has_items and container.opener, True
        if needs_comma:
            self._consume(",")
        if container.opener != "{":
            return self._read_value_token()
        container.name, self.token = self._read_name(), "name"
        self._consume(":")
        self._pending_token = self._read_value_token()
        return "name"

    def _read_name(self) -> str:
        if self._peek() in self._quotes:
            return self._scan_string()
        if self._syntax.allows_unquoted_names:
            with suppress(ValueError):
                return self._read_word()
        self._fail_after(self._position + 1)

    def _read_value_token(self) -> _Token:
        character = self._peek()
        if character in _CLOSERS:
            self._position += 1
            return "{" if character == "{" else "["
        if character == '"':
            self._has_unread_string = True
            return "string"
        self._value = self._scan_string() if character in self._quotes else self._scan_scalar(character)
        return "scalar"

    def _scan_scalar(self, character: str) -> Any:
        start = self._position
        if match := _SIGNED_WORD.match(self._text, start):
            return self._scan_word(match[0])
        if character == "+":
            self._fail_after(start + 2)
        if character and character in "-0123456789":
            return self._scan_number()
        if character.isalpha() or character in ("_", "$"):
            return self._scan_word(_KEYWORDS.get(character))
        self._fail_after(start + 1)

    def _scan_word(self, expected: str | None) -> Any:
        start = self._position
        end = self._find_end(_IDENTIFIER, start + 1)
        if self._text[start:end] != expected:
            self._fail_after(end + self._reads_bytes)
        self._position = end
        return JsonReader(self._text[start:end], self._syntax).read_value()

    def _scan_number(self) -> JsonNumber:
        match = _NUMBER_PREFIX.match(self._text, self._position)
        assert match
        digits, fraction, exponent = match.groups()
        if not digits or (digits[0] == "0" and digits != "0" and not self._syntax.allows_leading_zeros):
            self._fail_after(match.start(1) + 1)
        if fraction == "." or (exponent and not exponent[-1].isdigit()):
            consumes_next = self._reads_bytes or digits.startswith("0")
            self._fail_after(match.end(2 if fraction == "." else 3) + consumes_next)
        self._position = match.end()
        number: JsonNumber = JsonReader(match[0], self._syntax).read_value()
        return number

    def _scan_string(self) -> str:
        """Return the string at the position, or fail after its first invalid character."""
        start = self._position
        with suppress(ValueError):
            return self._read_string()
        position = start + 1
        while position < len(self._text):
            character = self._text[position]
            if character < " " and not self._syntax.allows_control_characters:
                break
            if character == "\\":
                escape = self._text[
                    position : position + (6 if self._text.startswith("\\u", position) else 2)
                ]
                try:
                    JsonReader(f'"{escape}"', self._syntax).read_value()
                except ValueError:
                    position = max(position + 1, self._find_end(_INCOMPLETE_UNICODE_ESCAPE, position))
                    break
                position += len(escape) - 1
            position += 1
        self._fail_after(position + 1)

    def _consume(self, expected: str) -> None:
        if self._peek() != expected:
            self._fail_after(self._position + 1)
        self._position += 1

    def _find_end(self, pattern: re.Pattern[str], position: int) -> int:
        match = pattern.match(self._text, position)
        return match.end() if match else position

    def _fail_after(self, position: int) -> NoReturn:
        self._position = min(position, len(self._text))
        self._raise_malformed()


class PartialReader:
    """Converts one malformed `text`. `convert_value` converts the values of atomic types."""

    def __init__(
        self, text: str, syntax: JsonSyntax, reads_bytes: bool, convert_value: ValueConverter
    ) -> None:
        self._tokens = _Tokenizer(text, syntax, reads_bytes)
        self._convert_value = convert_value

    def read_document(self, data_type: types.DataType) -> Any:
        """Return the value as in `Literal`, or None. An array of structs also accepts a single object."""
        element_type = getattr(data_type, "elementType", None)
        with suppress(ValueError, RecursionError):
            if self._tokens.advance() == "{" and isinstance(element_type, types.StructType):
                return (self._read_struct(element_type),)
            return self._read_value(data_type)
        return None

    def _read_value(self, data_type: types.DataType) -> Any:
        tokens = self._tokens
        token = tokens.advance() if tokens.token == "name" else tokens.token
        match token, data_type:
            case None, _:
                return None
            case "{", types.StructType():
                return self._read_struct(data_type)
            case "{", types.MapType():
                return self._read_map(data_type)
            case "[", types.ArrayType():
                items = []
                while tokens.advance() not in ("]", None):
                    items.append(self._read_value(data_type.elementType))
                return tuple(items)
            case "{" | "[", _ if not isinstance(data_type, types.StringType):
                raise ValueError(f"A JSON container is not a value of {data_type.simpleString()}.")
        value = tokens.read_current_value()
        result = None if value is None else self._convert_value(data_type, value)
        if result is None and value is not None:
            raise ValueError(f"{value!r} is not a value of {data_type.simpleString()}.")
        return result

    def _read_struct(self, data_type: types.StructType) -> tuple[Any, ...]:
        tokens, row = self._tokens, [None] * len(data_type)
        indexes: dict[str | None, int] = {name: index for index, name in enumerate(data_type.names)}
        while tokens.advance() not in ("}", None):
            if (index := indexes.get(tokens.get_name())) is not None:
                with suppress(ValueError):
                    row[index] = self._read_value(data_type[index].dataType)
                    continue
            tokens.skip_children()
        return tuple(row)

    def _read_map(self, data_type: types.MapType) -> tuple[Any, ...]:
        tokens, entries, is_complete = self._tokens, {}, True
        while tokens.advance() not in ("}", None):
            name = tokens.get_name()
            try:
                entries[name] = self._read_value(data_type.valueType)
            except ValueError:
                is_complete = False
                tokens.skip_children()
        if not is_complete:
            raise ValueError(f"A key of {data_type.simpleString()} has no value.")
        return tuple(entries.items())
