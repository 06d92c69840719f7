"""The tables that the tests of row commands change."""

import itertools
from pathlib import Path
from urllib.parse import unquote, urlparse


class TableFactory:
    def __init__(self, session, directory, provider):
        self._session = session
        self._directory = directory
        self.provider = provider
        self._ids = itertools.count()

    def create_table(self, columns, *batches, clauses=""):
        """Return a new table with one append, and so one file per partition, for each batch of rows."""
        name = f"table{next(self._ids)}"
        if self.provider == "delta":
            table = SqlTable(
                self._session, "delta", f"delta.`{self._directory / name}`", self._directory / name
            )
        else:
            self._session.sql("CREATE NAMESPACE IF NOT EXISTS lake.db")
            directory = self._directory / "warehouse" / "db" / name
            table = SqlTable(self._session, "iceberg", f"lake.db.{name}", directory)
        self._session.sql(f"CREATE TABLE {table.name} ({columns}) USING {self.provider} {clauses}")
        for rows in batches:
            table.append_rows(rows)
        return table


class SqlTable:
    def __init__(self, session, provider, name, directory):
        self.session = session
        self.provider = provider
        self.name = name
        self.directory = directory

    def run_sql(self, text, **arguments):
        """Run a statement in which `$t` is this table, and return its result rows."""
        frame = self.session.sql(text.replace("$t", self.name), args=arguments or None)
        return [tuple(row) for row in frame.collect()]

    def append_rows(self, rows):
        schema = self.session.table(self.name).schema
        self.session.createDataFrame(rows, schema).coalesce(1).writeTo(self.name).append()

    def read_rows(self):
        return sort_rows(self.session.table(self.name).collect())

    def list_files(self):
        return {Path(unquote(urlparse(url).path)) for url in self.session.table(self.name).inputFiles()}

    def count_commits(self):
        pattern = "_delta_log/*.json" if self.provider == "delta" else "metadata/*.metadata.json"
        return len(list(self.directory.glob(pattern)))


def sort_rows(rows):
    """Return `rows` as sorted tuples, with nulls last."""
    return sorted(map(tuple, rows), key=lambda row: [(value is None, value) for value in row])
