"""Matches the named arguments of a built-in function to its parameters."""

from collections.abc import Sequence

from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.registry import FunctionEntry
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.types.constants import STRING


def order_arguments(
    name: str, arguments: Sequence[sx.Expression], entry: FunctionEntry
) -> Sequence[sx.Expression]:
    """Return `arguments` with the named ones moved to their positions."""
    named = [argument for argument in arguments if isinstance(argument, sx.NamedArgument)]
    if not named:
        return arguments
    parameter_names = entry.parameter_names
    if not parameter_names:
        raise AnalysisError("NAMED_PARAMETERS_NOT_SUPPORTED", f"`{name}` does not accept named arguments.")
    values = dict(enumerate(arguments[: -len(named)]))
    if any(isinstance(value, sx.NamedArgument) for value in values.values()):
        raise AnalysisError(
            "UNEXPECTED_POSITIONAL_ARGUMENT", f"`{name}` has a positional argument after a named one."
        )
    indexes = {parameter.lower(): index for index, parameter in enumerate(parameter_names)}
    for argument in named:
        index = indexes.get(argument.name.lower())
        if index is None:
            raise AnalysisError(
                "UNRECOGNIZED_PARAMETER_NAME",
                f"`{name}` has no parameter `{argument.name}`; it has {list(parameter_names)}.",
            )
        if index in values:
            kind = (
                "BOTH_POSITIONAL_AND_NAMED"
                if index + len(named) < len(arguments)
                else "DOUBLE_NAMED_ARGUMENT_REFERENCE"
            )
            raise AnalysisError(
                f"DUPLICATE_ROUTINE_PARAMETER_ASSIGNMENT.{kind}",
                f"`{name}` has two values for `{argument.name}`.",
            )
        values[index] = argument.value
    for index, parameter in enumerate(parameter_names[: max(values)]):
        if parameter in entry.parameter_defaults:
            values.setdefault(index, sx.Literal(entry.parameter_defaults[parameter], STRING))
        elif index not in values:
            raise AnalysisError(
                "REQUIRED_PARAMETER_NOT_FOUND", f"`{name}` requires the argument `{parameter}`."
            )
    return [values[index] for index in range(len(values))]
