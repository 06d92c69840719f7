"""SQL that converts a column, as DuckDB reads it from a Parquet file, to the requested Spark type."""

from typing import NamedTuple

from pyspark.sql import types

from sparkish.sql.codegen.literals import format_literal
from sparkish.sql.errors import EvaluationError
from sparkish.sql.sources.parquet.schema import FIELD_ID_KEY, MAPPED_NAMES_KEY, NANOSECOND_TIMESTAMP, UUID
from sparkish.sql.types import constants
from sparkish.sql.types.ddl import format_type
from sparkish.sql.types.engine import format_engine_type, format_struct

# Requests each row's index in its file. No stored column can have a name with NUL.
ROW_INDEX_FIELD = types.StructField("\0row_index", constants.LONG, False)

_INT32_CLASSES = (types.ByteType, types.ShortType, types.IntegerType)
_TIMESTAMP_CLASSES = (types.TimestampType, types.TimestampNTZType)
# The conversions that Spark's reader allows: stored types, requested types, and the template before the cast.
_CONVERSIONS: tuple[tuple[tuple[type[types.DataType], ...], tuple[type[types.DataType], ...], str], ...] = (
    (_INT32_CLASSES, (*_INT32_CLASSES, types.LongType, types.DoubleType, types.YearMonthIntervalType), "{}"),
    (_INT32_CLASSES, (types.DateType,), "DATE '1970-01-01' + {}"),
    ((types.LongType,), (types.DayTimeIntervalType,), "{}"),
    ((types.FloatType,), (types.DoubleType,), "{}"),
    ((types.DateType,), (types.TimestampNTZType,), "{}"),
    ((types.DateType,), (types.IntegerType,), "{} - DATE '1970-01-01'"),
    (_TIMESTAMP_CLASSES, _TIMESTAMP_CLASSES, "{}"),
    (_TIMESTAMP_CLASSES, (types.LongType,), "epoch_us({})"),
    ((types.StringType,), (types.BinaryType,), "encode({})"),
    ((types.BinaryType,), (types.StringType,), "decode({}, 'replace')"),
)
# Before these values, Spark 2's hybrid calendar and time zone rules give other dates and times.
_LEGACY_CALENDAR_LIMITS: dict[types.DataType, str] = {
    constants.DATE: "DATE '1582-10-15'",
    constants.TIMESTAMP: "TIMESTAMP '1900-01-01'",
}
_LEGACY_CALENDAR_ERROR = (
    "error('[INCONSISTENT_BEHAVIOR_CROSS_VERSION.READ_ANCIENT_DATETIME] Dates before 1582-10-15 and "
    "timestamps before 1900 are not supported in files that use the calendar of Spark 2, or with "
    "a RebaseModeInRead setting other than CORRECTED.')"
)


class ColumnConverter(NamedTuple):
    """Converts the columns of the file at `url`."""

    url: str
    is_case_sensitive: bool
    has_legacy_calendar: bool

    def format_fields(
        self, template: str, stored: types.StructType, requested: types.StructType
    ) -> list[str]:
        """Return an expression per requested field. `template` formats a stored field's index, from 1."""
        normalize = str if self.is_case_sensitive else str.lower
        indexes_by_key: dict[str | int, list[int]] = {}
        for index, field in enumerate(stored):
            indexes_by_key.setdefault(normalize(field.name), []).append(index)
            if FIELD_ID_KEY in field.metadata:
                indexes_by_key.setdefault(field.metadata[FIELD_ID_KEY], []).append(index)
        has_ids = any(FIELD_ID_KEY in field.metadata for field in stored)
        expressions = []
        for field in requested:
            if field == ROW_INDEX_FIELD:
                expressions.append("file_row_number")
                continue
            if has_ids and FIELD_ID_KEY in field.metadata:
                keys = {field.metadata[FIELD_ID_KEY]}
            else:
                keys = set(map(normalize, field.metadata.get(MAPPED_NAMES_KEY, [field.name])))
            match [index for key in keys for index in indexes_by_key.get(key, [])]:
                case []:
                    expressions.append(format_literal(None, field.dataType))
                case [index]:
                    operand = template.format(index + 1)
                    expressions.append(
                        self._format_value(operand, stored[index].dataType, field.dataType, field.name)
                    )
                case _:
                    raise EvaluationError(
                        "FAILED_READ_FILE.NO_HINT", f"Several columns of {self.url} match `{field.name}`."
                    )
        return expressions

    def _format_value(
        self, operand: str, stored: types.DataType, requested: types.DataType, name: str
    ) -> str:
        # A lambda's parameter may shadow the enclosing one, since the body reads nothing else.
        match stored, requested:
            case _, types.NullType():
                return format_literal(None, requested)
            case types.StructType(), types.StructType():
                fields = self.format_fields(f"struct_extract_at({operand}, {{}})", stored, requested)
                return f"CASE WHEN {operand} IS NOT NULL THEN {format_struct(fields)} END"
            case types.ArrayType(), types.ArrayType():
                element = self._format_value("item", stored.elementType, requested.elementType, name)
                if element != f"CAST(item AS {format_engine_type(requested.elementType)})":
                    operand = f"list_transform({operand}, lambda item: {element})"
                return f"CAST({operand} AS {format_engine_type(requested)})"
            case types.MapType(), types.MapType():
                keys, values = (
                    self._format_value(
                        f"{function}({operand})", types.ArrayType(old), types.ArrayType(new), name
                    )
                    for function, old, new in (
                        ("map_keys", stored.keyType, requested.keyType),
                        ("map_values", stored.valueType, requested.valueType),
                    )
                )
                return f"map({keys}, {values})"
        template = _find_template(stored, requested)
        if template is None:
            raise EvaluationError(
                "FAILED_READ_FILE.PARQUET_COLUMN_DATA_TYPE_MISMATCH",
                f"The column `{name}` of {self.url} is {format_type(stored)}, which cannot be read "
                f"as {format_type(requested)}.",
            )
        if stored == constants.TIMESTAMP:
            # A cast from `TIMESTAMPTZ` goes through ICU, and takes six times as long as the scan.
            operand = f"make_timestamp(epoch_us({operand}))"
        if self.has_legacy_calendar and (limit := _LEGACY_CALENDAR_LIMITS.get(stored)):
            operand = f"CASE WHEN {operand} < {limit} THEN {_LEGACY_CALENDAR_ERROR} ELSE {operand} END"
        return f"CAST({template.format(operand)} AS {format_engine_type(requested)})"


def _find_template(stored: types.DataType, requested: types.DataType) -> str | None:
    if stored == requested:
        return "{}"
    if isinstance(requested, types.DecimalType):
        if isinstance(stored, (*_INT32_CLASSES, types.LongType)):
            stored = types.DecimalType(20 if stored == constants.LONG else 10, 0)
        is_wider = (
            isinstance(stored, types.DecimalType)
            and 0 <= requested.scale - stored.scale <= requested.precision - stored.precision
        )
        return "{}" if is_wider else None
    if (stored, requested) == (NANOSECOND_TIMESTAMP, constants.LONG):
        return "epoch_ns({})"
    if (stored, requested) == (UUID, constants.STRING):
        return "{}"
    for stored_classes, requested_classes, template in _CONVERSIONS:
        if isinstance(stored, stored_classes) and isinstance(requested, requested_classes):
            return template
    return None
