"""Splits SQL text into words, quoted identifiers, numbers, strings, hints and symbols.

Spark reserves almost no word, so the parser decides by context which words are keywords.
"""

import re
from typing import NoReturn

import msgspec

from sparkish.sql.errors import ParseError

# The keys of tokens that are neither words nor symbols.
STRING_TOKEN = "<string>"
NUMBER_TOKEN = "<number>"
QUOTED_IDENTIFIER = "<identifier>"
HINT_TOKEN = "<hint>"

NUMBER_PATTERN = re.compile(
    r"(?ai:(?P<integer>\d++)(?P<integer_suffix>[LSY]|(?!\.))"
    r"|(?P<real>(?:\d++(?:\.\d*+)?|\.\d++)(?:E[+-]?\d++)?)(?P<suffix>BD|D|F|))"
)
# `>>` is not a symbol, because it also closes two type parameter lists.
_TOKEN_PATTERN = re.compile(
    rf"""(?:\s++|--(?:\\\n|[^\r\n])*+)*+(?:
        (?P<number>{NUMBER_PATTERN.pattern}(?!\w))
        |(?P<raw_string>[Rr](?:'[^']*+'|"[^"]*+"))
        |(?P<word>\w++)
        |(?P<string>'(?:[^'\\]++|\\.|'')*+'|"(?:[^"\\]++|\\.|"")*+")
        |(?P<quoted_identifier>`(?:[^`]++|``)*+`)
        |(?P<comment>/\*)
        |(?P<open_quote>['"`])
        |(?P<symbol><=>|<=|>=|<>|!=|==|!<|!>|<<|\|\||\|>|::|->|=>|.)
    )""",
    re.VERBOSE | re.DOTALL,
)
# Comments nest, but a hint inside a comment is plain text.
_COMMENT_DELIMITER_PATTERN = re.compile(r"/\*(?!\+)|\*/")
_ESCAPES = {"0": "\0", "b": "\b", "n": "\n", "r": "\r", "t": "\t", "Z": "\x1a", "%": "\\%", "_": "\\_"}
_ESCAPE_PATTERN = re.compile(r"\\(u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[01][0-7]{2}|.)|''|\"\"", re.DOTALL)


class Token(msgspec.Struct, gc=False):
    # One of the constants above, or else the uppercase text.
    key: str
    # For a string, a quoted identifier or a hint, its content.
    text: str
    start: int
    end: int
    is_identifier: bool


def may_contain_secret(text: str) -> bool:
    """Return whether `text` may pass a password in an option or a URL, so that no error may quote it."""
    return bool(
        re.search(
            r"jdbc:|\b(options|(tbl|db)?properties)\b.*(password|secret|token|credential|key)",
            text,
            re.IGNORECASE | re.DOTALL,
        )
    )


def tokenize(text: str) -> list[Token]:
    tokens, end = [], 0
    while match := _TOKEN_PATTERN.match(text, end):
        kind = match.lastgroup
        assert kind is not None
        (start, end), value = match.span(kind), match[kind]
        match kind:
            case "word" | "symbol":
                key = value.upper()
            case "number":
                key = NUMBER_TOKEN
            case "string":
                key, value = STRING_TOKEN, unescape_string(value)
            case "raw_string":
                key, value = STRING_TOKEN, value[2:-1]
            case "quoted_identifier":
                key, value = QUOTED_IDENTIFIER, value[1:-1].replace("``", "`")
            case "comment":
                end = _find_comment_end(text, end)
                if not text.startswith("/*+", start):
                    continue
                key, value = HINT_TOKEN, text[start + 3 : end - 2]
            case _:
                _raise_unclosed("PARSE_SYNTAX_ERROR", "quote", text)
        tokens.append(Token(key, value, start, end, kind in ("word", "quoted_identifier")))
    return tokens


def unescape_string(quoted_text: str) -> str:
    """Return the value of a string literal, which is given with its quotes."""

    def replace_escape(match: re.Match[str]) -> str:
        escape = match[1]
        if escape is None:
            return match[0][0] if match[0][0] == quoted_text[0] else match[0]
        if len(escape) == 1:
            return _ESCAPES.get(escape, escape)
        code_point = int(escape, 8) if len(escape) == 3 else int(escape[1:], 16)
        return chr(code_point) if code_point <= 0x10FFFF else "?"

    value = _ESCAPE_PATTERN.sub(replace_escape, quoted_text[1:-1])
    if value.isascii():
        return value
    # Two escapes can form a surrogate pair. Java encodes a lone surrogate as a question mark.
    paired = value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    return paired.encode("utf-8", "replace").decode()


def _find_comment_end(text: str, content_start: int) -> int:
    depth = 1
    for delimiter in _COMMENT_DELIMITER_PATTERN.finditer(text, content_start):
        depth += 1 if delimiter[0] == "/*" else -1
        if not depth:
            return delimiter.end()
    _raise_unclosed("UNCLOSED_BRACKETED_COMMENT", "comment", text)


def _raise_unclosed(condition: str, construct: str, text: str) -> NoReturn:
    excerpt = "." if may_contain_secret(text) else f": {text[:200]}"
    raise ParseError(condition, f"A {construct} is not closed in the SQL text{excerpt}")
