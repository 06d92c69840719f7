"""Divides CSV records into fields, one record at a time. It defines the result for any text.

Spark accepts every record. A quote that is neither escaped nor closing makes the field an unquoted one, which
keeps its quotes and ends at the next separator.
"""

import re

from sparkish.sql.functions.java_strings import JAVA_WHITESPACE
from sparkish.sql.functions.records.settings import CsvDialect


class CsvScanner:
    """Reads the records of `dialect`. A `line_end` of None makes each text one record."""

    def __init__(self, dialect: CsvDialect, line_end: str | None) -> None:
        self._dialect = dialect
        self._line_end = line_end
        field_end = "|".join(re.escape(text) for text in (dialect.separator, line_end) if text)
        self._field_end = re.compile(rf"{field_end}|\Z")
        self._whitespace = re.compile(rf"(?:(?!{field_end})[\x00-\x20])*")
        self._special_character = re.compile(rf"[{re.escape(dialect.quote + dialect.escape or chr(0))}]|\Z")

    def split_record(self, text: str) -> list[str | None]:
        """Return the fields of `text`. An empty field is None, unless it is quoted."""
        dialect = self._dialect
        if dialect.trims_leading or dialect.trims_trailing or (dialect.quote and dialect.quote in text):
            return self.read_record(text, 0)[0]
        return [field or None for field in text.split(dialect.separator)]

    def read_record(self, text: str, position: int) -> tuple[list[str | None], int]:
        """Return the fields of the record at `position`, and the position of its line end or of the end."""
        dialect = self._dialect
        fields: list[str | None] = []
        while True:
            if dialect.trims_leading:
                position = self._skip_whitespace(text, position)
            # A quote that ends the text is an ordinary character.
            if dialect.quote and text.startswith(dialect.quote, position, len(text) - 1):
                value, position = self._read_quoted(text, position + 1)
                fields.append(value)
            else:
                value, position = self._read_unquoted(text, position)
                fields.append(value or None)
            if not text.startswith(dialect.separator, position):
                return fields, position
            position += len(dialect.separator)

    def _read_unquoted(self, text: str, position: int, prefix: str = "") -> tuple[str, int]:
        end = self._find_position(self._field_end, text, position)
        value = prefix + text[position:end]
        return (value.rstrip(JAVA_WHITESPACE) if self._dialect.trims_trailing else value), end

    def _read_quoted(self, text: str, position: int) -> tuple[str, int]:
        """Return the value that starts at `position`, after its opening quote, and the position after it."""
        quote, escape = self._dialect.quote, self._dialect.escape
        # `pending` is a quote or an escape character whose meaning depends on the next character.
        value = pending = ""
        while position < len(text):
            character = text[position]
            if pending == quote and (character not in (quote, escape) or self._is_field_end(text, position)):
                return self._read_after_quote(text, position, value)
            if character not in (quote, escape):
                end = self._find_position(self._special_character, text, position)
                value, pending, position = value + pending + text[position:end], "", end
                if end < len(text):
                    pending, position = text[end], end + 1
            elif pending == quote != character:
                value, pending, position = self._read_after_unescaped_quote(text, position, value + quote)
            else:
                value, pending = self._resolve_pair(value, pending, character)
                position += 1
        return value, position

    def _read_after_unescaped_quote(self, text: str, position: int, value: str) -> tuple[str, str, int]:
        """Continue at an escape character that follows an unescaped quote, and then skip the field's end.

        Return the value, the pending character and the position at which the quoted field continues.
        """
        quote, escape = self._dialect.quote, self._dialect.escape
        pending = text[position]
        while not self._is_field_end(text, position):
            character = text[position]
            if pending == quote and character == escape:
                value, pending, position = self._read_after_unescaped_quote(text, position, value + quote)
                continue
            if pending == quote != character:
                value += quote
            if character in (quote, escape):
                value, pending = self._resolve_pair(value, pending, character)
            else:
                value, pending = value + character, ""
            position += 1
        return value, "", min(position + 1, len(text))

    def _resolve_pair(self, value: str, pending: str, character: str) -> tuple[str, str]:
        """Return the value and the pending character after `character`, a quote or an escape character."""
        quote, escape = self._dialect.quote, self._dialect.escape
        if pending and pending == (self._dialect.escape_escape if character == escape != quote else escape):
            return value + character, ""
        return value + pending, character

    def _read_after_quote(self, text: str, position: int, value: str) -> tuple[str, int]:
        """Finish a value after a quote, which is the closing one if only whitespace follows in the field."""
        end = self._skip_whitespace(text, position)
        if self._is_field_end(text, end):
            return value, end
        quote = self._dialect.quote
        prefix = quote + value + quote
        has_second_quote = end > position and text[end] != quote and text.startswith(quote, end + 1)
        if (
            has_second_quote
            and not self._line_end
            and self._find_position(self._field_end, text, end) == len(text)
        ):
            # At the end of the text, Spark repeats such a quote.
            return prefix + text[position:] + quote, len(text)
        return self._read_unquoted(text, position, prefix)

    def _is_field_end(self, text: str, position: int) -> bool:
        return self._field_end.match(text, position) is not None

    def _skip_whitespace(self, text: str, position: int) -> int:
        match = self._whitespace.match(text, position)
        return match.end() if match else position

    @staticmethod
    def _find_position(pattern: re.Pattern[str], text: str, position: int) -> int:
        match = pattern.search(text, position)
        return match.start() if match else len(text)
