"""Finds the table of a statement that only Delta has."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from sparkish.sql.errors import AnalysisError

if TYPE_CHECKING:
    from sparkish.sql.delta.table import DeltaTable
    from sparkish.sql.session_state import SessionState


def get_delta_table(session: SessionState, name: tuple[str, ...], statement: str) -> DeltaTable:
    table = session.catalog.get_table(name)
    if (provider := table.definition.provider) != "delta":
        raise AnalysisError(
            "DELTA_ONLY_OPERATION",
            f"{statement} needs a Delta table, and {table.name} has the format {provider}.",
        )
    return cast("DeltaTable", table)
