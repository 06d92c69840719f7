"""What a notebook does with an unmodified client. The inner functions run in the client's process."""

import contextlib
import math
import select
import shutil
import socket
import threading

import pytest
from pyspark.sql import functions as F

from sparkish.sql.connect.relations import RelationConverter
from sparkish.sql.execution.connection import DuckDbSession
from sparkish.sql.server import relations
from tests.polling import wait_until
from tests.sql.server.stock_worker import catch_error


@pytest.mark.parametrize("parameters", ["", ";token=wrong"])
def test_a_client_without_the_token_is_refused(client, server, parameters):
    def run_calls(spark):
        calls = [
            spark.range(1).collect,
            lambda: spark.version,
            lambda: spark.addArtifact("README.md", file=True),
        ]
        return [str(catch_error(call)) for call in calls]

    messages = client.run_function(f"sc://localhost:{server.port}/{parameters}", run_calls)
    assert all("The token is missing or wrong" in message for message in messages)


def test_sessions_are_isolated(run_remotely):
    def compare_sessions(spark):
        other = spark.newSession()
        spark.range(3).createTempView("numbers")
        spark.udf.register("increment", lambda value: value + 1, "long")
        spark.conf.set("spark.sql.ansi.enabled", "False")
        assert tuple(spark.sql("SELECT max(increment(id)), 1 / 0 FROM numbers").first()) == (3, None)
        queries = ["SELECT * FROM numbers", "SELECT increment(1)", "SELECT 1 / 0"]
        return [catch_error(lambda text: other.sql(text).collect(), text).getCondition() for text in queries]

    assert run_remotely(compare_sessions) == [
        "TABLE_OR_VIEW_NOT_FOUND",
        "UNRESOLVED_ROUTINE",
        "DIVIDE_BY_ZERO",
    ]


def test_conf(run_remotely):
    def use_conf(spark):
        spark.conf.set("team.name", "data")
        assert spark.conf.get("team.name") == spark.conf.getAll["team.name"] == "data"
        spark.conf.unset("team.name")
        assert (spark.conf.get("team.name", "none"), spark.conf.get("team.name", None)) == ("none", None)
        assert catch_error(spark.conf.get, "team.name").getCondition() == "SQL_CONF_NOT_FOUND"
        assert spark.conf.isModifiable("spark.sql.shuffle.partitions")
        return catch_error(spark.conf.set, "spark.executor.cores", "9").getCondition()

    assert run_remotely(use_conf) == "CANNOT_MODIFY_CONFIG"


def test_python_functions(run_remotely):
    def call_functions(spark):
        import pyarrow.compute as pc

        @F.udtf(returnType="part: string")
        class Split:
            def eval(self, text):
                yield from ((part,) for part in text.split())

        functions = [
            F.udf(lambda value: value + 1, "long"),
            F.pandas_udf(lambda values: values + 2, "long"),
            F.arrow_udf(lambda values: pc.add(values, 3), "long"),
        ]
        row = spark.range(10, 11).select(*(function("id") for function in functions)).first()
        return tuple(row), [row.part for row in Split(F.lit("a b")).collect()]

    assert run_remotely(call_functions) == ((11, 12, 13), ["a", "b"])


def test_a_function_of_another_python_version_is_rejected(run_remotely):
    def call_function(spark):
        column = F.udf(lambda value: value, "long")("id")
        column._expr._function._python_ver = "3.8"
        return str(catch_error(spark.range(1).select(column).collect))

    assert "comes from Python 3.8, but the server runs Python 3." in run_remotely(call_function)


def test_errors_have_their_classes_and_complete_messages(run_remotely):
    def raise_errors(spark):
        def fail(value):
            raise KeyError("é" * 20_000 + "end")

        calls = [
            lambda: spark.sql("SELEC"),
            spark.range(1).select("missing").collect,
            spark.range(1).selectExpr("cast('a' || id AS int)").collect,
            spark.readStream.format("rate").load().collect,
            spark.cloneSession,
            spark.range(1).select(F.udf(fail)("id")).collect,
        ]
        return [(type(error).__name__, str(error)) for error in map(catch_error, calls)]

    class_names, messages = zip(*run_remotely(raise_errors), strict=True)
    assert class_names == (
        "ParseException",
        "AnalysisException",
        "NumberFormatException",
        "UnsupportedOperationException",
        "_InactiveRpcError",
        "PythonException",
    )
    assert "CloneSession is not supported" in messages[4]
    assert 'File "notebook.py", line 3, in fail' in messages[5]
    assert "é" * 20_000 + "end" in messages[5]


