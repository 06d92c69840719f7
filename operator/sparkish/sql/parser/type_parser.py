"""The productions for data types and DDL schemas."""

from pyspark.sql import types

from sparkish.errors import UnsupportedError
from sparkish.sql.parser.intervals import INTERVAL_FIELDS, build_interval_type
from sparkish.sql.parser.token_parser import END, TokenParser
from sparkish.sql.parser.type_names import DECIMAL_NAMES, SIMPLE_TYPES, build_decimal_type
from sparkish.sql.types.constants import TIMESTAMP_NTZ

_SIZED_TYPES = {"CHAR": types.CharType, "CHARACTER": types.CharType, "VARCHAR": types.VarcharType}
_UNSUPPORTED_TYPES = ("TIME", "GEOMETRY", "GEOGRAPHY")


class TypeParser(TokenParser):
    def parse_data_type(self) -> types.DataType:
        name = self.parse_identifier().upper()
        if name in ("ARRAY", "MAP", "STRUCT"):
            return self._parse_complex_type(name)
        if name in DECIMAL_NAMES and self.accept("("):
            precision, scale = self.parse_integer(), self.parse_integer() if self.accept(",") else 0
            self.expect(")")
            return build_decimal_type(precision, scale)
        if name in _SIZED_TYPES:
            if self.peek() != "(":
                self.reject("DATATYPE_MISSING_SIZE", f"The type {name} needs a length, as in {name}(10).")
            length = self.parse_parenthesized(self.parse_integer)
            if self.accept("COLLATE"):
                self.parse_default_collation()
            return _SIZED_TYPES[name](length)
        if name == "INTERVAL" and (start := self.accept_any(INTERVAL_FIELDS)):
            return build_interval_type(
                start, self.expect_any(*INTERVAL_FIELDS) if self.accept("TO") else None
            )
        if name == "STRING" and self.accept("COLLATE"):
            self.parse_default_collation()
        if name == "TIMESTAMP" and self.accept("WITHOUT", "TIME", "ZONE"):
            return TIMESTAMP_NTZ
        if name == "TIMESTAMP":
            self.accept("WITH", "LOCAL", "TIME", "ZONE")
        if name in _UNSUPPORTED_TYPES:
            raise UnsupportedError(f"The data type {name} is not supported.")
        if name not in SIMPLE_TYPES or self.peek() == "(":
            self.reject("UNSUPPORTED_DATATYPE", f'The data type "{name}" is unknown, or has no parameters.')
        return SIMPLE_TYPES[name]

    def parse_default_collation(self) -> None:
        name = self.parse_multipart_name()[-1].upper()
        if name != "UTF8_BINARY":
            raise UnsupportedError(f"The collation {name} is not supported.")

    def parse_fields(self) -> types.StructType:
        return types.StructType(list(self.parse_list(self._parse_field_definition)))

    def parse_type_or_fields(self) -> types.DataType:
        """Parse a data type, or the fields of a struct without `STRUCT<>`."""
        is_type = self.peek(1) in (END, "(", "<", "<>", "COLLATE", "WITH", "WITHOUT") or (
            self.peek() == "INTERVAL" and self.peek(1) in INTERVAL_FIELDS
        )
        return self.parse_data_type() if is_type else self.parse_fields()

    def _parse_complex_type(self, name: str) -> types.DataType:
        if name == "STRUCT" and (self.accept("<>") or self.accept("<", ">")):
            return types.StructType([])
        if not self.accept("<"):
            self.reject(f"INCOMPLETE_TYPE_DEFINITION.{name}", f"The type {name} needs parameters in <>.")
        data_type: types.DataType
        if name == "STRUCT":
            data_type = self.parse_fields()
        elif name == "ARRAY":
            data_type = types.ArrayType(self.parse_data_type())
        else:
            key_type = self.parse_data_type()
            self.expect(",")
            data_type = types.MapType(key_type, self.parse_data_type())
        self.expect(">")
        return data_type

    def _parse_field_definition(self) -> types.StructField:
        name = self.parse_identifier()
        self.accept(":")
        data_type = self.parse_data_type()
        is_nullable = not self.accept("NOT", "NULL")
        metadata = {"comment": self.parse_string()} if self.accept("COMMENT") else {}
        return types.StructField(name, data_type, is_nullable, metadata)
