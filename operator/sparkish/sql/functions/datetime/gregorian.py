"""The proleptic Gregorian calendar for all of Spark's years, which exceed the range of `datetime`."""

from datetime import date

# Dates and weekdays repeat after this many days, which are 400 years.
DAYS_PER_CYCLE = 146_097
_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()


def compute_epoch_day(year: int, month: int, day: int) -> int:
    """Return the number of days since 1970-01-01, or raise `ValueError` if the date does not exist."""
    cycle, year_of_cycle = divmod(year - 1, 400)
    return date(year_of_cycle + 1, month, day).toordinal() - _EPOCH_ORDINAL + cycle * DAYS_PER_CYCLE


def split_epoch_day(epoch_day: int) -> tuple[int, int, int]:
    """Return the year, month and day that are `epoch_day` days after 1970-01-01."""
    cycle, day_of_cycle = divmod(epoch_day + _EPOCH_ORDINAL - 1, DAYS_PER_CYCLE)
    value = date.fromordinal(day_of_cycle + 1)
    return value.year + cycle * 400, value.month, value.day


def compute_weekday(epoch_day: int) -> int:
    """Return the day of the week, where Monday is 0."""
    return (epoch_day + 3) % 7
