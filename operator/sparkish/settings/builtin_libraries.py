"""Recognizes the jars, packages and classes that Spark needs for functions that Sparkish has built in."""

import re

_SCALA_SUFFIX = r"_2\.1\d"
_ARTIFACTS = (
    # Object stores, and the dependencies that users list with them
    r"hadoop-(aws|azure(-datalake)?|common|client(-api|-runtime)?|cloud-storage)",
    rf"spark-hadoop-cloud{_SCALA_SUFFIX}|wildfly-openssl|jets3t|jetty-util(-ajax)?",
    r"aws-java-sdk(-bundle|-core|-s3|-sts|-dynamodb|-kms)?",
    r"(?<=awssdk:)(bundle|s3|sts|url-connection-client|apache-client)|bundle(?=-2\.)|url-connection-client",
    r"gcs-connector(-hadoop\d|-latest)*|azure-storage(-blob)?",
    # Table formats
    rf"delta-(core|spark(_4\.\d+)?){_SCALA_SUFFIX}|delta-storage|antlr4-runtime",
    rf"iceberg-spark3?-(runtime|extensions)(-\d\.\d+{_SCALA_SUFFIX})?|iceberg-(aws|azure|gcp)(-bundle)?",
    # JDBC drivers
    r"postgresql|mysql-connector-j(ava)?|mariadb-java-client|sqlite-jdbc",
)
# A Maven coordinate, or the path of a jar with or without a version.
_LIBRARY = rf"(.*[:/])?({'|'.join(_ARTIFACTS)})([:-](hadoop\d-)?\d[^:/]*|:latest\.\w+|\.jar)"
_EXTENSION = (
    r"io\.delta\.sql\.DeltaSparkSessionExtension"
    r"|org\.apache\.iceberg\.spark\.extensions\.IcebergSparkSessionExtensions"
)
_COMMIT_PROTOCOL = (
    r"org\.apache\.spark\.(internal\.io\.cloud\.PathOutput|sql\.execution\.datasources\.SQLHadoopMapReduce)"
    r"CommitProtocol"
)
_PARQUET_COMMITTER = (
    r"(org\.apache\.spark\.internal\.io\.cloud\.Binding|org\.apache\.parquet\.hadoop\.)ParquetOutputCommitter"
)
_LOG_STORE = (
    r"(io\.delta|org\.apache\.spark\.sql\.delta)\.storage\.(S3SingleDriver|Azure|GCS|HDFS|Local)LogStore"
)
# A colon separates the entries of a class path, unless it ends a URL's scheme.
_CLASS_PATH_SEPARATOR = r"[,;]|:(?!//)"

# The separator of each key's items, and the pattern of a built-in item.
_SYNTAX_BY_KEY = {
    "spark.jars": (",", _LIBRARY),
    "spark.jars.packages": (",", _LIBRARY),
    "spark.driver.extraClassPath": (_CLASS_PATH_SEPARATOR, _LIBRARY),
    "spark.executor.extraClassPath": (_CLASS_PATH_SEPARATOR, _LIBRARY),
    "spark.sql.extensions": (",", _EXTENSION),
    "spark.sql.sources.commitProtocolClass": (",", _COMMIT_PROTOCOL),
    "spark.sql.parquet.output.committer.class": (",", _PARQUET_COMMITTER),
    "spark.delta.logStore.class": (",", _LOG_STORE),
}


def has_only_builtin_libraries(key: str, value: str) -> bool:
    """Return whether `key` lists JVM libraries or classes, and each item of `value` is built in."""
    if key.startswith("spark.delta.logStore.") and key.endswith(".impl"):
        key = "spark.delta.logStore.class"
    if key not in _SYNTAX_BY_KEY:
        return False
    separator, pattern = _SYNTAX_BY_KEY[key]
    items = filter(None, map(str.strip, re.split(separator, value)))
    return all(re.fullmatch(pattern, item) for item in items)
