"""A common interface to each engine, configured with its best settings for two task slots."""

import functools
import threading
import time

SLOT_COUNT = 2
# The table `numbers` of SQL suites has the columns `id` and `bucket`, which is `id % NUMBERS_BUCKET_COUNT`.
NUMBERS_ROW_COUNT, NUMBERS_BUCKET_COUNT = 100_000, 100
# The outputs of a query on which Sail or DuckDB disagrees with PySpark. They do not invalidate a run.
PEER_DIFFERS, PEER_FAILS = "differs", "fails"


def compute_square(number):
    return number * number


class SparkSql:
    """The SQL operations of an engine whose attribute `spark` is a SparkSession."""

    def create_view(self, name, parquet_path):
        self.spark.read.parquet(parquet_path).createOrReplaceTempView(name)

    def run_sql(self, statement):
        return self.spark.sql(statement).collect()


class Spark(SparkSql):
    """Sparkish and PySpark run the same code. The first use of `context` or of `spark` starts the engine."""

    def __init__(self, package, master, settings, task_count, sql_settings=None):
        self.package = package
        self.settings = {
            "spark.app.name": "bench",
            **settings,
            **({"spark.master": master} if master else {}),
        }
        self.sql_settings = self.settings | (sql_settings or {})
        # The number of trivial tasks that this engine runs in a second or two.
        self.task_count = task_count

    @functools.cached_property
    def context(self):
        return self.package.SparkContext.getOrCreate(self.package.SparkConf().setAll(self.settings.items()))

    @functools.cached_property
    def spark(self):
        if self.package.__name__ == "pyspark":
            from pyspark.sql import SparkSession
        else:
            from sparkish import SparkSession
        return SparkSession.builder.config(map=self.sql_settings).getOrCreate()

    def compute_squares(self, task_count):
        """Return the squares of `range(task_count)`, computed by one task each."""
        return self.context.parallelize(range(task_count), task_count).map(compute_square).collect()

    def stop(self):
        self.context.stop()


class Sail(SparkSql):
    def __init__(self):
        from pysail.spark import SparkConnectServer
        from pyspark.sql import SparkSession

        self.server = SparkConnectServer("127.0.0.1", 0)
        self.server.start()
        url = "sc://{}:{}".format(*self.server.listening_address)
        self.spark = SparkSession.builder.remote(url).getOrCreate()

    def stop(self):
        self.spark.stop()
        self.server.stop()


class DuckDb:
    def __init__(self):
        import duckdb

        self.connection = duckdb.connect(
            config={
                "threads": SLOT_COUNT,
                "autoinstall_known_extensions": False,
                "default_null_order": "nulls_first_on_asc_last_on_desc",
            }
        )
        self.connection.execute("SET parquet_metadata_cache = true")

    def create_view(self, name, parquet_path):
        self.connection.read_parquet(f"{parquet_path}/*.parquet").create_view(name)

    def run_sql(self, statement):
        # DuckDB quotes names with double quotes, and reserves AT, which TPC-DS uses as an alias.
        statement = statement.replace("`", '"').replace(") at,", ') "at",')
        return self.connection.execute(statement).fetchall()

    def stop(self):
        self.connection.close()


class Dask:
    task_count = 1_500

    def __init__(self):
        from distributed import Client

        self.client = Client(
            n_workers=SLOT_COUNT, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        )

    def compute_squares(self, task_count):
        return self.client.gather(self.client.map(compute_square, range(task_count), pure=False))

    def stop(self):
        self.client.close()


class Ray:
    task_count = 5_000

    def __init__(self):
        import ray

        ray.init(
            num_cpus=SLOT_COUNT, include_dashboard=False, log_to_driver=False, _node_ip_address="127.0.0.1"
        )
        self.ray = ray
        self.remote_square = ray.remote(enable_task_events=False)(lambda number: number * number)

    def compute_squares(self, task_count):
        return self.ray.get([self.remote_square.remote(number) for number in range(task_count)])

    def stop(self):
        self.ray.shutdown()


PYSPARK_SETTINGS = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.driver.memory": "4g",
    "spark.python.unix.domain.socket.enabled": "true",
}
PYSPARK_SQL_SETTINGS = {
    "spark.driver.memory": "8g",
    "spark.driver.maxResultSize": "0",
    "spark.sql.shuffle.partitions": "8",
    "spark.sql.execution.arrow.pyspark.enabled": "true",
}
VIEW_SETTINGS = {"spark.ui.enabled": "true", "spark.ui.port": "0", "spark.eventLog.dir": "event-logs"}


def poll_web_view(url):
    """Request the web view's data repeatedly, as an open browser page does."""
    import gzip
    import http.client
    import re

    cursor = ""
    while True:
        connection = http.client.HTTPConnection(url.removeprefix("http://"))
        try:
            connection.request("GET", f"/run.json?cursor={cursor}", headers={"Accept-Encoding": "gzip"})
            with connection.getresponse() as response:
                body = gzip.decompress(response.read())
        except OSError:
            return
        cursor = re.search(rb'"cursor":"([^"]*)"', body)[1].decode()
        time.sleep(float(response.headers["Sparkish-Pause-Seconds"]))


def start_engine(name, master):
    """Start the engine `name`. "sparkish-recorded" has a log and a view, which "sparkish-watched" polls."""
    if engine_class := {"dask": Dask, "ray": Ray, "sail": Sail, "duckdb": DuckDb}.get(name):
        return engine_class()
    if name == "pyspark":
        import pyspark

        return Spark(pyspark, master, PYSPARK_SETTINGS, task_count=300, sql_settings=PYSPARK_SQL_SETTINGS)
    import sparkish

    is_recorded = name in ("sparkish-recorded", "sparkish-watched")
    engine = Spark(sparkish, master, VIEW_SETTINGS if is_recorded else {}, task_count=30_000)
    if name == "sparkish-watched":
        threading.Thread(target=poll_web_view, args=(engine.context.uiWebUrl,), daemon=True).start()
    return engine
