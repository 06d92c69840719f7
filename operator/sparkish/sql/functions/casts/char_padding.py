"""Pads the values of CHAR columns where they are read and compared, so that trailing spaces do not matter."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from sparkish.sql.codegen.evaluation import evaluate_constant
from sparkish.sql.logical.builders import build_call, build_literal
from sparkish.sql.logical.expressions import Alias, Attribute, Call, Expression, create_alias
from sparkish.sql.logical.plan import LogicalPlan, Project, Scan
from sparkish.sql.logical.traversal import is_constant
from sparkish.sql.types.char_types import CHAR_TYPE_KEY
from sparkish.sql.types.constants import STRING

_PADDED_OPERATORS = frozenset({"=", "==", "!=", "<>", "<", "<=", ">", ">=", "<=>", "in"})

_CHAR_TYPE = re.compile(r"char\((\d+)\)", re.IGNORECASE)
_PAD_FUNCTION = "pad_char"


def find_char_length(metadata: Mapping[str, Any] | None) -> int | None:
    """Return the length of a column with `metadata`, if its declared type is CHAR."""
    match = _CHAR_TYPE.fullmatch(str(metadata.get(CHAR_TYPE_KEY))) if metadata else None
    return int(match[1]) if match else None


def pad_arguments(
    name: str, arguments: Sequence[Expression], metadata: Sequence[Mapping[str, Any] | None]
) -> list[Expression]:
    """Return the arguments of a call of the function `name`, given the metadata of each."""
    if name not in _PADDED_OPERATORS:
        return list(arguments)
    lengths = list(map(find_char_length, metadata))
    if name == "in":
        # Spark pads only a CHAR column and a list of strings that are all CHAR columns, or all constants.
        is_uniform_list = len({length is None for length in lengths[1:]}) == 1
        if not (lengths[0] and is_uniform_list and all(value.data_type == STRING for value in arguments)):
            return list(arguments)
    return pad_operands(arguments, lengths)


def pad_operands(operands: Sequence[Expression], char_lengths: Sequence[int | None]) -> list[Expression]:
    """Return the operands of a comparison with equal lengths, if all are CHAR columns or constant strings."""
    others = [operand for operand, length in zip(operands, char_lengths, strict=True) if length is None]
    if len(others) == len(operands) or not all(map(is_constant, others)):
        return list(operands)
    texts = {operand: evaluate_constant(operand) for operand in others if operand.data_type == STRING}
    max_length = max(
        length or len(texts.get(o) or "") for o, length in zip(operands, char_lengths, strict=True)
    )

    def pad_operand(operand: Expression, length: int | None) -> Expression:
        if length is not None:
            return operand if length == max_length else _pad_text(operand, max_length)
        text = texts.get(operand)
        return operand if text is None else build_literal(text.ljust(max_length), STRING)

    return list(map(pad_operand, operands, char_lengths))


def pad_scan(scan: Scan) -> LogicalPlan:
    """Return `scan` with its CHAR columns padded, which other writers of its files may not have done."""
    lengths = [find_char_length(field.metadata) for field in scan.source.schema]
    items = tuple(
        column if length is None else create_alias(_pad_text(column, length), column.name)
        for column, length in zip(scan.output, lengths, strict=True)
    )
    return scan if items == scan.output else Project(scan, items)


def find_padded_scan(plan: LogicalPlan) -> Scan | None:
    """Return the scan for which `pad_scan` returned `plan`, if any."""
    if isinstance(plan, Project) and isinstance(plan.child, Scan):
        is_padded = any(map(_is_padding, plan.items))
        return plan.child if is_padded else None
    return plan if isinstance(plan, Scan) else None


def _is_padding(item: Attribute | Alias) -> bool:
    return (
        isinstance(item, Alias)
        and isinstance(item.expression, Call)
        and item.expression.name == _PAD_FUNCTION
    )


def _pad_text(text: Expression, length: int) -> Expression:
    return build_call(_PAD_FUNCTION, f"{{0}} || repeat(' ', {length} - length({{0}}))", [text], STRING)
