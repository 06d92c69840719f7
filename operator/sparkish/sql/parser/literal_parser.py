"""The productions for literals."""

import re
import struct
import sys
from decimal import Decimal

from pyspark.sql.types import DataType

from sparkish.errors import UnsupportedError
from sparkish.sql.parser import intervals
from sparkish.sql.parser.tokenizer import NUMBER_PATTERN, NUMBER_TOKEN, STRING_TOKEN
from sparkish.sql.parser.type_names import SIMPLE_TYPES, build_decimal_type
from sparkish.sql.parser.type_parser import TypeParser
from sparkish.sql.syntax import expressions as ex
from sparkish.sql.types import constants as types

KEYWORD_LITERALS = {
    "NULL": ex.Literal(None, types.NULL),
    "TRUE": ex.Literal(True, types.BOOLEAN),
    "FALSE": ex.Literal(False, types.BOOLEAN),
}
# For each suffix, the types that an integer may have, with their sizes in bits.
_INTEGER_TYPES: dict[str, tuple[tuple[DataType, int], ...]] = {
    "": ((types.INT, 32), (types.LONG, 64)),
    "Y": ((types.BYTE, 8),),
    "S": ((types.SHORT, 16),),
    "L": ((types.LONG, 64),),
}
_MAX_FLOAT = 3.4028234663852886e38


class LiteralParser(TypeParser):
    def parse_optional_literal(self) -> ex.Expression | None:
        key = self.peek()
        if key == NUMBER_TOKEN or (key == "-" and self.peek(1) == NUMBER_TOKEN):
            return self.parse_number()
        if key == STRING_TOKEN:
            return ex.Literal(self.parse_string(), types.STRING)
        if key in KEYWORD_LITERALS:
            self.consume()
            return KEYWORD_LITERALS[key]
        if key in ("?", ":"):
            return self.parse_parameter()
        if key == "INTERVAL" and self._is_at_interval_term(1):
            self.consume()
            return self.parse_interval()
        if self.peek(1) == STRING_TOKEN and self.is_at_identifier() and key != "CASE":
            return self._parse_typed_literal()
        return None

    def parse_number(self) -> ex.Literal:
        # The sign is part of the literal, so that the minimum of each type has that type.
        sign = "-" if self.accept("-") else ""
        self.expect(NUMBER_TOKEN)
        match = NUMBER_PATTERN.fullmatch(self.get_previous_text().upper())
        assert match
        if match["integer"]:
            literal = _build_integer(sign + match["integer"], match["integer_suffix"])
        elif match["suffix"] == "BD" or not (match["suffix"] or "E" in match["real"]):
            literal = _build_decimal(sign + match["real"])
        else:
            literal = _build_float(sign + match["real"], match["suffix"])
        return literal or self.reject(
            "INVALID_NUMERIC_LITERAL_RANGE", f"The literal {sign}{match[0]} is out of the range of its type."
        )

    def parse_interval(self) -> ex.Literal:
        """Parse what follows `INTERVAL`."""
        terms: list[tuple[str, str]] = []
        while self._is_at_interval_term(0):
            is_negated = self.accept_any(("+", "-")) == "-"
            quantity, unit = self.consume(), self.peek()
            self.consume()
            if not terms and self.accept("TO"):
                end = self.expect_any(*intervals.INTERVAL_FIELDS)
                return intervals.build_range_interval(quantity, is_negated, unit, end)
            terms.append((_negate_quantity(quantity) if is_negated else quantity, unit))
        return intervals.build_multi_unit_interval(terms)

    def _is_at_interval_term(self, offset: int) -> bool:
        offset += self.peek(offset) in ("+", "-")
        return (
            self.peek(offset) in (NUMBER_TOKEN, STRING_TOKEN)
            and self.peek(offset + 1) in intervals.INTERVAL_UNITS
        )

    def _parse_typed_literal(self) -> ex.Expression:
        type_name = self.consume().upper()
        text = self.parse_string()
        if type_name in ("DATE", "TIMESTAMP", "TIMESTAMP_LTZ", "TIMESTAMP_NTZ"):
            return ex.DatetimeLiteral(text, SIMPLE_TYPES[type_name])
        if type_name == "INTERVAL":
            return intervals.build_text_interval(text)
        if type_name == "TIME":
            raise UnsupportedError("The data type TIME is not supported.")
        if type_name != "X":
            self.reject("UNSUPPORTED_TYPED_LITERAL", f'"{type_name}" is not a type of literal.')
        if not re.fullmatch("[0-9a-fA-F]*", text):
            self.reject("INVALID_TYPED_LITERAL", f"'{text}' is not a hexadecimal literal.")
        return ex.Literal(bytes.fromhex("0" * (len(text) % 2) + text), types.BINARY)


def _build_integer(text: str, suffix: str) -> ex.Literal | None:
    value = Decimal(text)
    for data_type, bit_count in _INTEGER_TYPES[suffix]:
        if -(1 << bit_count - 1) <= value < 1 << bit_count - 1:
            return ex.Literal(int(value), data_type)
    return None if suffix else _build_decimal(text)


def _build_decimal(text: str) -> ex.Literal:
    value = Decimal(text)
    _, digits, exponent = value.as_tuple()
    assert isinstance(exponent, int)
    scale = max(-exponent, 0)
    data_type = build_decimal_type(max(len(digits) + max(exponent, 0), scale), scale)
    return ex.Literal(Decimal(f"{value or value.copy_abs():f}"), data_type)


def _build_float(text: str, suffix: str) -> ex.Literal | None:
    value = float(text)
    if abs(value) > (_MAX_FLOAT if suffix == "F" else sys.float_info.max):
        return None
    if suffix == "F":
        return ex.Literal(struct.unpack("f", struct.pack("f", value))[0], types.FLOAT)
    return ex.Literal(value, types.DOUBLE)


def _negate_quantity(quantity: str) -> str:
    return quantity[1:] if quantity.startswith("-") else f"-{quantity}"
