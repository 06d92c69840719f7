"""Checks of the data types that operators accept."""

from pyspark.sql import types

from sparkish.sql.errors import AnalysisError
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import BOOLEAN
from sparkish.sql.types.ddl import format_type
from sparkish.sql.types.nested import contains_map, is_orderable, walk_types


def check_orderable(
    data_type: types.DataType, text: str, error_condition: str = "DATATYPE_MISMATCH.INVALID_ORDERING_TYPE"
) -> None:
    if not is_orderable(data_type):
        raise AnalysisError(
            error_condition,
            f'Cannot order by "{text}", because values of type {format_type(data_type)} have no order.',
        )


def check_set_element(name: str, data_type: types.DataType) -> None:
    """Raise if a set operation or `DISTINCT` cannot compare the column `name`."""
    if types.VariantType() in walk_types(data_type):
        raise AnalysisError(
            "UNSUPPORTED_FEATURE.SET_OPERATION_ON_VARIANT_TYPE",
            f"A set operation or DISTINCT cannot compare the variants in the column `{name}`.",
        )
    if contains_map(data_type):
        raise AnalysisError(
            "UNSUPPORTED_FEATURE.SET_OPERATION_ON_MAP_TYPE",
            f"A set operation or DISTINCT cannot compare `{name}` of type {format_type(data_type)}.",
        )


def require_boolean(condition: Expression, text: str, error_condition: str) -> Expression:
    """Return `condition` if it is a boolean, or raise `error_condition`."""
    if condition.data_type != BOOLEAN:
        raise AnalysisError(
            error_condition,
            f'The condition "{text}" must be BOOLEAN, but is {format_type(condition.data_type)}.',
        )
    return condition
