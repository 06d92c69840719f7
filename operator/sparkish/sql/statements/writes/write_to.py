"""The actions of `DataFrameWriterV2`, which `DataFrame.writeTo` returns."""

from collections.abc import Mapping, Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from sparkish.sql.analyzer.scope import AnalyzedRelation
from sparkish.sql.catalog.providers import normalize_format_name
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.records.options import Options
from sparkish.sql.session_state import SessionState
from sparkish.sql.statements.writes.creation import create_table, overwrite_delta_schema
from sparkish.sql.statements.writes.existing_table import get_writable_table, write_to_table
from sparkish.sql.statements.writes.request import OverwriteCondition, WriteRequest
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.syntax.table_definition import TableDefinition, Transform, TransformKind
from sparkish.sql.types.constants import BOOLEAN

WriteAction = Literal["create", "replace", "create_or_replace", "append", "overwrite", "overwrite_partitions"]

_TIME_TRANSFORMS: dict[str, TransformKind] = {
    "years": "years",
    "months": "months",
    "days": "days",
    "hours": "hours",
}
_NUMBERED_TRANSFORMS: dict[str, TransformKind] = {"bucket": "bucket", "truncate": "truncate"}


class WriteTo(msgspec.Struct, frozen=True, kw_only=True):
    """The state of a `DataFrameWriterV2`."""

    data: AnalyzedRelation
    name: tuple[str, ...]
    action: WriteAction
    provider: str | None
    partitioning: Sequence[sx.Expression]
    options: Mapping[str, str]
    properties: Mapping[str, str]
    # The argument of `overwrite`.
    condition: sx.Expression | None


def run_write_to(session: SessionState, write: WriteTo) -> None:
    action = write.action
    if action == "create" or action == "replace" or action == "create_or_replace":
        create_table(session, write.name, _define_table(write), write.data, action, write.options)
        return
    table = get_writable_table(session, write.name, "VIEW_WRITE_NOT_ALLOWED")
    request = WriteRequest(matching="data_frame", mode=action, options=write.options)
    is_delta = table.definition.provider == "delta"
    if write.condition is not None and write.condition != sx.Literal(True, BOOLEAN):
        request = replace(request, condition=OverwriteCondition(write.condition, "of writeTo"))
    elif action == "overwrite" and is_delta and Options(write.options).get_boolean("overwriteSchema", False):
        overwrite_delta_schema(session, table, write.data, table.definition.partitioning, write.options)
        return
    write_to_table(session, table, write.data, request)


def _define_table(write: WriteTo) -> TableDefinition:
    properties = dict(write.properties)
    location, comment = properties.pop("location", None), properties.pop("comment", None)
    provider = write.provider or properties.pop("provider", None)
    return TableDefinition(
        schema=None,
        provider=provider and normalize_format_name(provider),
        partitioning=tuple(map(_convert_transform, write.partitioning)),
        location=location or Options(write.options).find("path"),
        properties=properties,
        comment=comment,
    )


def _convert_transform(expression: sx.Expression) -> Transform:
    match expression:
        case sx.ColumnReference(parts):
            return Transform("identity", parts)
        case sx.FunctionCall(name, (sx.ColumnReference(parts),)) if name.lower() in _TIME_TRANSFORMS:
            return Transform(_TIME_TRANSFORMS[name.lower()], parts)
        case sx.FunctionCall(name, (sx.Literal(int(number)), sx.ColumnReference(parts))) if (
            name.lower() in _NUMBERED_TRANSFORMS
        ):
            return Transform(_NUMBERED_TRANSFORMS[name.lower()], parts, number)
    raise AnalysisError(
        "INVALID_PARTITION_TRANSFORMATION",
        "An argument of partitionedBy must be a column, or years, months, days, hours, bucket or truncate of "
        "a column.",
    )
