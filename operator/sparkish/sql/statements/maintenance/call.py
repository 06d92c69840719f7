"""The runner of `CALL`. Only Iceberg has procedures, and its packages may not be installed."""

from sparkish.sql.catalog.providers import require_extra
from sparkish.sql.session_state import SessionState
from sparkish.sql.syntax import relations as rel
from sparkish.sql.syntax.maintenance_commands import CallProcedure


def call_procedure(session: SessionState, command: CallProcedure) -> rel.Relation:
    with require_extra("iceberg"):
        from sparkish.sql.statements.maintenance.procedures import run_procedure
    return run_procedure(session, command)
