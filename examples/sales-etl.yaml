# Reads orders and products from CSV, joins and aggregates them, and writes Parquet partitioned by month.
# The argument is a directory in which it generates the CSV files and writes the result. On a cluster, that must
# be in S3 or on a volume that all pods mount. Without it, a laptop's temporary directory is used.
apiVersion: sparkish.io/v1alpha1
kind: SparkishApp
metadata:
  name: sales-etl
spec:
  source: |
    import sys
    import tempfile

    from pyspark.sql import SparkSession, functions as F

    scratch = tempfile.TemporaryDirectory()
    directory = sys.argv[1] if len(sys.argv) > 1 else scratch.name
    spark = SparkSession.builder.getOrCreate()

    spark.range(200_000).selectExpr(
        "id AS order_id",
        "date_add(DATE '2026-01-01', int(id % 90)) AS day",
        "id * 7 % 100 AS product_id",
        "1 + id % 3 AS quantity",
    ).write.csv(f"{directory}/orders", header=True, mode="overwrite")
    spark.range(100).selectExpr(
        "id AS product_id",
        "array('books', 'games', 'tools')[id % 3] AS category",
        "5 + id * 0.25 AS price",
    ).write.csv(f"{directory}/products", header=True, mode="overwrite")

    orders = spark.read.csv(f"{directory}/orders", header=True, inferSchema=True)
    products = spark.read.csv(
        f"{directory}/products", "product_id INT, category STRING, price DECIMAL(6, 2)", header=True
    )
    revenue = (
        orders.join(products, "product_id")
        .groupBy(F.month("day").alias("month"), "category")
        .agg(F.count("*").alias("orders"), F.sum(F.col("quantity") * F.col("price")).alias("revenue"))
    )
    revenue.write.partitionBy("month").parquet(f"{directory}/revenue", mode="overwrite")

    spark.read.parquet(f"{directory}/revenue").orderBy("month", "category").show()
