"""A JDBC catalog on SQLite for each test, and the interception of commits."""

import pytest

from sparkish.sql.iceberg.metastores.jdbc import JdbcMetastore
from tests.sql.iceberg.lakes import Lake, build_sqlite_properties


@pytest.fixture
def lake(spark, tmp_path):
    return Lake(spark, *build_sqlite_properties(tmp_path))


@pytest.fixture
def intercept_commit(monkeypatch):
    """Return a function after which the next commit calls `replacement(commit)` instead."""

    def intercept(replacement, metastore_class=JdbcMetastore):
        commit_table = metastore_class.commit_table

        def commit_once(*arguments):
            monkeypatch.setattr(metastore_class, "commit_table", commit_table)
            return replacement(lambda: commit_table(*arguments))

        monkeypatch.setattr(metastore_class, "commit_table", commit_once)

    return intercept
