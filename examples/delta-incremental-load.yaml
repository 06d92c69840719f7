# Merges a batch of changed customers, in CSV, into a Delta table. A row replaces only an older one, so a batch may
# be loaded twice or out of order, and the app is safe to retry. The arguments are the table and the batch, such as
# s3a://lake/customers and s3a://landing/customers/2026-03-02. Without them, it loads two sample batches into a
# laptop's temporary directory. S3 credentials come from a Secret, which may also have AWS_ENDPOINT_URL:
#
#   kubectl create secret generic s3 --from-literal AWS_ACCESS_KEY_ID=... --from-literal AWS_SECRET_ACCESS_KEY=...
apiVersion: sparkish.io/v1alpha1
kind: SparkishApp
metadata:
  name: delta-incremental-load
spec:
  backoffLimit: 2
  envFrom:
    - secretRef: {name: s3, optional: true}
  source: |
    import sys
    import tempfile

    from delta.tables import DeltaTable
    from pyspark.sql import SparkSession, Window, functions as F

    SCHEMA = "customer_id BIGINT, email STRING, country STRING, updated_at TIMESTAMP"
    spark = SparkSession.builder.config("spark.sql.session.timeZone", "UTC").getOrCreate()


    def load_batch(table_url, batch):
        # MERGE fails if two rows of the batch match the same customer.
        newest_first = Window.partitionBy("customer_id").orderBy(F.desc("updated_at"))
        changes = batch.withColumn("rank", F.row_number().over(newest_first)).where("rank = 1").drop("rank")

        table = DeltaTable.createIfNotExists(spark).location(table_url).addColumns(changes.schema).execute()
        (
            table.alias("old")
            .merge(changes.alias("new"), "old.customer_id = new.customer_id")
            .whenMatchedUpdateAll("new.updated_at > old.updated_at")
            .whenNotMatchedInsertAll()
            .execute()
        )
        customer_count, last_update = table.toDF().selectExpr("count(*)", "string(max(updated_at))").first()
        print(f"{customer_count} customers, last updated at {last_update}")


    def build_sample_batch(day):
        return spark.range(day * 500, day * 500 + 1000).selectExpr(
            "id AS customer_id",
            f"concat('customer-', id, '-{day}@example.com') AS email",
            "array('DE', 'FR', 'JP')[id % 3] AS country",
            f"TIMESTAMP '2026-03-0{day}' AS updated_at",
        )


    if sys.argv[1:]:
        table_url, batch_url = sys.argv[1:]
        load_batch(table_url, spark.read.csv(batch_url, SCHEMA, header=True, mode="FAILFAST"))
    else:
        with tempfile.TemporaryDirectory() as directory:
            for day in (1, 2):
                load_batch(directory, build_sample_batch(day))
