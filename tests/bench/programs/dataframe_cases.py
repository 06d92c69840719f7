"""The computing cases of the DataFrame suite. Their results do not depend on partitioning or on row order."""

import pandas as pd
import pyarrow.compute as pc
import pyarrow.parquet as pq
from dataframe_data import STATUSES, Case
from pyspark.sql import Window
from pyspark.sql import functions as F

COMPUTE_CASES = {}

_PAYLOAD_SCHEMA = "user struct<id: int, name: string>, action string, value double, items array<int>"
_LOCAL_COLUMNS = ["id", "quantity", "price", "order_date", "status", "country"]
_LOCAL_SCHEMA = "id long, quantity int, price double, order_date date, status string, country string"


def register_case(large_row_count=1_000_000, **options):
    """Register the decorated function `run_some_name` as the case `some-name`."""

    def add_case(run):
        name = run.__name__.removeprefix("run_").replace("_", "-")
        COMPUTE_CASES[name] = Case(run, large_row_count, **options)
        return run

    return add_case


def _build_customer_window():
    return Window.partitionBy("customer_id").orderBy("ordered_at", "id")


# Windows


@register_case()
def run_window_ranking(inputs):
    window = Window.partitionBy("customer_id").orderBy(F.desc("price"))
    ranks = [function().over(window) for function in (F.row_number, F.rank, F.dense_rank, F.percent_rank)]
    return inputs.orders.select("price", *ranks).toDF("price", "number", "rank", "dense_rank", "percent_rank")


@register_case()
def run_window_top_rows(inputs):
    window = Window.partitionBy("product_id").orderBy(F.desc("price"), "id")
    return inputs.orders.withColumn("number", F.row_number().over(window)).where("number <= 3")


@register_case()
def run_window_running(inputs):
    window = _build_customer_window()
    return inputs.orders.select(
        F.sum("amount").over(window.rowsBetween(Window.unboundedPreceding, 0)).alias("total"),
        F.avg("price").over(window.rowsBetween(-6, 0)).alias("moving_average"),
    )


@register_case()
def run_window_range(inputs):
    window = Window.partitionBy("customer_id").orderBy(F.unix_date("order_date")).rangeBetween(-30, 0)
    return inputs.orders.select(
        F.sum("quantity").over(window).alias("quantity"), F.max("price").over(window).alias("price")
    )


@register_case()
def run_window_lag(inputs):
    window = _build_customer_window()
    return inputs.orders.select(
        F.datediff("order_date", F.lag("order_date").over(window)).alias("days"),
        F.lead("status").over(window).alias("next_status"),
        F.last("discount", ignorenulls=True).over(window).alias("discount"),
    )


@register_case()
def run_window_share(inputs):
    share = F.col("price") / F.sum("price").over(Window.partitionBy("product_id"))
    return inputs.orders.select("id", share.alias("share"))


# Relational operators


@register_case()
def run_distinct(inputs):
    return inputs.orders.select("customer_id", "status", "country").distinct()


@register_case()
def run_drop_duplicates(inputs):
    # The other column depends on the key, so any row of a key gives the same answer.
    orders = inputs.orders.select("customer_id", "order_date", F.year("order_date").alias("year"))
    return orders.dropDuplicates(["customer_id", "order_date"])


@register_case()
def run_latest_per_key(inputs):
    number = F.row_number().over(Window.partitionBy("customer_id").orderBy(F.desc("ordered_at"), "id"))
    return inputs.orders.withColumn("number", number).where("number = 1")


@register_case()
def run_group_by(inputs):
    return inputs.orders.groupBy("customer_id").agg(
        F.count("*").alias("count"),
        F.sum("amount").alias("amount"),
        F.avg("discount").alias("discount"),
        F.stddev("price").alias("deviation"),
        F.max("ordered_at").alias("last_time"),
    )


@register_case()
def run_count_distinct(inputs):
    return inputs.orders.groupBy("country").agg(
        F.countDistinct("customer_id").alias("customers"), F.countDistinct("product_id").alias("products")
    )


@register_case()
def run_approx_count_distinct(inputs):
    # The engines correct the bias differently for estimates from about 400 to 2,500.
    return inputs.orders.groupBy("quantity").agg(F.approx_count_distinct("customer_id").alias("customers"))


