"""URLs, connection properties and TLS."""

import pickle

import pytest
from pyspark.errors import AnalysisException

from sparkish.sql.errors import SqlError
from sparkish.sql.tables.jdbc_url import parse_jdbc_url
from tests.sql.jdbc.support import read_table

TLS_QUERIES = {
    "postgresql": "(SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()) AS status",
    "mysql": "(SELECT variable_value <> '' FROM information_schema.session_status "
    "WHERE variable_name = 'Ssl_cipher') AS status",
}


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("postgresql:db", {"host": "localhost", "port": "5432", "dbname": "db"}),
        ("postgresql://a:1,[::1]/my%20db", {"host": "a,::1", "port": "1,5432", "dbname": "my db"}),
        ("postgresql://h:1/d?user=a@b&password=p%26+@x", {"host": "h", "user": "a@b", "password": "p& @x"}),
        ("postgresql://u:p@s/s@h/d", {"host": "h", "user": "u", "password": "p@s/s"}),
        ("postgresql://h/d?ssl=true", {"sslmode": "verify-full"}),
        ("postgresql://h/d?ssl&sslmode=prefer", {"sslmode": "require"}),
        (
            "postgresql://h/d?ssl=true&sslfactory=org.postgresql.ssl.NonValidatingFactory",
            {"sslmode": "require"},
        ),
        (
            "postgresql://h/d?currentSchema=a, b&reWriteBatchedInserts=true",
            {"options": r"-c search_path=a,\ b"},
        ),
        (
            "mysql://h/d?useSSL=false&allowPublicKeyRetrieval=true&characterEncoding=UTF-8",
            {"ssl_disabled": True},
        ),
        ("mysql://h?useSSL=true&password=é+", {"ssl": {"verify_mode": False}, "password": "é+".encode()}),
        ("mariadb://h:1/d?connectTimeout=1500", {"port": 1, "connect_timeout": 1.5}),
        ("sqlite:file:///data/a%20b.db?mode=ro", {"database": "file:/data/a%20b.db?mode=ro"}),
    ],
)
def test_url_is_translated(url, expected):
    arguments = pickle.loads(pickle.dumps(parse_jdbc_url(f"jdbc:{url}", {}))).connect_arguments
    assert {name: arguments[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("url", "properties", "message"),
    [
        ("jdbc:oracle:thin:scott/hunter2@h", {}, "jdbc:oracle: is not supported"),
        ("postgresql://u:hunter2@h/d", {}, "must start with"),
        ("jdbc:postgresql://h/d;password=hunter2", {}, "URL is invalid"),
        ("jdbc:postgresql://h/d?password=a&hunter2", {}, "follows the password"),
        ("jdbc:postgresql://h/d?user=u;password=hunter2", {}, "URL is invalid"),
        ("jdbc:postgresql://h/d?user=u?password=hunter2", {}, "URL is invalid"),
        ("jdbc:mysql://h:1/d;user=u;password=a@hunter2", {}, "URL is invalid"),
        ("jdbc:mysql://h:1/d&password=a@hunter2", {}, "URL is invalid"),
        ("jdbc:postgresql://u:a@b?hunter2@h/d", {}, "%3F"),
        ("jdbc:postgresql://h/d?socketFactory=x", {}, "socketFactory"),
        ("jdbc:postgresql://h/d?ssl=true&sslmode=disable", {}, "disables TLS"),
        ("jdbc:postgresql://h/d", {"sslmode": "hunter2"}, "sslmode must be one of"),
        (
            "jdbc:mysql://h/d",
            {"trustCertificateKeyStorePassword": "hunter2"},
            "trustCertificateKeyStorePassword",
        ),
        ("jdbc:mysql://h/d", {"requireSSL": "true", "sslMode": "DISABLED"}, "disables TLS"),
        ("jdbc:mysql:loadbalance://a,b/d", {}, "loadbalance"),
        ("jdbc:sqlite::memory:", {}, "in-memory"),
    ],
)
def test_url_is_rejected_without_its_password(url, properties, message):
    with pytest.raises((SqlError, NotImplementedError), match=message) as error:
        parse_jdbc_url(url, properties)
    assert "hunter2" not in str(error.value)


def test_unknown_option_is_a_warning(caplog):
    parse_jdbc_url("jdbc:postgresql://h/d", {"header": "true", "inferSchema": "true"})
    assert "header has no effect" in caplog.text


@pytest.mark.parametrize(
    ("kind", "parameters", "expected"),
    [
        ("postgresql", "sslmode=disable", False),
        ("postgresql", "sslmode=require", True),
        ("postgresql", "ssl=true&sslrootcert={certificate}", True),
        ("postgresql", "ssl=true&sslrootcert={other_certificate}", "certificate verify failed"),
        ("mariadb", "useSSL=false", False),
        ("mariadb", "useSSL=true", True),
        ("mariadb", "sslMode=VERIFY_IDENTITY&serverSslCert={certificate}", True),
        ("mariadb", "sslMode=VERIFY_CA&serverSslCert={other_certificate}", "certificate verify failed"),
        ("mariadb", "useSSL=true&verifyServerCertificate=true", "certificate verify failed"),
    ],
)
def test_tls(spark, postgresql_server, mariadb_server, kind, parameters, expected):
    server, other = (postgresql_server, mariadb_server)[:: 1 if kind == "postgresql" else -1]
    parameters = parameters.format(
        certificate=server.certificate_path, other_certificate=other.certificate_path
    )
    arguments = f"{server.url}?{parameters}", TLS_QUERIES[server.dialect]
    if isinstance(expected, str):
        with pytest.raises(AnalysisException, match=expected):
            spark.read.jdbc(*arguments, properties=server.properties)
    else:
        assert spark.read.jdbc(*arguments, properties=server.properties).first()[0] == expected


def test_current_schema(spark, postgresql_database):
    postgresql_database.execute("CREATE SCHEMA sales", "CREATE TABLE sales.t AS SELECT 7 AS id")
    assert read_table(spark, postgresql_database, currentSchema="sales").collect() == [(7,)]
