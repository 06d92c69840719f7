"""Reads and writes the databases of `tests/servers/databases.py` through the `jdbc` format."""

from contextlib import contextmanager


def read_table(spark, database, table="t", **options):
    return spark.read.format("jdbc").options(**database.build_options(dbtable=table, **options)).load()


def write_table(frame, database, mode="errorifexists", table="t", **options):
    frame.write.format("jdbc").options(**database.build_options(dbtable=table, **options)).mode(mode).save()


def collect_sorted(frame):
    return sorted(map(tuple, frame.collect()), key=repr)


@contextmanager
def use_session_time_zone(spark, time_zone):
    spark.conf.set("spark.sql.session.timeZone", time_zone)
    try:
        yield
    finally:
        spark.conf.set("spark.sql.session.timeZone", "UTC")