def test_uploaded_local_data_and_compressed_plans(run_remotely):
    def send_large_plans(spark):
        import pandas as pd

        frame = spark.createDataFrame(pd.DataFrame({"a": range(100_000)}))
        assert "chunked_cached_local_relation" in str(frame._plan.plan(spark.client))
        lengths = spark.range(1).select(F.length(F.lit("x" * 2_000_000)).alias("length"))
        assert lengths._plan.to_proto(spark.client).HasField("compressed_operation")
        return frame.agg(F.sum("a")).first()[0], lengths.columns, lengths.first()[0]

    assert run_remotely(send_large_plans) == (sum(range(100_000)), ["length"], 2_000_000)


@pytest.mark.slow
def test_data_beyond_the_message_limit(run_remotely):
    def transfer_data(spark):
        import pyarrow as pa

        table = pa.table({"text": ["x" * 10_000] * 15_000})
        assert spark.createDataFrame(table).toArrow().equals(table)
        return len(spark.sql("SELECT repeat('x', 140000000)").first()[0])

    assert run_remotely(transfer_data) == 140_000_000


def test_a_result_survives_a_dropped_connection(client, server):
    def collect_ids(spark):
        return spark.range(500_000).toArrow()["id"].to_pylist() == list(range(500_000))

    def forward_connection(max_byte_count):
        with (
            listener.accept()[0] as downstream,
            socket.create_connection(("127.0.0.1", server.port)) as upstream,
        ):
            peers = {downstream: upstream, upstream: downstream}
            while max_byte_count > 0:
                source = select.select(list(peers), [], [])[0][0]
                if not (data := source.recv(65536)):
                    return
                peers[source].sendall(data)
                max_byte_count -= len(data)

    def forward_connections():
        with contextlib.suppress(ConnectionError):
            forward_connection(2_000_000)
            forward_connection(math.inf)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=forward_connections, daemon=True).start()
        assert client.run_function(f"sc://localhost:{listener.getsockname()[1]}/;token=secret", collect_ids)


def test_artifacts_reach_tasks(run_remotely, tmp_path):
    def use_artifacts(spark, directory):
        spark.addArtifact(f"{directory}/uploaded_module.py", pyfile=True)
        spark.addArtifact(f"{directory}/data/uploaded.txt", file=True)
        spark.addArtifact(f"{directory}/data.zip#uploaded_archive", archive=True)

        def read_artifacts(value):
            import uploaded_module

            return uploaded_module.read_files("uploaded.txt", "uploaded_archive/uploaded.txt")

        return spark.range(1).select(F.udf(read_artifacts)("id")).first()[0]

    (tmp_path / "data").mkdir()
    (tmp_path / "data/uploaded.txt").write_text("x" * 100_000)
    shutil.make_archive(tmp_path / "data", "zip", tmp_path / "data")
    (tmp_path / "uploaded_module.py").write_text(
        "from sparkish import SparkFiles\n"
        "def read_files(*names): return str([len(open(SparkFiles.get(name)).read()) for name in names])"
    )
    assert run_remotely(use_artifacts, str(tmp_path)) == "[100000, 100000]"


def test_cache_checkpoint_and_observation(run_remotely, spark, tmp_path, monkeypatch):
    def reuse_rows(spark, path):
        from pyspark.sql import Observation

        def record_call(value):
            with open(path, "a") as file:
                file.write("x")
            return value

        frame = spark.range(3).select(F.udf(record_call, "long")("id").alias("id")).cache()
        checkpoint = frame.localCheckpoint()
        spark.range(1).collect()
        observation = Observation()
        observed = frame.observe(observation, F.sum("id").alias("total")).where(frame["id"] > 0)
        assert observed.columns == ["id"]
        return observed.count(), observation.get, checkpoint.count()

    monkeypatch.setattr(relations, "_RETAINED_RELATION_COUNT", 1)
    cache = spark._sql_session.state.cache
    cached_plans = cache.list_plans()
    assert run_remotely(reuse_rows, str(tmp_path / "calls")) == (2, {"total": 3}, 3)
    assert (tmp_path / "calls").read_text() == "xxx"
    assert cache.list_plans() == cached_plans


