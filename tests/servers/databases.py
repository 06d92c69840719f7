"""PostgreSQL and MariaDB servers, with password authentication and optional TLS, and SQLite files."""

import os
import pwd
import secrets
import signal
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from tests.servers.certificates import write_certificate
from tests.servers.processes import LOOPBACK, choose_port, find_program, run_server

_POSTGRESQL_DIRECTORIES = "/usr/lib/postgresql/*/bin"
_ADMINISTRATOR = "tester"


class Database:
    """Access to a database through its own client. A subclass has `dialect`, `url` and `connect`."""

    def execute(self, *statements):
        """Run `statements` in one connection, and return the rows of the last one."""
        with closing(self.connect()) as connection:
            cursor = connection.cursor()
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall()) if cursor.description else []

    def list_tables(self):
        """Return the names of the tables, and of the staging directories beside an SQLite file."""
        schema = "current_schema()" if self.dialect == "postgresql" else "database()"
        query = f"SELECT table_name FROM information_schema.tables WHERE table_schema = {schema}"
        return sorted(name for (name,) in self.execute(query))

    def build_options(self, **options):
        """Return the options of the `jdbc` format."""
        # Loading the system's certificates would take most of the time of each MySQL connection.
        tls_options = {"useSSL": "false"} if self.dialect == "mysql" else {}
        return {"url": self.url, **self.properties, **tls_options, **options}


@dataclass(frozen=True)
class SqliteDatabase(Database):
    path: Path
    dialect = "sqlite"

    @property
    def url(self):
        return f"jdbc:sqlite:{self.path}"

    @property
    def properties(self):
        return {}

    def connect(self):
        return sqlite3.connect(self.path, isolation_level=None)

    def list_tables(self):
        names = [name for (name,) in self.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return sorted([*names, *(path.suffix[1:] for path in self.path.parent.glob(f"{self.path.name}.*"))])


@dataclass(frozen=True)
class ServerDatabase(Database):
    """One database of a running server, and an account that has all privileges."""

    # `postgresql` or `mysql`.
    dialect: str
    host: str
    port: int
    name: str
    user: str
    password: str
    # The self-signed certificate of the server, for its address.
    certificate_path: str

    @property
    def url(self):
        """The JDBC URL, without credentials."""
        return f"jdbc:{self.dialect}://{self.host}:{self.port}/{self.name}"

    @property
    def properties(self):
        return {"user": self.user, "password": self.password}

    def connect(self):
        """Return a DB-API connection in autocommit mode."""
        arguments = {"host": self.host, "port": self.port, "autocommit": True, **self.properties}
        if self.dialect == "postgresql":
            import psycopg

            return psycopg.connect(dbname=self.name, sslmode="disable", client_encoding="UTF8", **arguments)
        import pymysql

        return pymysql.connect(database=self.name, ssl_disabled=True, **arguments)

    def create_database(self):
        """Create an empty database with a unique name on the same server, and return it."""
        name = f"test_{secrets.token_hex(6)}"
        self.execute(f"CREATE DATABASE {name}")
        return replace(self, name=name)

    def accepts_connections(self):
        try:
            return bool(self.execute("SELECT 1"))
        except Exception:
            return False


@contextmanager
def _prepare_server(dialect, host, name):
    """Yield a database's description, a directory for its server, and the options of its processes."""
    # Not under pytest's directory, which only the current user can enter.
    with tempfile.TemporaryDirectory(prefix=f"{dialect}-") as directory_name:
        directory = Path(directory_name)
        password = secrets.token_hex(12)
        (directory / "password").write_text(password)
        write_certificate(directory, host)
        options = {"cwd": directory}
        # Both servers refuse to run as root.
        if os.geteuid() == 0:
            account = pwd.getpwnam("nobody")
            options |= {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
            for path in (directory, *directory.iterdir()):
                os.chown(path, account.pw_uid, account.pw_gid)
        certificate_path = str(directory / "server.crt")
        database = ServerDatabase(
            dialect, host, choose_port(host), name, _ADMINISTRATOR, password, certificate_path
        )
        yield database, directory, options


def _run_program(command, options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr


@contextmanager
def run_postgresql(host=LOOPBACK):
    """Run a server that listens only on `host`, and yield its database `postgres`."""
    program = Path(find_program("initdb", _POSTGRESQL_DIRECTORIES)).resolve()
    with _prepare_server("postgresql", host, "postgres") as (database, directory, options):
        data_directory = directory / "data"
        arguments = [f"--username={database.user}", "--pwfile=password", "--auth=md5", "--no-sync"]
        _run_program([program, *arguments, "--encoding=UTF8", "--locale=C", data_directory], options)
        (data_directory / "pg_hba.conf").write_text("host all all all md5\n")
        settings = {
            "listen_addresses": host,
            "port": database.port,
            "unix_socket_directories": "",
            "fsync": "off",
            "ssl": "on",
            "ssl_cert_file": database.certificate_path,
            "ssl_key_file": directory / "server.key",
            "timezone": "UTC",
        }
        command = [program.with_name("postgres"), "-D", data_directory]
        command += [f"--{name}={value}" for name, value in settings.items()]
        # SIGQUIT is the immediate shutdown, which also ends the server's child processes.
        with run_server(
            command, directory / "server.log", database.accepts_connections, signal.SIGQUIT, **options
        ):
            yield database


@contextmanager
def run_mariadb(host=LOOPBACK):
    """Run a server that listens only on `host`, and yield its database `mysql`."""
    installer, program = find_program("mariadb-install-db"), find_program("mariadbd", "/usr/sbin")
    with _prepare_server("mysql", host, "mysql") as (database, directory, options):
        common_arguments = [
            "--no-defaults",
            f"--datadir={directory}/data",
            f"--tmpdir={directory}",
            "--innodb-log-file-size=32M",
            "--innodb-flush-log-at-trx-commit=0",
            "--debug-no-sync",
            "--skip-name-resolve",
        ]
        _run_program([installer, *common_arguments, "--skip-test-db"], options)
        (directory / "accounts.sql").write_text(
            f"GRANT ALL ON *.* TO {database.user} IDENTIFIED BY '{database.password}' WITH GRANT OPTION;\n"
        )
        (directory / "accounts.sql").chmod(0o644)
        command = [
            program,
            *common_arguments,
            f"--init-file={directory}/accounts.sql",
            f"--bind-address={host}",
            f"--port={database.port}",
            f"--socket={directory}/server.sock",
            f"--ssl-cert={database.certificate_path}",
            f"--ssl-key={directory}/server.key",
            "--character-set-server=utf8mb4",
            "--default-time-zone=+00:00",
        ]
        with run_server(command, directory / "server.log", database.accepts_connections, **options):
            yield database


@pytest.fixture(scope="session")
def postgresql_server():
    with run_postgresql() as database:
        yield database


@pytest.fixture(scope="session")
def mariadb_server():
    with run_mariadb() as database:
        yield database


@pytest.fixture
def postgresql_database(postgresql_server):
    """Return a new, empty database."""
    return postgresql_server.create_database()


@pytest.fixture
def mariadb_database(mariadb_server):
    """Return a new, empty database."""
    return mariadb_server.create_database()


@pytest.fixture
def sqlite_database(tmp_path):
    return SqliteDatabase(tmp_path / "test.db")


@pytest.fixture(params=["postgresql", "mariadb", "sqlite"])
def database(request):
    """Return a new, empty database of each kind."""
    return request.getfixturevalue(f"{request.param}_database")
