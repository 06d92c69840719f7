"""Lowerings that use DuckDB for the strings on which it agrees with Spark, and Python for the others."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from pyspark.sql.types import DataType

from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.lowering import share_operands
from sparkish.sql.logical.expressions import Expression


def format_is_ascii(text: str) -> str:
    """Return SQL that tells whether the SQL expression `text` has only ASCII characters."""
    return f"strlen({text}) = length({text})"


def build_guarded_call(
    call: CallSite,
    needs_fallback: str,
    template: str,
    function: Callable[..., Any],
    operands: Sequence[Expression],
    data_type: DataType,
    *options: Hashable,
    constants: Sequence[Expression] = (),
) -> Expression:
    """Return `template`, but `function` where the template `needs_fallback` is true.

    In the templates, the placeholders of `constants` follow those of `operands`.
    """

    def build_branches(*values: Expression) -> Expression:
        arguments = [*values, *constants, call.build_row_function(function, values, data_type, *options)]
        branches = f"CASE WHEN {needs_fallback} THEN {{{len(arguments) - 1}}} ELSE {template} END"
        return call.build(branches, arguments, data_type)

    return share_operands(operands, build_branches)
