"""Expressions that convert between instants and local times.

A zone is an id, or a string expression whose value is one. A local time has the type `TIMESTAMP_NTZ`.
"""

import pyarrow as pa

from sparkish.sql.functions.datetime.zone_rules import (
    convert_to_instant,
    convert_to_local_time,
    find_zone,
    parse_zone,
)
from sparkish.sql.logical.builders import build_call, build_engine_cast, build_literal
from sparkish.sql.logical.expressions import Expression, FallbackCall, Literal
from sparkish.sql.types.constants import LONG, STRING, TIMESTAMP, TIMESTAMP_NTZ
from sparkish.sql.types.time_units import MICROS_PER_SECOND

_LOCAL_TIME = "timezone({1}, make_timestamptz(epoch_us({0})))"
_LATER_INSTANT = "make_timestamp(epoch_us(timezone({1}, {0})))"
# In an overlap DuckDB takes the later instant and Java the earlier one, which has the previous day's offset.
_EARLIER_INSTANT = (
    "invoke(lambda earlier, later: make_timestamp(CASE WHEN earlier >= later THEN later "
    "WHEN timezone({1}, make_timestamptz(earlier)) = {0} THEN earlier ELSE later END), "
    "epoch_us(timezone({1}, {0} - INTERVAL 1 DAY)) + 86400000000, epoch_us(timezone({1}, {0})))"
)
PLUS_MICROSECONDS = "make_timestamp(epoch_us({0}) + {1})"


def build_local_time(timestamp: Expression, zone: str | Expression) -> Expression:
    """Return the local time in `zone` at the instant `timestamp`."""
    zone = _simplify_zone(zone)
    if not isinstance(zone, str):
        return _build_for_variable_zone(timestamp, zone, _LOCAL_TIME, "+")
    rules = parse_zone(zone)
    if isinstance(timestamp, Literal) and timestamp.value is not None:
        return build_literal(convert_to_local_time(timestamp.value, rules), TIMESTAMP_NTZ)
    if rules == 0:
        return build_engine_cast(timestamp, TIMESTAMP_NTZ)
    if isinstance(rules, int):
        offset = build_literal(rules * MICROS_PER_SECOND, LONG)
        return build_call("local_time", PLUS_MICROSECONDS, [timestamp, offset], TIMESTAMP_NTZ)
    return build_call("local_time", _LOCAL_TIME, [timestamp, build_literal(rules.key, STRING)], TIMESTAMP_NTZ)


def build_instant(local_time: Expression, zone: str | Expression, prefers_later: bool = False) -> Expression:
    """Return the instant of `local_time` in `zone`, as `convert_to_instant` defines it."""
    template = _LATER_INSTANT if prefers_later else _EARLIER_INSTANT
    zone = _simplify_zone(zone)
    if not isinstance(zone, str):
        return build_engine_cast(_build_for_variable_zone(local_time, zone, template, "-"), TIMESTAMP)
    rules = parse_zone(zone)
    local_time = build_engine_cast(local_time, TIMESTAMP_NTZ)
    if isinstance(local_time, Literal) and local_time.value is not None:
        return build_literal(convert_to_instant(local_time.value, rules, prefers_later), TIMESTAMP)
    if rules == 0:
        return build_engine_cast(local_time, TIMESTAMP)
    if isinstance(rules, int):
        offset = build_literal(-rules * MICROS_PER_SECOND, LONG)
        return build_call("instant", PLUS_MICROSECONDS, [local_time, offset], TIMESTAMP)
    return build_call("instant", template, [local_time, build_literal(rules.key, STRING)], TIMESTAMP)


def has_fixed_offset(zone: str) -> bool:
    return isinstance(parse_zone(zone), int)


def has_all_dates(zone: str) -> bool:
    """Return whether every date exists in `zone`. Regions that crossed the date line skipped one."""
    rules = parse_zone(zone)
    return isinstance(rules, int) or not rules.key.startswith(("Pacific/", "Asia/Manila", "Kwajalein"))


def normalize_zone_ids(names: pa.Array) -> pa.Array:
    """Return each id as the name of a region, or as an offset in microseconds."""
    encoded = names.dictionary_encode()
    zones = map(parse_zone, encoded.dictionary.to_pylist())
    texts = [str(zone * MICROS_PER_SECOND) if isinstance(zone, int) else zone.key for zone in zones]
    return pa.array(texts, pa.string()).take(encoded.indices)


def _simplify_zone(zone: str | Expression) -> str | Expression:
    """Return the id in a literal. An invalid id stays an expression, so that only a row raises the error."""
    if isinstance(zone, Literal) and zone.value is not None and find_zone(zone.value) is not None:
        return str(zone.value)
    return zone


def _build_for_variable_zone(time: Expression, zone: Expression, template: str, sign: str) -> Expression:
    # A normalized id starts with a letter if it is a region, and otherwise with a digit or a sign.
    normalized = FallbackCall(STRING, zone.is_nullable, "zone_id", normalize_zone_ids, (), (zone,))
    template = (
        f"CASE WHEN {{0}} IS NOT NULL THEN invoke(lambda zone_id: CASE WHEN zone_id >= 'A' "
        f"THEN {template.replace('{1}', 'zone_id')} "
        f"ELSE make_timestamp(epoch_us({{0}}) {sign} CAST(zone_id AS BIGINT)) END, {{1}}) END"
    )
    return build_call("convert_timezone", template, [time, normalized], TIMESTAMP_NTZ)
