"""Finds the formats that are not plain files. Each is imported on first use."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from sparkish.errors import UnsupportedError

if TYPE_CHECKING:
    from sparkish.sql.tables.catalog import TableProvider

_FORMAT_ALIASES = {
    "io.delta.sql": "delta",
    "org.apache.spark.sql.delta.sources.deltadatasource": "delta",
    "org.apache.spark.sql.jdbc": "jdbc",
    "org.apache.iceberg.spark.source.icebergsource": "iceberg",
}


def normalize_format_name(format: str) -> str:
    return _FORMAT_ALIASES.get(format.lower(), format.lower())


def find_provider(format: str) -> TableProvider | None:
    """Return the provider of `format`. Plain files have none."""
    name = normalize_format_name(format)
    with require_extra(name):
        if name == "delta":
            from sparkish.sql.delta.provider import DeltaProvider

            return DeltaProvider()
        if name == "iceberg":
            from sparkish.sql.iceberg.provider import IcebergProvider

            return IcebergProvider()
        if name == "jdbc":
            from sparkish.sql.jdbc.provider import JdbcProvider

            return JdbcProvider()
    return None


@contextmanager
def require_extra(name: str) -> Iterator[None]:
    """Convert a failed import of a third-party package to an error that names the extra `name`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UnsupportedError(
            f"The format {name} needs the package {error.name}. Install the extra sparkish[{name}]."
        ) from None
