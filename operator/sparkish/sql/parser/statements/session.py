"""The productions for the statements about a session: its time zone, its cache, and `EXPLAIN`."""

from typing import Literal, get_args

from pyspark.sql.types import DayTimeIntervalType

from sparkish.errors import UnsupportedError
from sparkish.sql.parser.query_parser import QUERY_KEYS, QueryParser
from sparkish.sql.parser.token_parser import END
from sparkish.sql.parser.tokenizer import STRING_TOKEN
from sparkish.sql.syntax import commands
from sparkish.sql.types.time_units import MICROS_PER_SECOND

_ExplainMode = Literal["extended", "codegen", "cost", "formatted"]
_EXPLAIN_MODES: dict[str, _ExplainMode] = {mode.upper(): mode for mode in get_args(_ExplainMode)}
_MAX_ZONE_OFFSET_SECONDS = 18 * 3600


def parse_set_time_zone(parser: QueryParser) -> commands.Command:
    if parser.accept("LOCAL"):
        return commands.SetTimeZone(None)
    if not parser.accept("INTERVAL"):
        return commands.SetTimeZone(parser.parse_string())
    offset = parser.parse_interval()
    seconds, microseconds = divmod(abs(offset.value), MICROS_PER_SECOND)
    if (
        not isinstance(offset.data_type, DayTimeIntervalType)
        or microseconds
        or seconds > _MAX_ZONE_OFFSET_SECONDS
    ):
        parser.reject("INVALID_INTERVAL_FORMAT.TIMEZONE_INTERVAL_OUT_OF_RANGE", "The zone offset is invalid.")
    text = f"{seconds // 3600:02}:{seconds // 60 % 60:02}" + (f":{seconds % 60:02}" if seconds % 60 else "")
    return commands.SetTimeZone(("-" if offset.value < 0 else "+") + text if seconds else "Z")


def parse_cache_table(parser: QueryParser) -> commands.Command:
    is_lazy = parser.accept("LAZY")
    parser.expect("TABLE")
    name = parser.parse_table_name()
    options = parser.parse_options() if parser.accept("OPTIONS") else {}
    options = {key.lower(): value for key, value in options.items()}
    storage_level = options.pop("storagelevel", "").upper() or None
    if options:
        raise UnsupportedError(f"The CACHE TABLE option {next(iter(options))} is not supported.")
    query = parser.parse_query() if parser.accept("AS") or parser.peek() != END else None
    return commands.CacheTable(name, query, is_lazy, storage_level)


def parse_uncache_table(parser: QueryParser) -> commands.Command:
    parser.expect("TABLE")
    if_exists = parser.accept("IF", "EXISTS")
    return commands.UncacheTable(parser.parse_table_name(), if_exists)


def parse_clear_cache(parser: QueryParser) -> commands.Command:
    parser.expect("CACHE")
    return commands.ClearCache()


def parse_refresh(parser: QueryParser) -> commands.Command | None:
    if parser.accept("TABLE"):
        return commands.RefreshTable(parser.parse_table_name())
    return commands.RefreshPath(parser.parse_string()) if parser.peek() == STRING_TOKEN else None


def parse_explain(parser: QueryParser) -> commands.Command | None:
    mode = parser.accept_any(_EXPLAIN_MODES)
    if parser.peek() not in QUERY_KEYS:
        return None
    return commands.Explain(parser.parse_query(), _EXPLAIN_MODES[mode] if mode else "simple")
