"""Operations on the schemas that files and records are read and written with."""

from collections import Counter
from collections.abc import Iterable

from pyspark.sql.types import (
    ArrayType,
    CalendarIntervalType,
    DataType,
    DecimalType,
    MapType,
    NullType,
    NumericType,
    StringType,
    StructField,
    StructType,
    VariantType,
)

from sparkish.errors import UnsupportedError
from sparkish.sql.errors import AnalysisError
from sparkish.sql.types.constants import DOUBLE, LONG, VARIANT
from sparkish.sql.types.ddl import format_type
from sparkish.sql.types.nested import contains_type, walk_types
from sparkish.sql.types.numbers import MAX_PRECISION, get_decimal_type, get_integer_digit_count

NON_CSV_CLASSES = (StructType, ArrayType, MapType, NullType, CalendarIntervalType, VariantType)


def require_unique_names(schema: StructType, is_case_sensitive: bool) -> None:
    for struct in walk_types(schema):
        if isinstance(struct, StructType):
            counts = Counter(name if is_case_sensitive else name.lower() for name in struct.names)
            if duplicates := [name for name, count in counts.items() if count > 1]:
                raise AnalysisError(
                    "COLUMN_ALREADY_EXISTS", f"The column `{duplicates[0]}` occurs twice. Rename one of them."
                )


def reject_types(
    fields: Iterable[StructField], classes: tuple[type[DataType], ...], format_name: str
) -> None:
    """Raise if one of `fields` contains a type of one of `classes`."""
    for field in fields:
        if contains_type(field.dataType, classes):
            raise AnalysisError(
                "UNSUPPORTED_DATA_TYPE_FOR_DATASOURCE",
                f"The {format_name} format cannot store the column `{field.name}` of type "
                f"{format_type(field.dataType)}.",
            )


def refuse_variants(data_type: DataType, feature: str) -> None:
    if VARIANT in walk_types(data_type):
        raise UnsupportedError(f"The data type VARIANT is not supported in {feature}.")


def require_text_schema(schema: StructType) -> None:
    if len(schema) != 1 or schema[0].dataType != StringType():
        raise AnalysisError(
            "UNSUPPORTED_DATA_TYPE_FOR_DATASOURCE",
            f"The text format has exactly one string column, but the schema is {schema.simpleString()}.",
        )


def merge_number_types(left: DataType, right: DataType) -> DataType | None:
    """Return the inferred type of a column with numbers of two types, or None unless both are numeric."""
    if not (isinstance(left, NumericType) and isinstance(right, NumericType)):
        return None
    if DOUBLE in (left, right):
        return DOUBLE
    if not (isinstance(left, DecimalType) or isinstance(right, DecimalType)):
        return LONG if LONG in (left, right) else left
    decimals = get_decimal_type(left), get_decimal_type(right)
    scale = max(decimal.scale for decimal in decimals)
    precision = scale + max(map(get_integer_digit_count, decimals))
    return DecimalType(precision, scale) if precision <= MAX_PRECISION else DOUBLE
