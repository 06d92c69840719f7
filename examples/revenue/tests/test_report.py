from pyspark.sql import SparkSession
from revenue.report import sum_revenue


def test_unknown_country_is_summed_as_other():
    spark = SparkSession.builder.master("local[2]").getOrCreate()
    orders = spark.createDataFrame([("DE", 1), ("FR", 2), ("US", 4)], "country string, amount long")
    assert sum_revenue(orders, {"DE": "emea", "FR": "emea"}).collect() == [("emea", 3), ("other", 4)]
