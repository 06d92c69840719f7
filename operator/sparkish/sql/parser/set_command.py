"""Parses `SET` and `RESET`, whose keys and values are raw text that need not consist of SQL tokens."""

import re

from sparkish.sql.errors import ParseError
from sparkish.sql.syntax.commands import Command, ResetConfiguration, SetConfiguration

_COMMENTS = r"(?:\s|--[^\n]*+|/\*.*?\*/)*+"
_STATEMENT_PATTERN = re.compile(
    rf"{_COMMENTS}(SET|RESET)\b(?!\s+(?:TIME\s+ZONE|VAR|VARIABLE|CATALOG|ROLE|COLLATION|PATH)\s)(.*)",
    re.IGNORECASE | re.DOTALL,
)
_ASSIGNMENT_PATTERN = re.compile(r"(?:`([^`]+)`|([\w.:]+))\s*(?:=\s*(?:`([^`]*)`|([^;]*)))?")


def parse_configuration_command(text: str) -> Command | None:
    """Return the command if `text` sets, shows or resets configuration keys."""
    statement = _STATEMENT_PATTERN.match(text)
    if statement is None:
        return None
    is_set, arguments = statement[1].upper() == "SET", statement[2].rstrip("; \t\r\n").strip()
    if not arguments or (is_set and arguments == "-v"):
        return SetConfiguration() if is_set else ResetConfiguration()
    assignment = _ASSIGNMENT_PATTERN.fullmatch(arguments)
    if assignment:
        key, value = assignment[1] or assignment[2], assignment[3] or assignment[4]
        if is_set:
            return SetConfiguration(key, value)
        if value is None:
            return ResetConfiguration(key)
    raise ParseError(
        "INVALID_SET_SYNTAX" if is_set else "INVALID_RESET_COMMAND_FORMAT",
        "Expected `SET`, `SET key`, `SET key=value`, `RESET` or `RESET key`. A key with special characters, "
        "or a value with a semicolon, must be in backticks.",
    )
