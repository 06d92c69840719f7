"""Spark's options of the `jdbc` format. As in Spark, every other option is a connection property."""

import re
from collections.abc import Mapping

import msgspec

from sparkish.errors import UnsupportedError
from sparkish.settings.sql import find_system_time_zone
from sparkish.sql.errors import EvaluationError
from sparkish.sql.functions.datetime.zone_rules import find_zone
from sparkish.sql.functions.records.options import Options
from sparkish.sql.tables.jdbc_url import Database, parse_jdbc_url

_OPTION_NAMES = frozenset(
    """url dbtable query prepareQuery driver partitionColumn lowerBound upperBound numPartitions queryTimeout
    fetchsize batchsize isolationLevel sessionInitStatement truncate cascadeTruncate createTableOptions
    createTableColumnTypes customSchema pushDownPredicate pushDownAggregate pushDownLimit pushDownOffset
    pushDownTableSample pushDownJoin tableComment preferTimestampNTZ keytab principal refreshKrb5Config
    connectionProvider hint stagingSchema path""".lower().split()
)
_ACCEPTED_VALUES = {
    "keytab": (),
    "principal": (),
    "hint": (),
    "refreshKrb5Config": ("false",),
    "connectionProvider": ("basic",),
}
# These allow a database to compute an operator, whose result is the same if Sparkish computes it.
_OPTIONAL_PUSHDOWNS = ("pushDownAggregate", "pushDownOffset", "pushDownTableSample", "pushDownJoin")
_DRIVER_CLASSES = {
    "postgresql": ("org.postgresql.Driver",),
    "mysql": ("com.mysql.cj.jdbc.Driver", "com.mysql.jdbc.Driver", "org.mariadb.jdbc.Driver"),
    "sqlite": ("org.sqlite.JDBC",),
}
_ISOLATION_LEVELS = ("none", "read_uncommitted", "read_committed", "repeatable_read", "serializable")


class ConnectionOptions(msgspec.Struct, frozen=True):
    """What the driver or a task needs in order to connect."""

    database: Database
    # The zone of timestamps that the database stores without one. Spark uses that of its JVM.
    time_zone: str
    # For each statement. Zero is no limit.
    timeout_seconds: int


class JdbcOptions:
    """The validated options of one read or write."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self.raw_values = values
        self.values = options = Options(values)
        options.reject_unsupported(_ACCEPTED_VALUES)
        url = options.find("url")
        if url is None:
            raise build_option_error("The option url is required.")
        properties = {name: value for name, value in values.items() if name.lower() not in _OPTION_NAMES}
        database = parse_jdbc_url(url, properties)
        _check_driver_class(options.find("driver"), database)
        time_zone = database.behavior.time_zone or find_system_time_zone()
        if find_zone(time_zone) is None:
            raise UnsupportedError(
                f"The connection property serverTimezone={time_zone} is not supported. Name a zone, such as "
                "UTC or Asia/Tokyo."
            )
        self.connection = ConnectionOptions(
            database, time_zone, self.get_count("queryTimeout", minimum=0) or 0
        )
        self.table = self._find_table()
        self.partition_count = self.get_count("numPartitions", minimum=1)
        level = options.get_choice("isolationLevel", _ISOLATION_LEVELS, "none")
        # As SQL keywords. None selects the database's default.
        self.isolation_level = None if level == "none" else level.upper().replace("_", " ")
        for name in _OPTIONAL_PUSHDOWNS:
            options.get_boolean(name, True)

    def get_count(self, name: str, minimum: int) -> int | None:
        """Return the integer option `name`, if it is set."""
        if self.values.find(name) is None:
            return None
        count = self.values.get_integer(name, minimum)
        if count < minimum:
            raise self.values.build_error(name, f"at least {minimum}")
        return count

    @property
    def display_table(self) -> str:
        """The table or the query, for plans and messages."""
        return self.connection.database.redact_secrets(" ".join(self.table.split()))

    def _find_table(self) -> str:
        """Return the SQL that follows `FROM`."""
        table, query = (self.values.get_string(name, "").strip() for name in ("dbtable", "query"))
        if bool(table) == bool(query):
            raise build_option_error("Exactly one of the options dbtable and query is required.")
        # The line break ends a trailing comment.
        return table or "(" + re.sub(r"[;\s]+$", "", query) + "\n) AS sparkish_query"


def build_option_error(message: str) -> EvaluationError:
    return EvaluationError("INVALID_OPTION_VALUE", message)


def _check_driver_class(name: str | None, database: Database) -> None:
    expected_names = _DRIVER_CLASSES[database.dialect]
    if name is not None and name.strip() not in expected_names:
        raise UnsupportedError(
            f"The option driver={name} is not supported for {database.display_url}. Omit it, or use "
            f"{expected_names[0]}."
        )
