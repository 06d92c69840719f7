"""Operations that transform one partition's rows, and the execution of a chain of them.

Adjacent row operations are fused into one generated loop. That is faster than nested `map` and `filter`
objects, and unlike them it does not treat a user function's `StopIteration` as the end of the partition.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, TypeVarTuple

from msgspec import Struct

from sparkish.compute.runtime import TaskRuntime

Rows = Iterable[Any]
# Starts the computation of one input partition, and returns its rows.
InputOpener = Callable[[], Rows]
# Combines an accumulated value with another value, as the function of `reduce` or `reduceByKey` does.
MergeFunction = Callable[[Any, Any], Any]
RowOperator = Literal["map", "filter", "flatMap", "keyBy", "mapValues", "flatMapValues", "item", "pairWith"]
# `(function, arguments, takes_index)`. A plain tuple, because each task may unpickle it again.
FusedOperation = tuple[Callable[..., Rows], tuple[Any, ...], bool]

Arguments = TypeVarTuple("Arguments")

# The source of each operator. A line that ends in a colon opens a loop, which contains the later operators.
_ROW_TEMPLATES: dict[RowOperator, str] = {
    "map": "row = {operand}(row)",
    "filter": "if not {operand}(row): continue",
    "flatMap": "for row in {operand}(row):",
    "keyBy": "row = {operand}(row), row",
    "mapValues": "row = row[0], {operand}(row[1])",
    "flatMapValues": "key_{operand} = row[0]\nfor row in {operand}(row[1]):\nrow = key_{operand}, row",
    "item": "row = row[{operand}]",
    "pairWith": "row = row, {operand}",
}
# Python allows 20 nested blocks.
_MAX_FUSED_OPERATORS = 16


class RowOperation(Struct, frozen=True):
    """Applies `operator` to each row."""

    operator: RowOperator
    # The user's function, or the index for "item", or the constant for "pairWith".
    operand: Any


class PartitionOperation:
    """Replaces a partition's rows with `function(rows, *arguments)`."""

    __slots__ = ("arguments", "function")

    def __init__(self, function: Callable[[Any, *Arguments], Rows], *arguments: *Arguments) -> None:
        self.function: Callable[..., Rows] = function
        self.arguments: tuple[Any, ...] = arguments


class IndexedPartitionOperation:
    """Replaces a partition's rows with `function(partition, iter(rows), *arguments)`."""

    __slots__ = ("arguments", "function")

    def __init__(self, function: Callable[[int, Any, *Arguments], Rows], *arguments: *Arguments) -> None:
        self.function: Callable[..., Rows] = function
        self.arguments: tuple[Any, ...] = arguments


Operation = RowOperation | PartitionOperation | IndexedPartitionOperation


def describe_operations(operations: Sequence[Operation]) -> str:
    """Return the distinct names of `operations` in order, such as `map, filter, mapPartitions`."""
    names = [
        operation.operator if isinstance(operation, RowOperation) else "mapPartitions"
        for operation in operations
    ]
    return ", ".join(dict.fromkeys(names))


def fuse_operations(operations: Sequence[Operation]) -> list[FusedOperation]:
    """Return the form of `operations` that tasks run, in which adjacent row operations are one loop."""
    fused: list[FusedOperation] = []
    # The operators and operands of the last entry of `fused`. `operators` is empty if it is not a loop.
    operators: tuple[RowOperator, ...] = ()
    operands: tuple[Any, ...] = ()
    for operation in operations:
        if isinstance(operation, RowOperation):
            if 0 < len(operators) < _MAX_FUSED_OPERATORS:
                fused.pop()
            else:
                operators = operands = ()
            operators += (operation.operator,)
            operands += (operation.operand,)
            fused.append((_run_fused_loop, (operators, operands), False))
        else:
            operators = ()
            takes_index = isinstance(operation, IndexedPartitionOperation)
            fused.append((operation.function, operation.arguments, takes_index))
    return fused


def run_operations(
    operations: Sequence[FusedOperation], _: TaskRuntime, partition: int, open_input: InputOpener
) -> Rows:
    """Apply `operations` in order to the input rows. This is the compute function of a pipeline."""
    rows = open_input()
    for function, arguments, takes_index in operations:
        if takes_index:
            rows = _require_rows(function(partition, iter(rows), *arguments))
        else:
            rows = function(rows, *arguments)
    return rows


def map_partition(rows: Rows, function: Callable[[Iterator[Any]], Rows]) -> Rows:
    """Call the user's `mapPartitions` function with an iterator over `rows`."""
    return _require_rows(function(iter(rows)))


def _require_rows(rows: Rows | None) -> Rows:
    if rows is None:
        raise TypeError("A function of a whole partition must return or yield rows, but it returned None.")
    return rows


def _run_fused_loop(rows: Rows, operators: tuple[RowOperator, ...], operands: tuple[Any, ...]) -> Rows:
    return _compile_fused_loop(operators)(rows, *operands)


@functools.lru_cache(maxsize=512)
def _compile_fused_loop(operators: tuple[RowOperator, ...]) -> Callable[..., Rows]:
    """Return a generator function of `(rows, *operands)` that applies `operators` to each row."""
    operand_names = [f"operand_{index}" for index in range(len(operators))]
    lines = [f"def run_fused_loop(rows, {', '.join(operand_names)}):", " for row in rows:"]
    indent = "  "
    for operator, operand_name in zip(operators, operand_names, strict=True):
        for line in _ROW_TEMPLATES[operator].format(operand=operand_name).splitlines():
            lines.append(indent + line)
            indent += " " * line.endswith(":")
    lines.append(indent + "yield row")
    # `__name__` marks the loop's frames as the engine's, so that tracebacks omit them.
    namespace: dict[str, Any] = {"__name__": __name__}
    exec(compile("\n".join(lines), f"{__file__} (generated)", "exec"), namespace)
    loop: Callable[..., Rows] = namespace["run_fused_loop"]
    return loop
