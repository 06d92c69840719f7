"""The catalogs that the keys `spark.sql.catalog.NAME` configure."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from sparkish.errors import UnsupportedError
from sparkish.sql.catalog.metastore import CATALOG_NAME
from sparkish.sql.catalog.providers import require_extra
from sparkish.sql.errors import AnalysisError

if TYPE_CHECKING:
    from sparkish.sql.tables.catalog import TableCatalog
    from sparkish.sql.tables.table import TableSession

_KEY_PREFIX = "spark.sql.catalog."
_ICEBERG_CLASSES = ("org.apache.iceberg.spark.SparkCatalog", "org.apache.iceberg.spark.SparkSessionCatalog")
_BUILT_IN_CLASSES = ("builtin", "org.apache.spark.sql.delta.catalog.DeltaCatalog")
_METASTORE_KEY_SUFFIXES = (
    "hive.metastore.uris",
    "hive.metastore.client.factory.class",
    "hive.imetastoreclient.factory.class",
    "javax.jdo.option.ConnectionURL",
)


class ConfiguredCatalogs:
    """A session's catalogs. Each is created on first use, and again if its keys have changed."""

    def __init__(self, session: TableSession, built_in_catalog: TableCatalog) -> None:
        self._session = session
        self._built_in_catalog = built_in_catalog
        self._catalogs: dict[str, tuple[Mapping[str, str], TableCatalog]] = {}

    def list_names(self) -> list[str]:
        names = (
            key.removeprefix(_KEY_PREFIX) for key in self._session.conf.values if key.startswith(_KEY_PREFIX)
        )
        return sorted({CATALOG_NAME, *(name for name in names if "." not in name)})

    def find_name(self, name: str) -> str | None:
        """Return the canonical spelling of `name`, if it is a catalog's."""
        if name.lower() == CATALOG_NAME:
            return CATALOG_NAME
        return name if "." not in name and _KEY_PREFIX + name in self._session.conf.values else None

    def get_name(self, name: str) -> str:
        if canonical_name := self.find_name(name):
            return canonical_name
        raise AnalysisError(
            "CATALOG_NOT_FOUND", f"There is no catalog `{name}`: {_KEY_PREFIX}{name} is not set."
        )

    def get_default_namespace(self, name: str) -> tuple[str, ...]:
        """Return the namespace that is current after `USE name`, for a catalog other than the session's."""
        text = self._session.conf.values.get(f"{_KEY_PREFIX}{name}.default-namespace")
        return tuple(text.split(".")) if text else ()

    def get_catalog(self, name: str) -> TableCatalog:
        conf, name = self._session.conf.values, self.get_name(name)
        class_name = conf.get(_KEY_PREFIX + name, "builtin").strip()
        if name == CATALOG_NAME and (class_name in _BUILT_IN_CLASSES or _is_hive_catalog(conf)):
            return self._built_in_catalog
        if class_name not in _ICEBERG_CLASSES:
            raise UnsupportedError(
                f"The catalog class {class_name} of {_KEY_PREFIX}{name} is not supported. "
                f"Use {_ICEBERG_CLASSES[0]}."
            )
        prefix = f"{_KEY_PREFIX}{name}."
        properties = {
            key.removeprefix(prefix): value for key, value in conf.items() if key.startswith(prefix)
        }
        if name not in self._catalogs or self._catalogs[name][0] != properties:
            with require_extra("iceberg"):
                from sparkish.sql.iceberg.catalog import create_catalog

            self._catalogs[name] = properties, create_catalog(self._session, name, dict(properties))
        return self._catalogs[name][1]


def is_hive_enabled(conf: Mapping[str, str]) -> bool:
    return conf.get("spark.sql.catalogImplementation", "").lower() == "hive"


def find_hive_metastore_key(conf: Mapping[str, str]) -> str | None:
    """Return a key of `conf` that asks for the session catalog to be stored in a Hive metastore service.

    With only `enableHiveSupport()`, Spark's metastore is in the driver's directory, and ends with its pod.
    """
    if _is_hive_catalog(conf):
        return _KEY_PREFIX + CATALOG_NAME
    keys = (key for key, value in conf.items() if value and key.endswith(_METASTORE_KEY_SUFFIXES))
    return next(keys, None) if is_hive_enabled(conf) else None


def _is_hive_catalog(conf: Mapping[str, str]) -> bool:
    key = _KEY_PREFIX + CATALOG_NAME
    is_hive_type = conf.get(f"{key}.type", "hive").lower() == "hive" and f"{key}.catalog-impl" not in conf
    return conf.get(key, "").strip() in _ICEBERG_CLASSES and is_hive_type