@register_case()
def run_pivot(inputs):
    return inputs.orders.groupBy("customer_id").pivot("status").sum("price")


@register_case()
def run_unpivot(inputs):
    return inputs.orders.unpivot("id", ["price", "discount", "quantity"], "measure", "value")


@register_case()
def run_rollup(inputs):
    return inputs.orders.rollup("country", "status", "product_id").agg(F.sum("amount").alias("amount"))


@register_case()
def run_cube(inputs):
    return inputs.orders.cube("country", "status", "quantity").agg(F.avg("price").alias("price"))


def _sort_orders(inputs):
    return inputs.orders.orderBy(F.desc("price"), "id")


@register_case(read_answer=lambda inputs, _: _sort_orders(inputs).limit(100))
def run_sort(inputs):
    # An optimizer removes a sort below an aggregate.
    _sort_orders(inputs).write.format("noop").mode("overwrite").save()


@register_case()
def run_top_rows(inputs):
    return _sort_orders(inputs).limit(100)


@register_case()
def run_join_dimension(inputs):
    return inputs.orders.join(inputs.customers, "customer_id")


@register_case(500_000)
def run_join_large(inputs):
    return inputs.orders.join(inputs.events.select("id", "email").where("user_id % 3 > 0"), "id", "left")


@register_case()
def run_join_full(inputs):
    left = inputs.orders.where("quantity > 3").select("id", "price")
    return left.join(inputs.orders.where("quantity < 9").select("id", "status"), "id", "full")


@register_case()
def run_join_anti(inputs):
    returned = inputs.orders.where("status = 'returned'")
    return inputs.orders.join(returned, ["customer_id", "quantity"], "anti")


def _split_purchases(inputs):
    return [
        inputs.orders.where(condition).select("customer_id", "status")
        for condition in ("quantity > 4", "quantity < 7")
    ]


@register_case()
def run_intersect(inputs):
    left, right = _split_purchases(inputs)
    return left.intersect(right)


@register_case()
def run_except_all(inputs):
    left, right = _split_purchases(inputs)
    return left.exceptAll(right)


@register_case()
def run_union_distinct(inputs):
    left, right = _split_purchases(inputs)
    return left.unionByName(right).distinct()


@register_case()
def run_repartition(inputs):
    return inputs.orders.repartition(8, "customer_id")


@register_case(500_000)
def run_explode(inputs):
    return inputs.events.select("id", F.posexplode_outer("tags").alias("index", "tag"))


@register_case(500_000)
def run_word_count(inputs):
    return inputs.events.select(F.explode(F.split("message", " ")).alias("word")).groupBy("word").count()


@register_case()
def run_collect_list(inputs):
    return inputs.orders.groupBy("customer_id").agg(
        F.sort_array(F.collect_list("product_id")).alias("products"),
        F.sort_array(F.collect_set("status")).alias("statuses"),
    )


@register_case(500_000)
def run_percentile(inputs):
    return inputs.orders.groupBy("product_id").agg(
        F.median("price").alias("median"), F.percentile("quantity", [0.1, 0.9]).alias("deciles")
    )


@register_case()
def run_percentile_approx(inputs):
    # The column has so few values that the error bound leaves one answer.
    return inputs.orders.groupBy("status").agg(F.percentile_approx("quantity", [0.5, 0.95]).alias("values"))


@register_case(500_000)
def run_describe(inputs):
    summary = inputs.orders.describe("quantity", "price", "discount")
    return summary.select("summary", *[F.col(name).cast("double") for name in summary.columns[1:]])


@register_case()
def run_fill_nulls(inputs):
    return inputs.orders.fillna({"discount": 0.0}).dropna().replace("placed", "new", "status")


@register_case(500_000)
def run_cache(inputs):
    orders = inputs.orders.withColumn("total", F.col("price") * F.col("quantity")).cache()
    return [orders.where(F.col("status") == status).agg(F.sum("total")).first() for status in STATUSES]


# Functions


