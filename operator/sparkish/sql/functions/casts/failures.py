"""What a cast does with a value that it cannot convert."""

from sparkish.sql.functions.casts.rules import CastMode
from sparkish.sql.functions.lowering import format_error, require_result
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.ddl import format_type

INVALID_INPUT = "CAST_INVALID_INPUT"
OVERFLOW = "CAST_OVERFLOW"
OUT_OF_RANGE = "NUMERIC_VALUE_OUT_OF_RANGE.WITH_SUGGESTION"


def check_cast(result: Expression, operand: Expression, mode: CastMode, condition: str) -> Expression:
    """Return `result`, which is null where `operand` is invalid. ANSI mode raises `condition` there."""
    if mode != "ansi":
        return result
    reason = "it is malformed" if condition == INVALID_INPUT else "it is out of range"
    source, target = (format_type(part.data_type) for part in (operand, result))
    message = (
        f"The {source} value '{{0}}' cannot be cast to {target}: {reason}. `try_cast` returns NULL instead."
    )
    return require_result(result, [operand], format_error(condition, message))
