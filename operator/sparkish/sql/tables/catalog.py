"""The interfaces that find and create tables: by location in a provider, and by name in a catalog."""

from collections.abc import Mapping
from typing import Protocol

from sparkish.sql.syntax.table_definition import TableDefinition
from sparkish.sql.tables.table import Table, TableSession, TableWrite

Namespace = tuple[str, ...]
# A namespace and then a table's name, without the catalog's name.
Identifier = tuple[str, ...]


class TableProvider(Protocol):
    """A format whose tables keep their own metadata, and need no catalog."""

    def find_table(
        self, session: TableSession, location: str | None, options: Mapping[str, str]
    ) -> Table | None:
        """Return the table at `location`, or the one that `options` name."""

    def create_table(
        self, session: TableSession, definition: TableDefinition, write: TableWrite | None, replaces: bool
    ) -> None:
        """Create a table with the rows of `write` in one commit. Unless `replaces`, it must not exist."""


class TableCatalog(Protocol):
    """Named tables. A missing or existing object raises `AnalysisError` with Spark's condition."""

    def list_namespaces(self, parent: Namespace) -> list[Namespace]:
        """Return the full names of the namespaces directly below `parent`."""

    def find_namespace(self, namespace: Namespace) -> Mapping[str, str] | None:
        """Return the properties of `namespace`, which include `comment` and `location` if it has them."""

    def create_namespace(self, namespace: Namespace, properties: Mapping[str, str]) -> None: ...

    def alter_namespace(self, namespace: Namespace, properties: Mapping[str, str | None]) -> None:
        """Set `properties`. A value of None removes the key."""

    def drop_namespace(self, namespace: Namespace) -> None:
        """Drop `namespace`, which must be empty."""

    def list_tables(self, namespace: Namespace) -> list[str]: ...

    def find_table(self, identifier: Identifier) -> Table | None: ...

    def create_table(
        self, identifier: Identifier, definition: TableDefinition, write: TableWrite | None, replaces: bool
    ) -> None:
        """As in `TableProvider`. If this fails, the catalog is unchanged."""

    def drop_table(self, identifier: Identifier, purges: bool) -> None: ...

    def rename_table(self, identifier: Identifier, new_identifier: Identifier) -> None: ...
