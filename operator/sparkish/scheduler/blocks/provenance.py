"""The graph of which shuffles and caches were computed from which, for invalidating derived data."""

from collections.abc import Callable, Iterable

from sparkish.model.blocks import StorageKey


class ProvenanceGraph:
    """A directed graph over storage keys, with an edge from each input to each output computed from it.

    Unlike a job's lineage, it lives as long as the stored data. The two maps are inverses of each other and
    have no empty entries. Only `BlockManagerMaster` calls the methods that change them.
    """

    def __init__(self) -> None:
        self._outputs_by_input: dict[StorageKey, set[StorageKey]] = {}
        self._inputs_by_output: dict[StorageKey, set[StorageKey]] = {}

    def __contains__(self, key: StorageKey) -> bool:
        return key in self._inputs_by_output or key in self._outputs_by_input

    def add_edge(self, input_key: StorageKey, output_key: StorageKey) -> None:
        self._outputs_by_input.setdefault(input_key, set()).add(output_key)
        self._inputs_by_output.setdefault(output_key, set()).add(input_key)

    def find_downstream(
        self, start_key: StorageKey, should_include: Callable[[StorageKey], bool]
    ) -> set[StorageKey]:
        """Return `start_key` and the keys reachable from it through keys that satisfy `should_include`."""
        visited_keys, pending_keys = {start_key}, [start_key]
        while pending_keys:
            for output_key in self._outputs_by_input.get(pending_keys.pop(), ()):
                if output_key not in visited_keys and should_include(output_key):
                    visited_keys.add(output_key)
                    pending_keys.append(output_key)
        return visited_keys

    def find_source_shuffles(self, keys: Iterable[StorageKey]) -> set[int]:
        """Return the ids of the shuffles in `keys`, and of those that its caches were computed from."""
        visited_keys = set(keys)
        pending_keys = list(visited_keys)
        while pending_keys:
            if (key := pending_keys.pop())[0] == "cache":
                input_keys = self._inputs_by_output.get(key, set()) - visited_keys
                visited_keys |= input_keys
                pending_keys += input_keys
        return {storage_id for kind, storage_id in visited_keys if kind == "shuffle"}

    def remove_key(self, key: StorageKey) -> None:
        """Remove `key`, and connect its inputs to its outputs so that reachability is preserved."""
        input_keys = self._inputs_by_output.pop(key, set())
        output_keys = self._outputs_by_input.pop(key, set())
        for neighbor_keys, edges, replacement_keys in (
            (input_keys, self._outputs_by_input, output_keys),
            (output_keys, self._inputs_by_output, input_keys),
        ):
            for neighbor_key in neighbor_keys:
                edges[neighbor_key].remove(key)
                edges[neighbor_key] |= replacement_keys
                if not edges[neighbor_key]:
                    del edges[neighbor_key]
