"""Splits dot-separated names without the tokenizer."""

import re

from sparkish.sql.errors import ParseError

_PART = r"`(?:[^`]|``)*`|(?!\d+\b)\w+"
_PART_PATTERN = re.compile(_PART)
_NAME_PATTERN = re.compile(rf"\s*(?:{_PART})(?:\s*\.\s*(?:{_PART}))*\s*")


def split_multipart_name(text: str) -> tuple[str, ...]:
    """Return the parts of a SQL name, such as a.`b c`."""
    if not _NAME_PATTERN.fullmatch(text):
        raise ParseError(
            "INVALID_IDENTIFIER" if re.fullmatch(r"[\w.]+(-[\w.]+)+", text) else "PARSE_SYNTAX_ERROR",
            f"'{text}' is not a valid name. Enclose a part with special characters in backticks.",
        )
    return tuple(
        part[1:-1].replace("``", "`") if part[0] == "`" else part for part in _PART_PATTERN.findall(text)
    )
