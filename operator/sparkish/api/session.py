"""`SparkSession`: a context and its settings. The SQL engine is loaded by the first call that needs it."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any, ClassVar, NoReturn, Self

from sparkish.api import sql_extra
from sparkish.api.conf import SparkConf
from sparkish.api.context import SparkContext
from sparkish.api.delta_alias import install_delta_alias
from sparkish.api.runtime_config import RuntimeConfig, format_setting_value, is_static_key
from sparkish.api.text_reader import DataFrameReader
from sparkish.errors import UnsupportedError, UsageError
from sparkish.settings.launch_context import launch_context

# The private members that PySpark's own modules use on the active session.
_DELEGATED_PRIVATE_NAMES = ("_client", "_parse_ddl", "_session_id", "_to_ddl")

# Programs import `delta` at their top, before they build a session.
install_delta_alias()


class _BuilderDescriptor:
    """A descriptor that returns a new builder at each access, so that builders share no settings."""

    def __get__(self, instance: object, owner: type) -> SparkSession.Builder:
        return SparkSession.Builder()


class SparkSession:
    """A wrapper of a `SparkContext`. The most recently built session is active until its context stops.

    Every member that is not defined here is that of a Spark Connect session, which is created on first use.
    """

    _loading_lock: ClassVar[threading.RLock] = threading.RLock()
    _latest_session: ClassVar[SparkSession | None] = None

    class Builder:
        """Collects settings, and then creates or reuses a session."""

        def __init__(self) -> None:
            self._conf = SparkConf(loadDefaults=False)

        def config(
            self,
            key: str | None = None,
            value: Any = None,
            conf: SparkConf | None = None,
            *,
            map: Mapping[str, Any] | None = None,
        ) -> Self:
            """Add the settings of `conf`, then those of `map`, then `key` with `value`."""
            pairs = [*(conf.getAll() if conf else ()), *(map or {}).items(), *([(key, value)] if key else ())]
            for pair_key, pair_value in pairs:
                self._conf.set(pair_key, format_setting_value(pair_value))
            return self

        def master(self, master: str) -> Self:
            return self.config("spark.master", master)

        def appName(self, name: str) -> Self:
            return self.config("spark.app.name", name)

        def enableHiveSupport(self) -> Self:
            """Log a warning: there is no Hive metastore, so the names of tables end with the app."""
            return self.config("spark.sql.catalogImplementation", "hive")

        def remote(self, url: str) -> NoReturn:
            """Raise `UnsupportedError`: a session runs in the driver's own process."""
            raise UnsupportedError(
                "A remote Spark Connect session is not supported. Use master(...), or `sparkish submit`."
            )

        def getOrCreate(self) -> SparkSession:
            """Return the active session with this builder's settings applied, or else create one."""
            with SparkContext._lock:
                session = SparkSession.getActiveSession()
                return self._apply_settings(session) if session else self.create()

        def create(self) -> SparkSession:
            """Return a new session on the active context, or else on a new context."""
            context = SparkContext._active_spark_context or SparkContext.getOrCreate(self._conf)
            return self._apply_settings(SparkSession(context))

        def _apply_settings(self, session: SparkSession) -> SparkSession:
            """Apply the run-time settings to `session`. Log a warning for static settings that differ."""
            static_conf = SparkConf(loadDefaults=False)
            for key, value in self._conf.getAll():
                (static_conf if is_static_key(key) else session.conf).set(key, value)
            SparkContext.getOrCreate(static_conf)
            return session

    builder = _BuilderDescriptor()

    def __init__(self, sparkContext: SparkContext) -> None:
        self.sparkContext = self._sc = sparkContext
        self.version = sparkContext.version
        self.conf = RuntimeConfig(sparkContext)
        self._loaded_sql_session: Any = None
        SparkSession._latest_session = self
        # The alias installs the hooks itself, when a program first imports one of PySpark's own modules.
        if not launch_context.has_pyspark_alias and sql_extra.find_pyspark_directory():
            sql_extra.install_pyspark_hooks()

    def __getattr__(self, name: str) -> Any:
        if name in ("_jsc", "_jvm"):
            return getattr(self.sparkContext, name)
        if name.startswith("_") and name not in _DELEGATED_PRIVATE_NAMES:
            raise AttributeError(f"SparkSession has no attribute {name}: there is no JVM behind it.")
        if sql_extra.find_pyspark_directory() is None:
            if name == "read":
                return DataFrameReader(self.sparkContext)
            sql_extra.raise_extra_missing(f"SparkSession.{name}")
        return getattr(self._sql_session, name)

    def __dir__(self) -> list[str]:
        """Include the delegated members, for completion in a REPL."""
        delegated_names = dir(type(self._sql_session)) if sql_extra.find_pyspark_directory() else ["read"]
        return sorted({*super().__dir__(), *(name for name in delegated_names if not name.startswith("_"))})

    def __repr__(self) -> str:
        return f"<SparkSession master={self.sparkContext.master} appName={self.sparkContext.appName}>"

    @property
    def _sql_session(self) -> Any:
        """The `EmbeddedSession`."""
        with self._loading_lock:
            if self._loaded_sql_session is None:
                # With `local[N]`, the driver may compute every query itself.
                if not (driver := self.sparkContext._unchecked_driver).is_single_executor:
                    sql_extra.preload_workers(driver)
                create_session = sql_extra.load_sql_member("A DataFrame", "client.session.EmbeddedSession")
                self._loaded_sql_session = create_session(self)
            return self._loaded_sql_session

    @property
    def is_stopped(self) -> bool:
        return self.sparkContext._is_stopped

    def newSession(self) -> SparkSession:
        """Return a session on the same context and cache, with its own settings, views and functions."""
        active_session = SparkSession._latest_session
        session = SparkSession(self.sparkContext)
        SparkSession._latest_session = active_session
        return session

    @classmethod
    def getActiveSession(cls) -> SparkSession | None:
        """Return the active session, or None."""
        session = cls._latest_session
        return session if session and not session.is_stopped else None

    @classmethod
    def active(cls) -> SparkSession:
        """Return the active session. Raise `UsageError` if there is none."""
        if session := cls.getActiveSession():
            return session
        raise UsageError("There is no running SparkSession. Use SparkSession.builder.getOrCreate().")

    def stop(self) -> None:
        self.sparkContext.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


class SQLContext:
    """The predecessor of `SparkSession`. Its other members are those of PySpark's Connect class."""

    def __init__(self, sparkContext: SparkContext, sparkSession: SparkSession | None = None) -> None:
        self._sc = sparkContext
        self.sparkSession = sparkSession or SparkSession.getActiveSession() or SparkSession(sparkContext)

    @classmethod
    def getOrCreate(cls, sc: SparkContext) -> Self:
        return cls(sc)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"SQLContext has no attribute {name}: there is no JVM behind it.")
        context_class = sql_extra.load_sql_member(f"SQLContext.{name}", "client.session.ConnectSQLContext")
        return getattr(context_class._from_session(self.sparkSession), name)
