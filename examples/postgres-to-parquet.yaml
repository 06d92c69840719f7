# Copies a PostgreSQL table of orders to Parquet that is partitioned by month. Four tasks each read a range of
# order_id. The arguments are the JDBC URL and the output directory. The logins come from Secrets, or on a laptop
# from the variables of your shell:
#
#   kubectl create secret generic postgres --from-literal username=... --from-literal password=...
#   kubectl create secret generic s3 --from-literal AWS_ACCESS_KEY_ID=... --from-literal AWS_SECRET_ACCESS_KEY=...
apiVersion: sparkish.io/v1alpha1
kind: SparkishApp
metadata:
  name: postgres-to-parquet
spec:
  arguments: ["jdbc:postgresql://postgres:5432/shop", "s3a://lake/orders"]
  env:
    - {name: DATABASE_USER, valueFrom: {secretKeyRef: {name: postgres, key: username}}}
    - {name: DATABASE_PASSWORD, valueFrom: {secretKeyRef: {name: postgres, key: password}}}
  envFrom:
    - secretRef: {name: s3, optional: true}
  source: |
    import os
    import sys

    from pyspark.sql import SparkSession, functions as F

    jdbc_url, output_url = sys.argv[1:]
    login = {"user": os.environ["DATABASE_USER"], "password": os.environ["DATABASE_PASSWORD"]}
    spark = SparkSession.builder.getOrCreate()

    # The bounds only divide the rows among the tasks. Rows outside them are read too.
    bounds_query = "SELECT coalesce(min(order_id), 0) AS first_id, coalesce(max(order_id), 0) AS last_id FROM orders"
    first_id, last_id = spark.read.format("jdbc").options(url=jdbc_url, query=bounds_query, **login).load().first()
    orders = spark.read.jdbc(jdbc_url, "orders", "order_id", first_id, last_id, numPartitions=4, properties=login)

    completed = orders.where("status = 'completed'").withColumn("month", F.date_format("order_date", "yyyy-MM"))
    # The plan shows that PostgreSQL applies the filter.
    completed.explain()
    completed.write.partitionBy("month").parquet(output_url, mode="overwrite")

    spark.read.parquet(output_url).groupBy("month").agg(
        F.count("*").alias("orders"), F.sum("amount").alias("revenue")
    ).orderBy("month").show()
