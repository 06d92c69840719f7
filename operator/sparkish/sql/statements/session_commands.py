"""Runs the statements about a session: its settings, its cache, and `EXPLAIN`."""

from pyspark.sql.types import StructField

from sparkish.api.storagelevel import StorageLevel
from sparkish.settings import sql as sql_keys
from sparkish.sql.catalog.redaction import redact_values
from sparkish.sql.errors import AnalysisError
from sparkish.sql.logical.plan import LogicalPlan
from sparkish.sql.session_state import SessionState
from sparkish.sql.statements.ddl.views import create_temporary_view
from sparkish.sql.statements.results import build_result
from sparkish.sql.syntax import commands
from sparkish.sql.syntax import relations as rel
from sparkish.sql.types.constants import STRING

DEFAULT_STORAGE_LEVEL = StorageLevel.MEMORY_AND_DISK_DESER


def set_configuration(session: SessionState, command: commands.SetConfiguration) -> rel.Relation:
    conf, key = session.conf, command.key
    if key is not None and command.value is not None:
        conf.set(key, command.value)
    values = (
        conf.getAll
        if key is None
        else {key: conf._find_value(key) or ("" if key in conf.values else "<undefined>")}
    )
    return build_result(["key", "value"], sorted(redact_values(values, conf.values).items()))


def set_time_zone(session: SessionState, command: commands.SetTimeZone) -> rel.Relation:
    zone = command.zone or sql_keys.find_system_time_zone()
    return set_configuration(session, commands.SetConfiguration(sql_keys.TIME_ZONE.key, zone))


def reset_configuration(session: SessionState, command: commands.ResetConfiguration) -> None:
    session.conf._reset(command.key)


def cache_table(session: SessionState, command: commands.CacheTable) -> None:
    level = (
        getattr(StorageLevel, command.storage_level, None) if command.storage_level else DEFAULT_STORAGE_LEVEL
    )
    if not isinstance(level, StorageLevel):
        raise AnalysisError("INVALID_STORAGE_LEVEL", f"There is no storage level {command.storage_level}.")
    name = command.name
    if command.query is not None:
        name = name[-1:]
        create_temporary_view(session, commands.CreateView(name[0], command.query))
    session.cache.persist(get_table_plan(session, name), level)
    if not command.is_lazy:
        session.count_rows(rel.TableReference(name))


def uncache_table(session: SessionState, command: commands.UncacheTable) -> None:
    if (
        not command.if_exists
        or session.catalog.find_view(command.name)
        or session.catalog.load_table(command.name)
    ):
        session.cache.unpersist(get_table_plan(session, command.name))


def clear_cache(session: SessionState, command: commands.ClearCache) -> None:
    session.cache.clear()


def refresh_table(session: SessionState, command: commands.RefreshTable) -> None:
    session.catalog.refresh_name(command.name)


def refresh_path(session: SessionState, command: commands.RefreshPath) -> None:
    session.refresh_path(command.path)


def explain_query(session: SessionState, command: commands.Explain) -> rel.Relation:
    text = explain_plan(session, session.analyze(command.query).plan, command.mode)
    return build_result([StructField("plan", STRING)], [(text,)])


def explain_plan(session: SessionState, plan: LogicalPlan, mode: str) -> str:
    """Return the text of `explain`. The modes `formatted` and `codegen` give that of `simple`."""
    return session.create_executor().explain(plan, mode in ("extended", "cost"))


def get_table_plan(session: SessionState, name: tuple[str, ...]) -> LogicalPlan:
    """Return the plan by which the cache knows a table or a view."""
    return session.analyze(rel.TableReference(name)).plan
