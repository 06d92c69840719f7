"""Creates the metastore that a catalog's `spark.sql.catalog.NAME.*` properties describe."""

import re
from collections.abc import Callable, Mapping

from sparkish.errors import UnsupportedError
from sparkish.settings.registry import warn_once
from sparkish.sql.errors import AnalysisError
from sparkish.sql.iceberg.metastores.interface import Metastore
from sparkish.sql.iceberg.storage import HADOOP_KEY_PREFIXES, HADOOP_KEYS, TableStorage, build_storage_conf

_TYPES_BY_CLASS = {
    "org.apache.iceberg.rest.RESTCatalog": "rest",
    "org.apache.iceberg.jdbc.JdbcCatalog": "jdbc",
    "org.apache.iceberg.hadoop.HadoopCatalog": "hadoop",
}
# By type: the key that must be set.
_REQUIRED_KEYS = {"rest": "uri", "jdbc": "uri", "hadoop": "warehouse"}
_FILE_IO_CLASS = re.compile(r"org\.apache\.iceberg\.[\w.]+\.(S3|GCS|ADLS|Hadoop|Resolving)FileIO")
_SUPPORTED_KEY = re.compile(
    r"type|catalog-impl|io-impl|uri|warehouse|default-namespace|(jdbc|header|table-default|table-override)\..+"
    r"|token|credential|scope|audience|resource|oauth2-server-uri|prefix|rest-page-size|namespace-separator"
    r"|rest\.(auth\.(type|basic\.(username|password))|sigv4-enabled|signing-(name|region))"
    r"|rest\.(access-key-id|secret-access-key|session-token|client\.socket-timeout-ms)"
    r"|adls\.auth\.shared-key\.account\.name|s3\.remote-signing-enabled"
    # Every query loads a table's metadata, and a token is renewed when the server rejects it.
    r"|cache-enabled|cache\..+|token-refresh-enabled"
)
_TUNING_KEY = re.compile(
    r"clients|client\.pool\..+|io\.manifest\..+|http-client\..+|rest\.client\..+|rest-metrics-reporting-enabled"
    r"|s3\.(multipart\..+|retry\..+|delete\..+|staging-dir|checksum-enabled|preload-client-enabled)"
    r"|token-exchange-enabled|token-expires-in-ms|snapshot-loading-mode|view-default\..+|view-override\..+"
)


def create_metastore(
    name: str, properties: Mapping[str, str], get_conf: Callable[[], Mapping[str, str]]
) -> Metastore:
    """`get_conf` returns the current `spark.hadoop.*` settings."""
    catalog_type = _select_type(name, properties)
    _check_keys(name, properties)
    if not properties.get(key := _REQUIRED_KEYS[catalog_type]):
        raise AnalysisError(
            "INVALID_CONF_VALUE", f"The {catalog_type} catalog {name} needs spark.sql.catalog.{name}.{key}."
        )

    def create_storage() -> TableStorage:
        return TableStorage(build_storage_conf(get_conf(), properties))

    # Each is imported on first use: the REST client takes long to import.
    if catalog_type == "rest":
        from sparkish.sql.iceberg.metastores.rest import RestMetastore

        return RestMetastore(name, properties, create_storage)
    if warehouse := properties.get("warehouse"):
        properties = {**properties, "warehouse": create_storage().qualify_location(warehouse)}
    if catalog_type == "jdbc":
        from sparkish.sql.iceberg.metastores.jdbc import JdbcMetastore

        return JdbcMetastore(name, properties, create_storage)
    from sparkish.sql.iceberg.metastores.hadoop import HadoopMetastore

    return HadoopMetastore(name, properties["warehouse"], create_storage)


def _select_type(name: str, properties: Mapping[str, str]) -> str:
    implementation = properties.get("catalog-impl")
    # Iceberg's default is the Hive metastore.
    catalog_type = properties.get("type", "hive").lower()
    if implementation:
        catalog_type = _TYPES_BY_CLASS.get(implementation, implementation)
    if catalog_type not in _REQUIRED_KEYS:
        raise UnsupportedError(
            f"The Iceberg catalog type {catalog_type} is not supported. Set spark.sql.catalog.{name}.type to "
            "rest, jdbc or hadoop. Glue, Nessie and recent Hive metastores also have a REST endpoint."
        )
    return catalog_type


def _check_keys(name: str, properties: Mapping[str, str]) -> None:
    for key, value in properties.items():
        full_key = f"spark.sql.catalog.{name}.{key}"
        if key == "io-impl" and not _FILE_IO_CLASS.fullmatch(value):
            raise UnsupportedError(f"{full_key}={value} needs a JVM. Use one of Iceberg's own, or unset it.")
        if _SUPPORTED_KEY.fullmatch(key) or key in HADOOP_KEYS or key.startswith(tuple(HADOOP_KEY_PREFIXES)):
            continue
        if not _TUNING_KEY.fullmatch(key):
            raise UnsupportedError(f"The setting {full_key} is not supported.")
        warn_once(f"{full_key} tunes Iceberg's Java client, and has no effect.")
