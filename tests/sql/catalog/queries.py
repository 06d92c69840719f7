"""Runs SQL text, and resets the catalog, for the catalog's tests."""

import pytest
from pyspark.errors import AnalysisException


def forget_tables(session):
    """Leave the database `db` as the next run of a job finds it."""
    metastore = session.sparkContext._shared_sql_state[0].metastore
    metastore.databases["db"].records.clear()
    for names in vars(metastore.history).values():
        names.clear()


def run_sql(session, script):
    """Run the statements of `script`, which semicolons separate. Return the last one's rows, sorted."""
    results = [session.sql(statement) for statement in script.split(";")]
    return sorted(map(tuple, results[-1].collect()), key=repr)


def get_condition(session, statement):
    """Return the condition of the `AnalysisException` that `statement` raises."""
    with pytest.raises(AnalysisException) as error:
        session.sql(statement).collect()
    return error.value.getCondition()
