"""Read-only traversals of an RDD's lineage: its ancestors, its preferred locations and its debug string."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from sparkish.compute.plan.dataset import Dataset

if TYPE_CHECKING:
    from sparkish.api.context import SparkContext

# Deeper shuffles are not indented further, so that the debug string's size is linear in the lineage's.
_MAX_INDENT_DEPTH = 20


def iterate_lineage(root: Dataset) -> Iterator[Dataset]:
    """Yield `root` and each of its ancestors once, depth first.

    A dataset's parents are read after it has been yielded, so the caller can truncate its lineage.
    """
    stack, visited = [root], {root}
    while stack:
        dataset = stack.pop()
        yield dataset
        for parent in dataset.all_parents:
            if parent not in visited:
                visited.add(parent)
                stack.append(parent)


def find_preferred_locations(context: SparkContext, dataset: Dataset, partition: int) -> list[str]:
    """Return the first cache host or input locations found along the narrow dependencies of `partition`."""
    stack, visited = [(dataset.take_snapshot(), partition)], set()
    while stack:
        node, index = entry = stack.pop()
        if entry in visited:
            continue
        visited.add(entry)
        if node.cache_id is not None and (host := context._driver.find_cache_host(node.cache_id, index)):
            return [host]
        if locations := node.get_preferred_locations(index):
            return list(locations)
        for dependency in reversed(node.narrow_dependencies):
            parent_indexes = dependency.get_parent_partitions(index)
            stack += [(dependency.parent, parent_index) for parent_index in reversed(parent_indexes)]
    return []


def format_lineage(root: Dataset) -> str:
    """Return one line per dataset, indented at each shuffle. A repeated dataset is expanded only once."""
    lines: list[str] = []
    stack, visited = [(root, 0, True)], set()
    while stack:
        dataset, depth, starts_stage = stack.pop()
        marker = f"{'+-' if depth else ''}({dataset.num_partitions})" if starts_stage else " |"
        lines.append(f"{'   ' * min(depth, _MAX_INDENT_DEPTH)}{marker} {format_dataset(dataset)}")
        if dataset not in visited:
            visited.add(dataset)
            stack += [(shuffle.parent, depth + 1, True) for shuffle in dataset.shuffle_dependencies]
            stack += [(parent, depth, False) for parent in reversed(dataset.parents)]
    return "\n".join(lines)


def format_dataset(dataset: Dataset) -> str:
    """Return a label such as `RDD[3] map, filter [cached]`."""
    flags = " [cached]" * dataset.is_persisted + " [checkpointed]" * dataset.is_checkpointed
    return f"RDD[{dataset.id}] {dataset.name}{flags}"
