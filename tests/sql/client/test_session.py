"""Sessions: their settings, their isolation, and the cancellation of their queries."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pyspark.errors import AnalysisException

from sparkish.errors import JobCancelledError, UsageError
from sparkish.settings.registry import get_settings_by_key, validate_conf
from sparkish.settings.setting import SettingError
from sparkish.sql.settings import SqlSettings
from tests.polling import wait_until

ENDLESS_QUERY = "SELECT max(hash(id)) FROM range(0, 1000000000000000, 1, 2)"


@pytest.fixture
def session(spark):
    return spark.newSession()


def test_every_field_of_the_snapshot_is_a_documented_setting():
    assert set(SqlSettings.__struct_encode_fields__) <= get_settings_by_key().keys()


def test_settings_are_parsed_and_can_be_unset(session):
    key = "spark.sql.autoBroadcastJoinThreshold"
    session.conf.set(key, "2MB")
    assert (session.conf.getAll[key], session.state.settings.broadcast_threshold_bytes) == ("2MB", 2 << 20)
    session.conf.unset(key)
    assert (session.conf.get(key), session.conf.get(key, None)) == ("64m", None)
    assert session.conf.isModifiable(key) and not session.conf.isModifiable("spark.task.cpus")
    with pytest.raises(UsageError, match=r"spark\.master"):
        session.conf.unset("spark.master")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("spark.sql.session.timeZone", "Mars/Olympus"),
        ("spark.sql.shuffle.partitions", "0"),
        ("spark.sql.legacy.statisticalAggregate", "true"),
        ("spark.sql.timestampType", "TIMESTAMP_NTZ"),
    ],
)
def test_a_value_that_cannot_be_honoured_is_rejected_by_name(session, key, value):
    with pytest.raises(SettingError, match=key):
        session.conf.set(key, value)
    assert session.range(1).count() == 1


def test_a_rejected_key_of_the_context_fails_only_queries(session):
    conf = {"spark.sql.legacy.statisticalAggregate": "true"}
    [warning] = validate_conf(conf)
    assert "makes DataFrame calls fail unless it is false" in warning
    session.conf.values = conf
    with pytest.raises(SettingError, match="statisticalAggregate"):
        session.range(1)


def test_a_tuning_key_logs_a_warning(session, caplog):
    session.conf.set("spark.sql.codegen.maxFields", 7)
    assert "spark.sql.codegen.maxFields has no effect" in caplog.text


def test_the_hadoop_configuration_sets_storage_keys(spark):
    configuration = spark._jsc.hadoopConfiguration()
    configuration.set("fs.s3a.endpoint.region", "eu-west-1")
    try:
        assert spark.sparkContext._driver.conf["spark.hadoop.fs.s3a.endpoint.region"] == "eu-west-1"
    finally:
        configuration.unset("fs.s3a.endpoint.region")
    assert configuration.get("fs.s3a.endpoint.region") is None


def test_sessions_share_only_global_views(spark, session):
    session.conf.set("spark.sql.caseSensitive", True)
    session.range(2).createTempView("private_view")
    session.range(3).createGlobalTempView("public_view")
    assert spark.conf.get("spark.sql.caseSensitive") == "false" and type(spark).getActiveSession() is spark
    with pytest.raises(AnalysisException, match="private_view"):
        spark.table("private_view")
    assert spark.table("global_temp.public_view").count() == 3
    assert spark.catalog.dropGlobalTempView("public_view")


def test_a_local_iterator_runs_one_job_per_partition(spark):
    rows = spark.range(0, 2, 1, 2).selectExpr("if(id = 1, raise_error('second'), id)").toLocalIterator()
    assert next(rows) == (0,)
    with pytest.raises(Exception, match="second"):
        next(rows)


def test_a_checkpoint_is_written_to_the_checkpoint_directory(session, tmp_path, monkeypatch):
    monkeypatch.setattr(session.sparkContext, "_checkpoint_directory", None)
    session.sparkContext.setCheckpointDir(tmp_path)
    frame = session.range(3).checkpoint()
    assert list(tmp_path.rglob("part-*"))
    assert frame.union(session.range(1)).count() == 4


@pytest.mark.parametrize(
    "cancel",
    [
        lambda session: session.interruptAll(),
        lambda session: session.interruptTag("session-tag"),
        lambda session: session.sparkContext.cancelJobGroup("group"),
        lambda session: session.sparkContext.cancelJobsWithTag("job-tag"),
    ],
)
def test_a_running_query_is_cancelled(session, cancel):
    context = session.sparkContext

    def run_query():
        session.addTag("session-tag")
        context.addJobTag("job-tag")
        context.setJobGroup("group", "endless")
        session.sql(ENDLESS_QUERY).collect()

    with ThreadPoolExecutor() as pool:
        future = pool.submit(run_query)
        wait_until(context.statusTracker().getActiveJobsIds)
        assert session.interruptTag("other-tag") == []
        cancel(session)
        with pytest.raises(JobCancelledError):
            future.result()


def test_a_keyboard_interrupt_cancels_the_query(session):
    list_jobs = session.sparkContext.statusTracker().getActiveJobsIds

    def interrupt_main_thread():
        wait_until(list_jobs)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt_main_thread).start()
    with pytest.raises(KeyboardInterrupt):
        session.sql(ENDLESS_QUERY).collect()
    wait_until(lambda: not list_jobs())
    assert session.sparkContext.getJobTags() == set()


def test_dir_lists_the_delegated_members(spark):
    assert {"sql", "read", "createDataFrame", "sparkContext"} <= set(dir(spark))