def test_a_statement_runs_once(run_remotely):
    def insert_row(spark):
        spark.sql("CREATE TABLE remote_rows (a int) USING parquet")
        spark.sql("INSERT INTO remote_rows VALUES (?)", [1]).collect()
        spark.range(1).selectExpr("2 AS a").write.insertInto("remote_rows")
        rows = spark.sql("SELECT a FROM {rows} ORDER BY a", rows=spark.table("remote_rows")).collect()
        spark.sql("DROP TABLE remote_rows")
        return [row.a for row in rows], spark.catalog.tableExists("remote_rows")

    assert run_remotely(insert_row) == ([1, 2], False)


def test_a_dataframe_follows_a_replaced_view_or_function(run_remotely):
    def replace_definitions(spark):
        def define_names(count):
            spark.range(count).createOrReplaceTempView("t")
            spark.udf.register("get_count", lambda: count, "long")

        define_names(5)
        frames = [
            spark.table("t").groupBy().count(),
            spark.sql("SELECT (SELECT count(*) FROM t)"),
            spark.range(1).select(spark.table("t").groupBy().count().scalar()),
            spark.sql("SELECT count(*) FROM {rows}", rows=spark.table("t")),
            spark.range(1).selectExpr("get_count()"),
        ]
        unrelated = spark.sql("SELECT abs(id) FROM range(3)").cache()
        old_counts = [frame.first()[0] for frame in frames]
        define_names(2)
        return old_counts, [frame.first()[0] for frame in frames], unrelated.storageLevel.useMemory

    assert run_remotely(replace_definitions) == ([5] * 5, [2] * 5, True)


def test_unpersist_frees_the_rows_of_a_dataframe_whose_view_was_replaced(run_remotely):
    def replace_view(spark):
        spark.range(5).createTempView("t")
        frame = spark.table("t").where("id > 0")
        frame.cache().createGlobalTempView("cached_rows")
        assert spark.catalog.isCached("global_temp.cached_rows")
        spark.range(2).createOrReplaceTempView("t")
        frame.unpersist()
        return spark.catalog.isCached("global_temp.cached_rows"), spark.catalog.dropGlobalTempView(
            "cached_rows"
        )

    assert run_remotely(replace_view) == (False, True)


def test_a_dataframe_follows_the_time_zone_unless_it_is_cached(run_remotely):
    def change_time_zone(spark):
        spark.conf.set("spark.sql.session.timeZone", "UTC")
        hour = "hour(timestamp_seconds(id)) AS hour"
        parent = spark.range(1).selectExpr(hour)
        cached = parent.where("hour >= 0").cache()
        frames = [spark.range(1).selectExpr(hour), spark.sql(f"SELECT {hour} FROM range(1)"), cached]
        assert [frame.first().hour for frame in frames] == [0, 0, 0]
        spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
        assert cached.select(parent["hour"]).first().hour == 0
        return [frame.first().hour for frame in frames], cached.storageLevel.useMemory

    assert run_remotely(change_time_zone) == ([9, 9, 0], True)


def test_a_reliable_checkpoint_is_read_from_its_directory(run_remotely, spark, tmp_path, monkeypatch):
    def read_checkpoint(spark):
        frame = spark.range(5).checkpoint()
        return frame.join(frame.alias("other"), "id").count()

    monkeypatch.setattr(spark.sparkContext, "_checkpoint_directory", str(tmp_path))
    assert run_remotely(read_checkpoint) == 5
    assert any(path.is_file() for path in tmp_path.rglob("*"))


