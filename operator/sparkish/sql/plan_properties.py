"""Properties of an analyzed plan: its fingerprint, its input files, and whether it is local."""

from __future__ import annotations

import hashlib
from typing import Any, Protocol, runtime_checkable

import msgspec

from sparkish.sql.execution.local_sources import RangeSource, TableSource
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.traversal import walk_plans


@runtime_checkable
class FileBackedSource(Protocol):
    """A source of files: those of some paths, or of a table."""

    def list_input_files(self) -> list[str]: ...

    def is_inside(self, directory_url: str) -> bool: ...

    def refresh_files(self) -> None: ...


def compute_fingerprint(plan: lp.LogicalPlan) -> bytes:
    """Return a digest that is equal for plans that differ only in their column names and attribute ids."""
    return _Fingerprinter().digest_node(plan)


def find_file_sources(plan: lp.LogicalPlan) -> list[FileBackedSource]:
    scans = (node for node in walk_plans(plan) if isinstance(node, lp.Scan))
    return [scan.source for scan in scans if isinstance(scan.source, FileBackedSource)]


def list_input_files(plan: lp.LogicalPlan) -> list[str]:
    return list(dict.fromkeys(url for source in find_file_sources(plan) for url in source.list_input_files()))


def is_local(plan: lp.LogicalPlan) -> bool:
    """Return whether `plan` only returns rows that the driver holds, as the result of a command does."""
    return isinstance(plan, lp.Scan) and isinstance(plan.source, TableSource)


class _Fingerprinter:
    """Numbers the attributes in order of first use, and digests each shared subtree once."""

    def __init__(self) -> None:
        self._attribute_numbers: dict[int, int] = {}
        self._digests: dict[int, bytes] = {}

    def digest_node(self, node: msgspec.Struct) -> bytes:
        if id(node) not in self._digests:
            text = repr([type(node).__name__, *map(self._describe_value, msgspec.structs.astuple(node))])
            self._digests[id(node)] = hashlib.blake2b(text.encode(), digest_size=16).digest()
        return self._digests[id(node)]

    def _describe_value(self, value: Any) -> Any:
        match value:
            case ex.Attribute() | ex.OuterReference():
                return self._attribute_numbers.setdefault(value.id, len(self._attribute_numbers))
            case msgspec.Struct():
                return self.digest_node(value)
            case tuple():
                return [self._describe_value(item) for item in value]
            case RangeSource():
                return value.name
        # The `repr` of any other source has its address.
        return value
