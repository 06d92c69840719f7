"""What the `delta.tables` API needs both in the driver's process and from a remote client."""

from msgspec.structs import replace
from pyspark.sql.types import DataType, StructField

from sparkish.sql.errors import AnalysisError
from sparkish.sql.session_state import SessionState
from sparkish.sql.syntax.catalog_commands import CreateMode, CreateTable
from sparkish.sql.syntax.table_definition import GENERATION_EXPRESSION_KEY, TableDefinition
from sparkish.sql.tables.table import Table
from sparkish.storage.urls import redact_url


def find_delta_table(session: SessionState, name: tuple[str, ...]) -> Table | None:
    table = session.catalog.load_table(name)
    return table if table and table.definition.provider == "delta" else None


def require_delta_table(session: SessionState, name: tuple[str, ...]) -> Table:
    if (table := find_delta_table(session, name)) is None:
        description = redact_url(name[1]) if name[:-1] == ("delta",) else ".".join(name)
        # Programs test for the text "is not a Delta table".
        raise AnalysisError("DELTA_MISSING_DELTA_TABLE", f"`{description}` is not a Delta table.")
    return table


def get_converted_name(name: tuple[str, ...]) -> tuple[str, ...]:
    """Return the name of the table `name` after `convertToDelta`."""
    return ("delta", name[1]) if len(name) == 2 and name[0].lower() == "parquet" else name


def build_column(
    name: str, data_type: DataType, is_nullable: bool, generation_expression: str | None, comment: str | None
) -> StructField:
    metadata = {GENERATION_EXPRESSION_KEY: generation_expression, "comment": comment}
    return StructField(
        name, data_type, is_nullable, {key: text for key, text in metadata.items() if text is not None}
    )


def build_create_command(
    name: tuple[str, ...] | None, definition: TableDefinition, mode: CreateMode
) -> CreateTable:
    """Without `name`, the table is known only by its location."""
    if name is not None:
        return CreateTable(name, definition, mode)
    if definition.location is None:
        raise AnalysisError(
            "DELTA_CREATE_TABLE_MISSING_TABLE_NAME_OR_LOCATION",
            "DeltaTableBuilder needs a tableName or a location.",
        )
    return CreateTable(("delta", definition.location), replace(definition, location=None), mode)
