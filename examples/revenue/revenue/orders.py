from pyspark.sql import DataFrame, SparkSession


def generate_orders(spark: SparkSession, order_count: int) -> DataFrame:
    return spark.range(order_count).selectExpr(
        "elt(CAST(id % 3 AS INT) + 1, 'DE', 'FR', 'US') AS country", "id % 100 AS amount"
    )
