from pyspark.sql import DataFrame
from pyspark.sql import functions as F


def sum_revenue(orders: DataFrame, regions: dict[str, str]) -> DataFrame:
    """Sum `amount` by region. `regions` maps a country code to its region."""
    get_region = F.udf(lambda country: regions.get(country, "other"))
    revenue = orders.groupBy(get_region("country").alias("region")).agg(F.sum("amount").alias("revenue"))
    return revenue.orderBy("region")