def _register_expressions(name, table, large_row_count, *expressions):
    def run_expressions(inputs):
        aliased = [f"{expression} AS c{index}" for index, expression in enumerate(expressions)]
        return getattr(inputs, table).selectExpr(*aliased)

    COMPUTE_CASES[name] = Case(run_expressions, large_row_count)


for _arguments in [
    (
        *("arithmetic", "orders", 1_000_000),
        "round(price * quantity * (1 - coalesce(discount, 0)), 2)",
        "log(price) + sqrt(quantity) + pow(price, 0.3)",
        "CASE WHEN price > 400 THEN 'high' WHEN price > 100 THEN 'medium' ELSE 'low' END",
    ),
    ("decimals", "orders", 1_000_000, "amount * quantity", "round(amount / quantity, 2)", "amount * 1.19"),
    (
        *("casts", "orders", 500_000),
        *("CAST(CAST(price AS string) AS double)", "CAST(CAST(id AS string) AS int)"),
        "CAST(CAST(ordered_at AS string) AS timestamp)",
    ),
    (
        *("string-basic", "events", 500_000),
        *("upper(message)", "lower(email)", "trim(substring(message, 5, 20))", "length(message)"),
        *("concat_ws('|', email, url)", "replace(url, 'https', 'http')", "lpad(user_id, 10, '0')"),
    ),
    (
        *("string-search", "events", 500_000),
        *("instr(url, '?')", "substring_index(email, '@', -1)", "split(url, '/')[2]"),
        *("message LIKE '%ab%c%'", "translate(email, '.@', '__')"),
    ),
    ("string-initcap", "events", 500_000, "initcap(message)"),
    ("string-similarity", "events", 500_000, "levenshtein(email, 'someone@example.com')", "soundex(email)"),
    (
        "string-format",
        "orders",
        250_000,
        "format_string('%s-%05d', status, product_id)",
        "format_number(price, 1)",
    ),
    ("string-encoding", "events", 500_000, "base64(encode(url, 'UTF-8'))", "hex(email)", "url_encode(url)"),
    ("parse-url", "events", 250_000, "parse_url(url, 'HOST')", "parse_url(url, 'QUERY', 'q')"),
    (
        *("regexp-extract", "events", 500_000),
        *(r"regexp_extract(email, '^(\\w+)\\.(\\w+)@(.+)$', 3)", r"regexp_extract(url, 'page=(\\d+)', 1)"),
        r"message RLIKE '[aeiou]{3}\\s'",
    ),
    (
        *("regexp-replace", "events", 250_000),
        *("regexp_replace(message, '[^a-m ]', '')", r"regexp_replace(email, '(\\d+)@', '<$1>@')"),
        r"split(message, '\\s+')",
    ),
    ("regexp-lookaround", "events", 250_000, r"regexp_extract(url, '(?<=q=)\\w+(?=&)', 0)"),
    (
        *("date-fields", "orders", 1_000_000),
        *("year(ordered_at)", "hour(ordered_at)", "dayofweek(order_date)", "weekofyear(order_date)"),
        *("date_trunc('month', ordered_at)", "to_date(ordered_at)"),
    ),
    (
        *("date-arithmetic", "orders", 1_000_000),
        *("date_add(order_date, quantity)", "add_months(order_date, 3)", "last_day(order_date)"),
        *("months_between(DATE '2025-06-15', order_date)", "ordered_at + INTERVAL 36 HOURS"),
    ),
    (
        *("date-format", "orders", 500_000),
        *("date_format(ordered_at, 'yyyy-MM-dd HH:mm')", "date_format(order_date, 'EEE, d MMM yyyy')"),
    ),
    (
        *("date-parse", "events", 500_000),
        "to_timestamp(time_text, 'yyyy-MM-dd HH:mm:ss')",
        "to_date(substring(time_text, 1, 10), 'yyyy-MM-dd')",
    ),
    (
        *("time-zones", "orders", 1_000_000),
        *(
            "from_utc_timestamp(ordered_at, 'America/New_York')",
            "to_utc_timestamp(ordered_at, 'Europe/Berlin')",
        ),
    ),
    (
        *("json-path", "events", 250_000),
        *("get_json_object(payload, '$.user.name')", "get_json_object(payload, '$.items[1]')"),
    ),
    ("json-parse", "events", 250_000, f"from_json(payload, '{_PAYLOAD_SCHEMA}')"),
    ("json-format", "orders", 500_000, "to_json(struct(id, price, status, country, order_date))"),
    ("variant", "events", 250_000, "variant_get(parse_json(payload), '$.user.id', 'int')"),
    (
        *("arrays", "events", 500_000),
        *("array_contains(scores, 7)", "array_distinct(scores)", "sort_array(scores)", "array_max(scores)"),
        *("array_join(tags, ',')", "slice(scores, 1, 3)", "array_intersect(scores, array(1, 2, 3, 50))"),
    ),
    (
        *("higher-order", "events", 500_000),
        *("transform(scores, x -> x * 2 + 1)", "filter(tags, x -> length(x) > 4)"),
        *("aggregate(scores, 0, (total, x) -> total + x)", "exists(scores, x -> x > 90)"),
    ),
    (
        *("maps", "events", 250_000),
        "str_to_map(substring_index(url, '?', -1), '&', '=')['page']",
        "transform_values(map('id', id, 'user', user_id), (key, value) -> value + 1)",
    ),
    ("hash-digests", "events", 500_000, "md5(email)", "sha2(url, 256)"),
    ("hash-crc32", "events", 500_000, "crc32(url)"),
    ("hash-murmur3", "events", 500_000, "hash(id, email)"),
    ("hash-xxhash64", "events", 500_000, "xxhash64(id, email)"),
]:
    _register_expressions(*_arguments)


