"""Building blocks of lowerings: operands that are evaluated once, run-time errors, and guarded fast paths."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from msgspec.structs import replace
from pyspark.sql.types import DataType, StructType

from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical.builders import CAST_TEMPLATE, build_call, format_placeholders, list_placeholders

# The second argument, or null where the first is null.
NULL_GUARD_TEMPLATE = "CASE WHEN {0} IS NOT NULL THEN {1} END"
# Greater than the depth of any user's lambda, so that the variables of `share_operands` are distinct.
_SHARED_OPERAND_DEPTH = 1000


def share_operands(operands: Sequence[ex.Expression], build: Callable[..., ex.Expression]) -> ex.Expression:
    """Return `build(*operands)`, which may use each operand in several nodes, but evaluates it only once.

    The result of `build` must read no column or variable other than through its parameters.
    """
    if all(isinstance(operand, ex.Literal | ex.Attribute | ex.LambdaVariable) for operand in operands):
        return build(*operands)
    variables = {
        index: ex.LambdaVariable(operand.data_type, operand.is_nullable, _SHARED_OPERAND_DEPTH, index)
        for index, operand in enumerate(operands)
        if not isinstance(operand, ex.Literal)
    }
    body = build(*[variables.get(index, operand) for index, operand in enumerate(operands)])
    function = ex.Lambda(body.data_type, body.is_nullable, tuple(variables.values()), body)
    arguments = [function, *[operands[index] for index in variables]]
    template = f"invoke({format_placeholders(len(arguments))})"
    return build_call(getattr(body, "name", "invoke"), template, arguments, body.data_type, body.is_nullable)


def build_element_lambda(
    element_type: DataType, is_nullable: bool, build: Callable[[ex.Expression], ex.Expression]
) -> ex.Lambda:
    """Return the lambda `build` of one parameter. Its result must read no other column or variable."""
    variable = ex.LambdaVariable(element_type, is_nullable, _SHARED_OPERAND_DEPTH, 0)
    body = build(variable)
    return ex.Lambda(body.data_type, body.is_nullable, (variable,), body)


def number_placeholders(template: str, **operands: ex.Expression) -> tuple[str, list[ex.Expression]]:
    """Return a `Call`'s template and arguments, given a template whose placeholders name `operands`."""
    names = [name for name in operands if f"{{{name}}}" in template]
    numbered = template.format_map({name: f"{{{index}}}" for index, name in enumerate(names)})
    return numbered, [operands[name] for name in names]


def build_fields(struct: ex.Expression) -> list[ex.Expression]:
    """Return the fields of `struct`, which should be a column or a variable."""
    assert isinstance(struct.data_type, StructType)
    return [
        build_call("field", f"({{0}}).f{index}", [struct], field.dataType, True)
        for index, field in enumerate(struct.data_type)
    ]


def format_error(condition: str, message: str) -> str:
    """Return a template that raises `condition`. A placeholder in `message` shows that argument's value."""
    text = message.replace("'", "''").replace("{", "', CAST({").replace("}", "} AS VARCHAR), '")
    return f"error(concat('[{condition}] {text}'))"


def format_all_present(count: int) -> str:
    """Return a template that tests that none of the first `count` arguments is null."""
    return " AND ".join(f"{placeholder} IS NOT NULL" for placeholder in list_placeholders(count))


def require_result(
    result: ex.Expression, operands: Sequence[ex.Expression], error_template: str
) -> ex.Expression:
    """Return `result`, but evaluate `error_template` over `operands` if it is null and none of them is."""
    are_present = format_all_present(len(operands))
    template = f"COALESCE({{{len(operands)}}}, CASE WHEN {are_present} THEN {error_template} END)"
    name = getattr(result, "name", "require")
    return build_call(name, template, [*operands, result], result.data_type, result.is_nullable)


def build_row_fallback(
    function: Callable[..., Any], operands: Sequence[ex.Expression], data_type: DataType, *options: Hashable
) -> ex.Expression:
    """Return a nullable call of `function(*options, *values)` for each row whose operands are not null."""
    return ex.FallbackCall(data_type, True, function.__name__, function, options, tuple(operands), True)


def set_nullability(expression: ex.Expression, is_nullable: bool) -> ex.Expression:
    """Return `expression` with the nullability that Spark reports for it."""
    if expression.is_nullable == is_nullable:
        return expression
    if isinstance(expression, ex.Call | ex.FallbackCall | ex.Literal):
        return replace(expression, is_nullable=is_nullable)
    return build_call("cast", CAST_TEMPLATE, [expression], expression.data_type, is_nullable)