def test_a_function_sees_the_current_values_of_its_variables(run_remotely):
    def change_variable(spark):
        offsets, results = [0], []
        frame = spark.range(1).select(F.udf(lambda _: offsets[0], "long")("id").alias("a"))
        filtered = frame.where("a > 0")
        for offsets[0], parent in [(1, filtered), (2, frame), (1, filtered), (1, frame)]:
            results.append(parent.select(frame["a"]).first().a)
        return results

    assert run_remotely(change_variable) == [1, 2, 1, 1]


def test_a_subquery_alias_does_not_shadow_a_view(run_remotely):
    def query_view(spark):
        spark.range(5).createTempView("t")
        return spark.sql("SELECT * FROM t").where(spark.range(1).alias("t").exists()).count()

    assert run_remotely(query_view) == 5


def test_each_node_of_a_long_chain_is_converted_once(run_remotely, monkeypatch):
    def build_chain(spark):
        frame = spark.range(1)
        for index in range(120):
            frame = frame.withColumn("id", frame["id"] + 1)
            assert index % 20 or frame.columns == ["id"]
        return frame.collect()[0].id

    messages, convert = [], RelationConverter.convert
    monkeypatch.setattr(
        RelationConverter, "convert", lambda *args: messages.append(args[1]) or convert(*args)
    )
    assert run_remotely(build_chain) == 120
    assert len(messages) == 121


@pytest.mark.parametrize(
    "kind",
    ["one task", "driver", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("udf", "analysis"))],
)
def test_keyboard_interrupt_cancels_the_query(client, url, spark, kind, tmp_path, monkeypatch):
    def run_endless_query(spark, kind, marker_path):
        import os
        import time

        blocked = spark.range(0, 2, 1, 2).select(F.udf(lambda _: time.sleep(600))("id").alias("a"))
        calls = {
            "udf": blocked.collect,
            "one task": spark.range(0, 10**15, 1, 1).selectExpr("max(hash(id))").collect,
            "driver": spark.range(10**5).selectExpr("max(md5(repeat(string(id), 4000)))").collect,
            "analysis": lambda: blocked.groupBy().pivot("a").count().columns,
        }
        error = catch_error(calls[kind])
        # Releasing the session would cancel the query too.
        while not os.path.exists(marker_path):
            time.sleep(0.01)
        return type(error).__name__, spark.range(0, 4, 1, 2).repartition(2).count()

    # For each query of the driver: None while it runs, and then whether it failed.
    driver_failures = {}
    enter_session, exit_session = DuckDbSession.__enter__, DuckDbSession.__exit__

    def record_entry(session):
        driver_failures[session] = None
        return enter_session(session)

    def record_exit(session, error_class, *details):
        driver_failures[session] = error_class is not None
        exit_session(session, error_class, *details)

    def is_running():
        if kind == "driver":
            return None in list(driver_failures.values())
        return spark.sparkContext.statusTracker().getExecutorInfos()[0].numRunningTasks > 0

    monkeypatch.setattr(DuckDbSession, "__enter__", record_entry)
    monkeypatch.setattr(DuckDbSession, "__exit__", record_exit)
    client.start_function(url, run_endless_query, kind, str(tmp_path / "cancelled"))
    wait_until(is_running)
    client.interrupt()
    wait_until(lambda: not is_running())
    (tmp_path / "cancelled").touch()
    assert client.wait_for_result() == ("KeyboardInterrupt", 4)
    assert any(driver_failures.values()) == (kind == "driver")


def test_progress_is_reported_and_a_tag_selects_what_is_interrupted(run_remotely):
    def interrupt_from_handler(spark):
        import time

        reports = []

        def handle_progress(stages, inflight_tasks, operation_id, done):
            if inflight_tasks and not reports:
                assert spark.interruptTag("other") == []
                reports.append((stages[0].num_tasks, spark.interruptTag("slow") == [operation_id]))

        spark.registerProgressHandler(handle_progress)
        spark.addTag("slow")
        frame = spark.range(0, 3, 1, 3).select(F.udf(lambda _: time.sleep(600))("id"))
        return catch_error(frame.collect).getCondition(), reports

    assert run_remotely(interrupt_from_handler) == ("OPERATION_CANCELED", [(3, True)])