@register_case(250_000)
def run_json_tuple(inputs):
    return inputs.events.select(F.json_tuple("payload", "action", "value", "missing"))


@register_case()
def run_time_window(inputs):
    return inputs.orders.groupBy(F.window("ordered_at", "6 hours", "2 hours")).agg(
        F.sum("price").alias("price")
    )


# Python functions


def _apply_row_udfs(inputs, use_arrow):
    get_domain = F.udf(lambda email: email.partition("@")[2], "string", useArrow=use_arrow)
    compute_bucket = F.udf(lambda number, user: (number + user) % 7, "long", useArrow=use_arrow)
    return inputs.events.select(
        get_domain("email").alias("domain"), compute_bucket("id", "user_id").alias("bucket")
    )


@register_case(500_000)
def run_udf_pickled(inputs):
    return _apply_row_udfs(inputs, use_arrow=False)


@register_case(500_000)
def run_udf_arrow_optimized(inputs):
    return _apply_row_udfs(inputs, use_arrow=True)


@register_case(250_000)
def run_udf_nested(inputs):
    summarize = F.udf(lambda scores: (min(scores), sorted(scores)[-2:]), "lowest int, highest array<int>")
    return inputs.events.select(summarize("scores").alias("summary"))


@register_case()
def run_udf_arrow(inputs):
    multiply = F.arrow_udf(lambda price, quantity: pc.multiply(price, quantity), "double")
    return inputs.orders.select("status", multiply("price", "quantity").alias("total"))


@register_case()
def run_udf_pandas(inputs):
    multiply = F.pandas_udf(lambda price, quantity: price * quantity, "double")
    capitalize = F.pandas_udf(lambda status: status.str.capitalize(), "string")
    return inputs.orders.select(
        multiply("price", "quantity").alias("total"), capitalize("status").alias("status")
    )


@register_case()
def run_udf_pandas_aggregate(inputs):
    @F.pandas_udf("double")
    def compute_weighted_mean(price: pd.Series, quantity: pd.Series) -> float:
        return (price * quantity).sum() / quantity.sum()

    return inputs.orders.groupBy("quantity", "status").agg(
        compute_weighted_mean("price", "quantity").alias("mean")
    )


@register_case(100_000)
def run_udtf(inputs):
    @F.udtf(returnType="word string")
    class SplitWords:
        def eval(self, text):
            for word in (text or "").split()[:3]:
                yield (word,)

    return inputs.events.select("id", "message").lateralJoin(SplitWords(F.col("message").outer()))


