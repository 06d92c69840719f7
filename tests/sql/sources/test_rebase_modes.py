"""The Parquet rebase modes, which reject only the values that rebasing would change."""

import pytest
from pyspark.errors import SparkUpgradeException

from sparkish.errors import UnsupportedError

ANCIENT_VALUES = [
    "DATE '1582-10-04'",
    "array(named_struct('a', TIMESTAMP '1899-12-31 23:59:59'))",
    "map(1, DATE '0001-01-01')",
]


@pytest.mark.parametrize("value", ANCIENT_VALUES)
def test_legacy_mode_rejects_writing_ancient_values(spark, tmp_path, value):
    session = spark.newSession()
    session.conf.set("spark.sql.legacy.parquet.datetimeRebaseModeInWrite", "LEGACY")
    with pytest.raises(UnsupportedError, match="RebaseModeInWrite"):
        session.sql(f"SELECT {value} AS v").write.parquet(str(tmp_path / "table"))


@pytest.mark.parametrize("value", ANCIENT_VALUES)
def test_legacy_mode_rejects_reading_ancient_values(spark, tmp_path, value):
    path = str(tmp_path / "table")
    spark.sql(f"SELECT {value} AS v").write.parquet(path)
    assert len(spark.read.parquet(path).collect()) == 1
    with pytest.raises(SparkUpgradeException, match="READ_ANCIENT_DATETIME"):
        spark.read.option("datetimeRebaseMode", "LEGACY").parquet(path).collect()
