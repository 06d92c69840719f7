"""The token cursor, and the productions for identifiers, strings and lists."""

from collections.abc import Callable, Container, Mapping
from typing import NoReturn, TypeVar

from sparkish.sql.errors import AnalysisError, ParseError
from sparkish.sql.parser.names import split_multipart_name
from sparkish.sql.parser.tokenizer import NUMBER_TOKEN, STRING_TOKEN, Token, may_contain_secret, tokenize
from sparkish.sql.syntax import expressions as ex

_T = TypeVar("_T")

END = "<end>"
# The number of `END` tokens after the last token, which bounds how far `peek` may look.
_MAX_LOOKAHEAD = 8


class TokenParser:
    """A cursor over one text. Productions match a token's key, which is `END` after the last token."""

    def __init__(self, text: str, parameters: Mapping[str | int, ex.Expression] | None = None) -> None:
        self.sql = text
        self.parameters = parameters or {}
        self._tokens = tokenize(text)
        while self._tokens and self._tokens[-1].key == ";":
            self._tokens.pop()
        self._end_index, end_position = len(self._tokens), len(text.rstrip())
        self._tokens += [Token(END, "", end_position, end_position, False)] * _MAX_LOOKAHEAD
        self.keys = [token.key for token in self._tokens]
        self._closing_indexes = _match_parentheses(self.keys)
        self._index = 0

    def get_previous_text(self) -> str:
        return self._tokens[self._index - 1].text

    def peek(self, offset: int = 0) -> str:
        return self.keys[self._index + offset]

    def is_at(self, *keys: str) -> bool:
        index = self._index
        return self.keys[index] == keys[0] and tuple(self.keys[index : index + len(keys)]) == keys

    def is_at_identifier(self, offset: int = 0) -> bool:
        return self._tokens[self._index + offset].is_identifier

    def find_closing_offset(self, offset: int = 0) -> int:
        """Return the offset of the parenthesis that closes the one at `offset`, or else that of the end."""
        return self._closing_indexes.get(self._index + offset, self._end_index) - self._index

    def consume(self) -> str:
        """Advance by one token, and return its text."""
        self._index += 1
        return self.get_previous_text()

    def accept(self, *keys: str) -> bool:
        """Consume the sequence `keys` if it is next."""
        if not self.is_at(*keys):
            return False
        self._index += len(keys)
        return True

    def accept_any(self, keys: Container[str]) -> str | None:
        """Consume and return the next key if it is one of `keys`."""
        key = self.keys[self._index]
        if key not in keys:
            return None
        self._index += 1
        return key

    def expect(self, *keys: str) -> None:
        for key in keys:
            if not self.accept(key):
                self.raise_syntax_error(key)

    def expect_any(self, *keys: str) -> str:
        return self.accept_any(keys) or self.raise_syntax_error(" or ".join(keys))

    def expect_end(self) -> None:
        if self.peek() != END:
            self.raise_syntax_error("the end of the text")

    def raise_syntax_error(self, expected: str) -> NoReturn:
        token = self._tokens[self._index]
        found = "the end of the text" if token.key == END else f"'{self.sql[token.start : token.end]}'"
        if self.peek() != END and may_contain_secret(self.sql):
            found = "a token"
        self.reject("PARSE_SYNTAX_ERROR", f"Syntax error at {found}: expected {expected}.")

    def reject(self, condition: str, message: str) -> NoReturn:
        """Raise a `ParseError` that shows the line of the current token."""
        position = self._tokens[self._index].start
        line_number = self.sql.count("\n", 0, position) + 1
        column = position - self.sql.rfind("\n", 0, position) - 1
        if may_contain_secret(self.sql):
            raise ParseError(condition, f"{message} (line {line_number}, pos {column})")
        start = max(0, column - 80)
        excerpt = self.sql.split("\n")[line_number - 1][start : column + 80]
        raise ParseError(
            condition, f"{message} (line {line_number}, pos {column})\n{excerpt}\n{' ' * (column - start)}^"
        )

    def parse_list(self, parse_item: Callable[[], _T]) -> tuple[_T, ...]:
        """Parse one or more comma-separated items."""
        items = [parse_item()]
        while self.accept(","):
            items.append(parse_item())
        return tuple(items)

    def parse_parenthesized(self, parse_content: Callable[[], _T]) -> _T:
        self.expect("(")
        content = parse_content()
        self.expect(")")
        return content

    def parse_parenthesized_list(
        self, parse_item: Callable[[], _T], *, may_be_empty: bool = False
    ) -> tuple[_T, ...]:
        if may_be_empty and self.accept("(", ")"):
            return ()
        return self.parse_parenthesized(lambda: self.parse_list(parse_item))

    def parse_identifier(self) -> str:
        if not self.is_at_identifier():
            self.raise_syntax_error("an identifier")
        return self.consume()

    def parse_multipart_name(self) -> tuple[str, ...]:
        parts = self._parse_name_parts()
        while self.peek() == "." and self.is_at_identifier(1):
            self.consume()
            parts += self._parse_name_parts()
        return parts

    def parse_string(self) -> str:
        """Parse one or more adjacent string literals, as their concatenation."""
        self.expect(STRING_TOKEN)
        value = self.get_previous_text()
        while self.peek() == STRING_TOKEN:
            value += self.consume()
        return value

    def parse_integer(self) -> int:
        if self.peek() != NUMBER_TOKEN or not self._tokens[self._index].text.isdecimal():
            self.raise_syntax_error("an integer")
        return int(self.consume())

    def parse_with_text(self, parse_item: Callable[[], _T]) -> tuple[_T, str]:
        """Parse an item, and return it with its source text."""
        start = self._tokens[self._index].start
        item = parse_item()
        return item, self.sql[start : self._tokens[self._index - 1].end]

    def parse_options(self) -> dict[str, str]:
        """Parse keys and values in parentheses, as after `OPTIONS` and `TBLPROPERTIES`."""
        pairs = self.parse_parenthesized_list(self._parse_option)
        options = dict(pairs)
        if len(options) < len(pairs):
            self.reject("DUPLICATE_KEY", "A key is given twice.")
        return options

    def parse_option_key(self) -> str:
        return self.consume() if self.peek() == STRING_TOKEN else ".".join(self.parse_multipart_name())

    def _parse_option(self) -> tuple[str, str]:
        key = self.parse_option_key()
        self.accept("=")
        if self.peek() in (NUMBER_TOKEN, "TRUE", "FALSE"):
            return key, self.consume().lower()
        return key, self.parse_string()

    def parse_parameter(self) -> ex.Parameter:
        if self.accept("?"):
            return ex.Parameter(self.keys[: self._index - 1].count("?"))
        self.expect(":")
        return ex.Parameter(self.parse_identifier())

    def _parse_name_parts(self) -> tuple[str, ...]:
        if not self.accept("IDENTIFIER", "("):
            return (self.parse_identifier(),)
        text = ""
        while not self.accept(")"):
            if text:
                self.accept("||")
            text += self._parse_string_parameter() if self.peek() in ("?", ":") else self.parse_string()
        return split_multipart_name(text)

    def _parse_string_parameter(self) -> str:
        key = self.parse_parameter().key
        argument = self.parameters.get(key)
        if argument is None:
            raise AnalysisError("UNBOUND_SQL_PARAMETER", f"The parameter {key} has no value.")
        if not isinstance(argument, ex.Literal) or not isinstance(argument.value, str):
            raise AnalysisError(
                "NOT_A_CONSTANT_STRING.WRONG_TYPE", f"The parameter {key} of IDENTIFIER must be a string."
            )
        return argument.value


def _match_parentheses(keys: list[str]) -> dict[int, int]:
    """Return the index of each closing parenthesis, by the index of its opening one."""
    closing_indexes, open_indexes = {}, []
    for index, key in enumerate(keys):
        if key == "(":
            open_indexes.append(index)
        elif key == ")" and open_indexes:
            closing_indexes[open_indexes.pop()] = index
    return closing_indexes