@register_case(500_000)
def run_apply_in_pandas(inputs):
    def center_prices(frame):
        return frame.assign(price=(frame.price - frame.price.mean()).abs() + 1)

    orders = inputs.orders.select((F.col("product_id") % 200).alias("category"), "id", "price", "status")
    return orders.groupBy("category").applyInPandas(center_prices, orders.schema)


@register_case()
def run_map_in_pandas(inputs):
    def filter_frames(frames):
        for frame in frames:
            yield frame[frame.price > 100]

    orders = inputs.orders.select("id", "price", "status", "ordered_at")
    return orders.mapInPandas(filter_frames, orders.schema)


@register_case()
def run_map_in_arrow(inputs):
    def filter_batches(batches):
        for batch in batches:
            yield batch.filter(pc.greater(batch["price"], 100))

    orders = inputs.orders
    return orders.mapInArrow(filter_batches, orders.schema)


# Conversions


def _summarize_pandas(inputs, frame):
    return [
        (name, str(frame[name].dtype), str(frame[name].dropna().max()), int(frame[name].count()))
        for name in frame
    ]


@register_case(500_000, read_answer=_summarize_pandas)
def run_to_pandas(inputs):
    return inputs.orders.drop("amount").toPandas()


@register_case(read_answer=lambda inputs, table: (table.num_rows, pc.sum(table["price"]).as_py()))
def run_to_arrow(inputs):
    return inputs.orders.toArrow()


@register_case(100_000)
def run_collect(inputs):
    return inputs.orders.collect()


@register_case(100_000)
def run_to_local_iterator(inputs):
    return sum(row.quantity for row in inputs.orders.select(_LOCAL_COLUMNS).toLocalIterator())


def _read_local_table(inputs):
    return pq.read_table(inputs.get_table_path("orders"), columns=_LOCAL_COLUMNS)


def _read_tuples(inputs):
    return list(zip(*_read_local_table(inputs).to_pydict().values(), strict=True))


@register_case(100_000, prepare=_read_tuples)
def run_create_from_tuples(inputs):
    return inputs.spark.createDataFrame(inputs.prepared, _LOCAL_SCHEMA)


@register_case(25_000, prepare=lambda inputs: _read_local_table(inputs).to_pylist())
def run_create_from_dicts(inputs):
    return inputs.spark.createDataFrame(inputs.prepared)


@register_case(500_000, prepare=lambda inputs: _read_local_table(inputs).to_pandas())
def run_create_from_pandas(inputs):
    return inputs.spark.createDataFrame(inputs.prepared)


@register_case(250_000)
def run_to_rdd(inputs):
    return inputs.orders.select(_LOCAL_COLUMNS).rdd.map(lambda row: row.price * row.quantity).sum()


@register_case(250_000)
def run_from_rdd(inputs):
    numbers = inputs.spark.sparkContext.range(inputs.row_count, numSlices=4)
    rows = numbers.map(lambda number: (number, f"user-{number % 1_000}", number / 8))
    return inputs.spark.createDataFrame(rows, "id long, name string, score double")


# Large plans


@register_case(10_000, small_row_count=20)
def run_wide_select(inputs):
    features = inputs.features
    return features.select([(F.col(name) * 2 + 1).alias(name) for name in features.columns])


@register_case(10_000, small_row_count=20)
def run_wide_aggregate(inputs):
    features = inputs.features
    return features.agg(*[F.avg(name) for name in features.columns]).collect()


@register_case(100_000)
def run_with_column_chain(inputs):
    orders = inputs.orders.withColumn("step0", F.col("price"))
    for index in range(1, 60):
        orders = orders.withColumn(f"step{index}", F.col(f"step{index - 1}") * 0.99 + F.col("quantity"))
    return orders


@register_case(500_000)
def run_with_column_update(inputs):
    orders = inputs.orders
    for index in range(50):
        orders = orders.withColumn("price", F.col("price") * 0.99 + index)
    return orders


@register_case(100_000)
def run_union_chain(inputs):
    orders = inputs.orders
    result = orders.limit(0).withColumn("batch", F.lit(-1))
    for index in range(12):
        result = result.unionByName(
            orders.where(F.col("product_id") % 12 == index).withColumn("batch", F.lit(index))
        )
    return result
