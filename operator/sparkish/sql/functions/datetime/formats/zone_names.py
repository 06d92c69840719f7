"""The text forms of offsets and time zones in datetime patterns."""

from typing import NamedTuple
from zoneinfo import ZoneInfo

from sparkish.errors import UnsupportedError
from sparkish.sql.functions.datetime.formats.syntax import Field
from sparkish.sql.functions.datetime.zone_rules import Zone, convert_to_datetime, parse_zone


class ZoneNames(NamedTuple):
    """The English names of the zones `regions`. A parsed name stands for the first region."""

    regions: tuple[str, ...]
    standard_offset_hours: float
    standard_abbreviation: str
    daylight_abbreviation: str
    # Each of these three is followed by "Time".
    standard_name: str
    daylight_name: str
    generic_name: str


def _create_american_names(regions: tuple[str, ...], offset_hours: int, name: str) -> ZoneNames:
    return ZoneNames(
        regions, offset_hours, f"{name[0]}ST", f"{name[0]}DT", f"{name} Standard", f"{name} Daylight", name
    )


_CENTRAL_EUROPE = "Paris Berlin Amsterdam Brussels Madrid Rome Stockholm Vienna Warsaw Zurich"
ZONE_NAMES = (
    _create_american_names(("America/New_York", "US/Eastern", "America/Toronto"), -5, "Eastern"),
    _create_american_names(("America/Chicago", "US/Central"), -6, "Central"),
    _create_american_names(("America/Denver", "US/Mountain"), -7, "Mountain"),
    _create_american_names(("America/Los_Angeles", "US/Pacific", "America/Vancouver"), -8, "Pacific"),
    ZoneNames(
        tuple(f"Europe/{city}" for city in _CENTRAL_EUROPE.split()),
        1,
        "CET",
        "CEST",
        "Central European Standard",
        "Central European Summer",
        "Central European",
    ),
    ZoneNames(("Asia/Tokyo",), 9, "JST", "JDT", "Japan Standard", "Japan Daylight", "Japan"),
)
_NAMES_BY_REGION = {region: names for names in ZONE_NAMES for region in names.regions}


def format_offset(field: Field, offset_seconds: int) -> str:
    """Return an offset in the form of `field`, whose letter is one of `X`, `x`, `Z` and `O`."""
    letter, width = field
    minutes, seconds = divmod(abs(offset_seconds), 60)
    hours, minutes = divmod(minutes, 60)
    sign = "-" if offset_seconds < 0 else "+"
    if field == ("O", 1):
        parts = [f"{hours}", f"{minutes:02}", f"{seconds:02}"][: 3 if seconds else 2 if minutes else 1]
        return f"GMT{sign}{':'.join(parts)}" if offset_seconds else "GMT"
    if field in (("O", 4), ("Z", 4)):
        return f"GMT{format_offset(Field('X', 5), offset_seconds)}" if offset_seconds else "GMT"
    if letter == "Z":
        return format_offset(Field("X", 5) if width == 5 else Field("x", 2), offset_seconds)
    parts_shown = [hours, minutes] if width > 1 or minutes else [hours]
    if width > 3 and seconds:
        parts_shown.append(seconds)
    if not any(parts_shown):
        if letter == "X":
            return "Z"
        sign = "+"
    return sign + (":" if width in (3, 5) else "").join(f"{part:02}" for part in parts_shown)


def format_zone_id(zone_id: str) -> str:
    """Return `zone_id` in the normal form that Java prints."""
    zone = parse_zone(zone_id)
    if isinstance(zone, ZoneInfo):
        return zone.key
    prefix = zone_id.rstrip("0123456789:")
    if prefix[-1] not in "+-":
        return format_offset(Field("X", 5), zone) if zone else zone_id
    return prefix[:-1] + ("" if zone == 0 and prefix[:-1] else format_offset(Field("X", 5), zone))


def format_zone_name(field: Field, zone_id: str, instant: int) -> str:
    """Return the name of a zone in the form of `field`, whose letter is `z` or `v`."""
    zone, is_long = parse_zone(zone_id), field.width >= 4
    if zone_id in ("UTC", "Etc/UTC"):
        return "Coordinated Universal Time" if is_long else "UTC"
    if zone_id[0] in "+-" and zone:
        return format_zone_id(zone_id)
    if isinstance(zone, int) or zone.key not in _NAMES_BY_REGION or field == ("v", 1):
        raise UnsupportedError(
            f"The datetime pattern letter {field.letter!r} is not supported for the time zone {zone_id!r}."
        )
    names = _NAMES_BY_REGION[zone.key]
    if field.letter == "v":
        return f"{names.generic_name} Time"
    if convert_to_datetime(instant, zone).dst():
        return f"{names.daylight_name} Time" if is_long else names.daylight_abbreviation
    return f"{names.standard_name} Time" if is_long else names.standard_abbreviation


def parse_zone_name(name: str, is_legacy: bool = False) -> Zone:
    """Return the zone with an English `name`. The legacy parser takes it for a fixed offset."""
    key = name.upper().removesuffix(" TIME")
    if key in ("UTC", "GMT", "COORDINATED UNIVERSAL", "GREENWICH MEAN"):
        return 0
    for names in ZONE_NAMES:
        is_daylight = key in (names.daylight_abbreviation, names.daylight_name.upper())
        if is_daylight or key in (names.standard_abbreviation, names.standard_name.upper()):
            offset_seconds = int((names.standard_offset_hours + is_daylight) * 3600)
            return offset_seconds if is_legacy else parse_zone(names.regions[0])
    raise UnsupportedError(f"Parsing the time zone name {name!r} is not supported.")
