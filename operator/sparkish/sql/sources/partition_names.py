"""Hive's `name=value` directory names, and their escaping."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import unquote

from sparkish.sql.errors import AnalysisError

# Stands for a null or empty value.
_DEFAULT_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_ESCAPED_CHARACTER = re.compile(r"""[\x00-\x1f\x7f"#%'*/:=?\\{\[\]^]""")


def format_partition_directory(names: Sequence[str], values: Iterable[str | None]) -> str:
    """Return the relative path of the partition whose columns `names` have `values`."""
    return "/".join(
        f"{_escape_text(name)}={_escape_text(value) if value else _DEFAULT_PARTITION}"
        for name, value in zip(names, values, strict=True)
    )


def parse_partition_name(directory_name: str) -> tuple[str, str | None] | None:
    """Return the column's name and its value, or None if `directory_name` is not that of a partition."""
    name, equals_sign, value = directory_name.partition("=")
    if not equals_sign:
        return None
    if not (name and value):
        raise AnalysisError(
            "EMPTY_PARTITION_COLUMN_VALUE",
            f"The partition directory {directory_name} lacks a name or a value.",
        )
    return unquote(name, "latin-1"), None if value == _DEFAULT_PARTITION else unquote(value, "latin-1")


def _escape_text(text: str) -> str:
    return _ESCAPED_CHARACTER.sub(lambda match: f"%{ord(match[0]):02X}", text)
