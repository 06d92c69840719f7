"""`Setting`, a typed `spark.*` key, and parsers for the value types of Spark's keys.

A parser converts a stripped string. It raises a `ValueError` that states what it expected.
"""

import re
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

T = TypeVar("T")

_SECONDS_PER_UNIT = {"us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
# In ascending powers of 1024.
_SIZE_UNITS = "bkmgtp"


class SettingError(ValueError):
    """A setting has an invalid or unsupported value."""


class Setting(Generic[T]):
    """The immutable definition of one key. It stores no value: `read` parses that from a configuration.

    `default` is a string, as a user would write it, so that the docs can show it. `alias` is a deprecated
    name of `key`, and applies only if `key` is unset.
    """

    def __init__(
        self, key: str, parse: Callable[[str], T], default: str, description: str, alias: str | None = None
    ) -> None:
        self.key = key
        self.parse = parse
        self.default = default
        self.description = description
        self.alias = alias

    def read(self, conf: Mapping[str, str]) -> T:
        """Return the parsed value in `conf`, or the default. Raise `SettingError` if it is invalid."""
        key = self.alias if self.alias and self.alias in conf and self.key not in conf else self.key
        value = conf.get(key, self.default)
        try:
            return self.parse(value.strip())
        except ValueError as error:
            raise SettingError(f"{key} is {value!r}: {error}") from None


def parse_comma_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def parse_boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError("expected true or false")
    return text.lower() == "true"


def parse_fraction(text: str) -> float:
    if not 0 < float(text) <= 1:
        raise ValueError("expected a number above 0 and at most 1")
    return float(text)


def make_optional_parser(parse: Callable[[str], T]) -> Callable[[str], T | None]:
    """Return a parser that maps the empty string to None, and applies `parse` to any other."""
    return lambda text: parse(text) if text else None


def make_int_parser(min_value: int) -> Callable[[str], int]:
    def parse_int(text: str) -> int:
        if not text.isdecimal() or int(text) < min_value:
            raise ValueError(f"expected an integer of at least {min_value}")
        return int(text)

    return parse_int


def make_duration_parser(default_unit: str) -> Callable[[str], float]:
    """Return a parser to seconds. A number without a unit has `default_unit`, which varies by key."""

    def parse_duration(text: str) -> float:
        match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(us|ms|s|min|m|h|d)?", text.lower())
        if not match:
            raise ValueError("expected a duration such as 100ms, 3s, 2min or 1h")
        return float(match[1]) * _SECONDS_PER_UNIT[match[2] or default_unit]

    return parse_duration


def make_interval_parser(default_unit: str) -> Callable[[str], float]:
    """Return a parser like that of `make_duration_parser`, which also rejects zero."""
    parse_duration = make_duration_parser(default_unit)

    def parse_interval(text: str) -> float:
        if not (seconds := parse_duration(text)):
            raise ValueError("expected a duration above zero")
        return seconds

    return parse_interval


def make_size_parser(default_unit: str) -> Callable[[str], int]:
    """Return a parser to bytes. A number without a unit has `default_unit`. Units are powers of 1024."""

    def parse_size(text: str) -> int:
        match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([kmgtp])i?b?|(b))?", text.lower())
        if not match:
            raise ValueError("expected a size such as 512m or 2g")
        byte_count = float(match[1]) * 1024 ** _SIZE_UNITS.index(match[2] or match[3] or default_unit)
        # Java's largest `long` is a usual way to write "unlimited", and rounds to 2**63.
        if byte_count > 2**63:
            raise ValueError("expected a size of at most 8192p")
        return int(byte_count)

    return parse_size
