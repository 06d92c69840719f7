"""Combines the fields that a datetime pattern matched into a local time, with strict validation."""

from sparkish.sql.functions.datetime import gregorian
from sparkish.sql.functions.datetime.zone_rules import Zone
from sparkish.sql.types.time_units import MICROS_PER_DAY, MICROS_PER_SECOND

_FIELD_RANGES = {
    "M": range(1, 13),
    "d": range(1, 32),
    "D": range(1, 367),
    "H": range(24),
    "k": range(1, 25),
    "K": range(12),
    "h": range(1, 13),
    "m": range(60),
    "s": range(60),
    "S": range(MICROS_PER_SECOND),
}


class ParsedFields:
    """Values by pattern letter. Methods raise `ValueError` for an invalid value or a conflict.

    `S` counts microseconds, `a` is 1 for PM, `G` is 1 for AD, and `E` is 0 for Monday.
    """

    def __init__(self) -> None:
        self.values: dict[str, int] = {}
        self.zone: Zone | None = None

    def set_value(self, letter: str, value: int) -> None:
        letter = "M" if letter == "L" else letter
        if letter in _FIELD_RANGES and value not in _FIELD_RANGES[letter]:
            raise ValueError(f"the value {value} of the field {letter!r} is out of range")
        if self.values.setdefault(letter, value) != value:
            raise ValueError(f"the field {letter!r} has conflicting values")

    def get_year(self) -> int:
        year = self.values.get("y", 1970)
        if "G" in self.values and year < 1:
            raise ValueError(f"the year of era {year} is out of range")
        return year if self.values.get("G", 1) else 1 - year

    def compute_local_time(self) -> int:
        """Return microseconds since the epoch, whose fields are the defaults."""
        values = self.values
        seconds = self._compute_hour() * 3600 + values.get("m", 0) * 60 + values.get("s", 0)
        micros = seconds * MICROS_PER_SECOND + values.get("S", 0)
        return self._compute_epoch_day() * MICROS_PER_DAY + micros

    def _compute_epoch_day(self) -> int:
        values, year = self.values, self.get_year()
        if "D" in values:
            epoch_day = gregorian.compute_epoch_day(year, 1, 1) + values["D"] - 1
            actual_year, month, day = gregorian.split_epoch_day(epoch_day)
            if actual_year != year:
                raise ValueError(f"the year {year} has no day {values['D']}")
            self.set_value("M", month)
            self.set_value("d", day)
        else:
            epoch_day = gregorian.compute_epoch_day(year, values.get("M", 1), values.get("d", 1))
        if "d" in values:
            self.set_value("E", gregorian.compute_weekday(epoch_day))
        return epoch_day

    def _compute_hour(self) -> int:
        values = self.values
        if "k" in values:
            self.set_value("H", values["k"] % 24)
        if "h" in values:
            self.set_value("K", values["h"] % 12)
        if "H" not in values:
            return values.get("K", 0) + 12 * values.get("a", 0)
        self.set_value("a", values["H"] // 12)
        self.set_value("K", values["H"] % 12)
        return values["H"]
