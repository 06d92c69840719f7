"""Interrupts the queries that run in the driver's own process, which belong to no job."""

import threading
from contextvars import ContextVar

import duckdb


class QueryInterrupter:
    """The open connections of one operation. The lock keeps a connection open while it is interrupted."""

    def __init__(self) -> None:
        self.is_interrupted = False
        self._lock = threading.Lock()
        self._connections: list[duckdb.DuckDBPyConnection] = []

    def add_connection(self, connection: duckdb.DuckDBPyConnection) -> None:
        with self._lock:
            self._connections.append(connection)

    def remove_connection(self, connection: duckdb.DuckDBPyConnection) -> None:
        with self._lock:
            self._connections.remove(connection)

    def interrupt_queries(self) -> None:
        self.is_interrupted = True
        with self._lock:
            for connection in self._connections:
                connection.interrupt()


# That of the operation which the calling thread runs.
current_interrupter = ContextVar[QueryInterrupter | None]("current_interrupter", default=None)
