"""Limits the expanded size of a YAML stream, since aliases can make a short file expand exponentially."""

from typing import Any, NamedTuple

import yaml

MAX_VALUE_COUNT = 200_000
MAX_DEPTH = 100
# The API server's limit on the size of a request.
MAX_REQUEST_BYTES = 3 << 20


class YamlLimitError(yaml.YAMLError):
    """The message names the limit that the stream exceeds."""


class _ExpandedSize(NamedTuple):
    """The size of a node and its descendants, with all aliases expanded."""

    value_count: int
    character_count: int
    depth: int


class BoundedLoader(yaml.SafeLoader):
    """Counts an alias as a copy of its anchor, over all documents. Raises before any value is constructed."""

    max_character_count = MAX_REQUEST_BYTES

    def __init__(self, stream: Any) -> None:
        super().__init__(stream)
        self._value_count = self._character_count = self._nesting_level = 0
        self._sizes: dict[yaml.Node, _ExpandedSize] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        is_alias = self.check_event(yaml.AliasEvent)
        initial_value_count, initial_character_count = self._value_count, self._character_count
        self._nesting_level += 1
        self._check_limits(self._nesting_level)
        node = super().compose_node(parent, index)
        assert node is not None
        self._nesting_level -= 1
        if is_alias:
            # An anchor without a size is still being composed: the alias is recursive.
            size = self._sizes.get(node, _ExpandedSize(0, 0, MAX_DEPTH))
            self._value_count += size.value_count
            self._character_count += size.character_count
        else:
            self._value_count += 1
            self._character_count += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
            size = self._sizes[node] = _ExpandedSize(
                self._value_count - initial_value_count,
                self._character_count - initial_character_count,
                1 + max((self._sizes[child].depth for child in _get_children(node)), default=0),
            )
        self._check_limits(self._nesting_level + size.depth)
        return node

    def _check_limits(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise YamlLimitError(f"it is nested more than {MAX_DEPTH} levels deep")
        if self._value_count > MAX_VALUE_COUNT:
            raise YamlLimitError(f"with aliases expanded, it has more than {MAX_VALUE_COUNT:,} values")
        if self._character_count > self.max_character_count:
            raise YamlLimitError(
                f"with aliases expanded, it has more than {self.max_character_count >> 20} MiB of text"
            )


def _get_children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []
