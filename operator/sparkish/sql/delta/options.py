"""The options of Delta's reader and writer, and the session settings that supply their defaults."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from sparkish.errors import UnsupportedError
from sparkish.settings import sql as keys
from sparkish.settings.registry import warn_once
from sparkish.sql.codegen.evaluation import evaluate_constant
from sparkish.sql.delta.actions import SetTransaction
from sparkish.sql.delta.features import is_protocol_property
from sparkish.sql.delta.properties import get_constraints, is_enabled, normalize_key
from sparkish.sql.delta.transaction import get_time_millis
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.records.options import Options
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.settings import SqlSettings
from sparkish.sql.sources.formats import parse_options
from sparkish.sql.tables.table import TimeTravel
from sparkish.sql.types.constants import STRING, TIMESTAMP

if TYPE_CHECKING:
    from sparkish.api.runtime_config import RuntimeConfig

_DEFAULT_PROPERTY_PREFIX = "spark.databricks.delta.properties.defaults."
_ACCEPTED_READ_VALUES = dict.fromkeys(("ignoreMissingFiles", "ignoreCorruptFiles"), ("false",))
# The first two select the rows that an overwrite replaces. Ignoring them would replace all rows.
_ACCEPTED_WRITE_VALUES = {"replaceOn": (), "replaceUsing": (), "useNullIntolerantEqualityWithDPO": ("false",)}


class WriteOptions(NamedTuple):
    user_metadata: str | None
    # False declares that the write only rearranges the table's rows.
    changes_data: bool
    optimizes_write: bool


def parse_write_options(
    values: Mapping[str, str], conf: Mapping[str, str], properties: Mapping[str, str]
) -> WriteOptions:
    """An option overrides the session's `conf`, which overrides the table's `properties`."""
    options = parse_options(values)
    options.reject_unsupported(_ACCEPTED_WRITE_VALUES)
    if properties.get("delta.autoOptimize.autoCompact", "false").lower() != "false":
        warn_once("delta.autoOptimize.autoCompact has no effect. Run OPTIMIZE to compact small files.")
    optimizes_write = is_enabled(properties, "delta.autoOptimize.optimizeWrite")
    if keys.DELTA_OPTIMIZE_WRITE.key in conf:
        optimizes_write = keys.DELTA_OPTIMIZE_WRITE.read(conf)
    return WriteOptions(
        options.find("userMetadata") or keys.DELTA_USER_METADATA.read(conf) or None,
        options.get_boolean("dataChange", True),
        options.get_boolean("optimizeWrite", optimizes_write),
    )


def take_app_transaction(values: Mapping[str, str], conf: RuntimeConfig) -> SetTransaction | None:
    """Return the `txnAppId` and `txnVersion` of a write. With `autoReset`, unset the session's version."""
    options = Options(values)
    app_id, version = options.find("txnAppId"), options.find("txnVersion")
    if app_id is None and version is None:
        app_id, version = keys.DELTA_TXN_APP_ID.read(conf.values), keys.DELTA_TXN_VERSION.read(conf.values)
        if not (app_id or version):
            return None
        if keys.DELTA_TXN_VERSION_RESET.read(conf.values):
            conf.unset(keys.DELTA_TXN_VERSION.key)
    if not app_id or not version or not version.isdecimal():
        raise AnalysisError(
            "DELTA_INVALID_IDEMPOTENT_WRITES_OPTIONS",
            "An idempotent write needs both txnAppId and txnVersion, which is a non-negative integer.",
        )
    return SetTransaction(app_id, int(version), get_time_millis())


def get_option_properties(options: Mapping[str, str]) -> dict[str, str]:
    """Return the table properties among a writer's `options`."""
    if get_constraints(options):
        raise UnsupportedError("A writer's option cannot add a CHECK constraint. Use ALTER TABLE.")
    return {name: value for name, value in options.items() if name.lower().startswith("delta.")}


def warn_ignored_properties(url: str, options: Mapping[str, str], properties: Mapping[str, str]) -> None:
    """Warn for each `delta.*` option that differs from `properties`, those of the existing table at `url`."""
    for name, value in get_option_properties(options).items():
        key = normalize_key(name)
        if not is_protocol_property(key) and properties.get(key, "").lower() != value.lower():
            warn_once(f"The option {key} has no effect on the existing table {url}. Use ALTER TABLE.")


def get_default_properties(conf: Mapping[str, str]) -> dict[str, str]:
    """Return the properties that the session gives to each new table."""
    return {
        f"delta.{key.removeprefix(_DEFAULT_PROPERTY_PREFIX)}": value
        for key, value in conf.items()
        if key.startswith(_DEFAULT_PROPERTY_PREFIX)
    }


def parse_read_options(values: Mapping[str, str], settings: SqlSettings) -> list[TimeTravel]:
    """Return each time travel that `values` specify. Raise for an option that cannot be honoured."""
    options = parse_options(values)
    options.reject_unsupported(_ACCEPTED_READ_VALUES)
    return parse_versions(options, "versionAsOf", "timestampAsOf", settings)


def parse_versions(
    options: Options, version_name: str, timestamp_name: str, settings: SqlSettings
) -> list[TimeTravel]:
    """Return the values of those of the two options that are set."""
    time_travels = []
    if (version := options.find(version_name)) is not None:
        time_travels.append(TimeTravel(version=version))
    if (timestamp := options.find(timestamp_name)) is not None:
        time_travels.append(parse_timestamp(timestamp, settings))
    return time_travels


def parse_timestamp(text: str, settings: SqlSettings) -> TimeTravel:
    timestamp = evaluate_constant(build_cast(build_literal(text, STRING), TIMESTAMP, settings, "try"))
    if timestamp is None:
        raise AnalysisError("DELTA_TIMESTAMP_INVALID", f"The time travel timestamp {text!r} is not valid.")
    return TimeTravel(timestamp=timestamp)
