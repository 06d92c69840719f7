"""Console progress, the event log and the web view's server, on real runs."""

import http.client
import json
import socket
import subprocess
import sys
from contextlib import closing
from urllib.parse import urlsplit

import psutil
import pytest

from sparkish.model.events import ApplicationEnded, Heartbeat, TaskEnded, TaskStartRetracted
from sparkish.status.store import AppStatusStore
from sparkish.ui.event_log.reader import EventLogReader
from sparkish.ui.views import AppViews
from sparkish.ui.web.report import load_snapshot
from tests.polling import wait_until

WEB_VIEW_CONF = {"spark.ui.enabled": "true", "spark.ui.port": "0"}


def http_get(url, path, host):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.putrequest("GET", path, skip_host=True)
        if host:
            connection.putheader("Host", host)
        connection.endheaders()
        response = connection.getresponse()
        return response.status, response.read()


def read_events(url, conf):
    return [event for batch in EventLogReader(url, conf).read_batches() for event in batch]


def count_ended_tasks(events):
    return sum(isinstance(event, TaskEnded) for event in events)


def list_listening_ips(port):
    return [
        connection.laddr.ip
        for connection in psutil.Process().net_connections()
        if connection.status == "LISTEN" and connection.laddr.port == port
    ]


def open_views(conf):
    return closing(AppViews(conf, AppStatusStore(conf, retain_history=True)))


def start_python(program, *arguments, **options):
    return subprocess.Popen([sys.executable, "-c", program, *map(str, arguments)], text=True, **options)


def test_web_view_listens_on_loopback_and_rejects_other_host_headers(make_context):
    sc = make_context("local[1]", WEB_VIEW_CONF)
    url, port = sc.uiWebUrl, urlsplit(sc.uiWebUrl).port
    sc.range(10, numSlices=3).count()

    assert list_listening_ips(port) == ["127.0.0.1"]
    for host in ("localhost", "LOCALHOST:8080", f"127.0.0.1:{port}", "[::1]:4040"):
        status, body = http_get(url, "/run.json", host)
        assert (status, json.loads(body)["work"]["succeeded"]) == (200, 3)
    for host in (None, "example.test", "localhost.example.test", "127.0.0.1.example.test:4040"):
        assert [http_get(url, path, host)[0] for path in ("/", "/run.json")] == [403, 403]
    assert http_get(url, "/../page.py", "localhost")[0] == 404

    with socket.create_connection(("127.0.0.1", port)):
        sc.stop()
    assert not list_listening_ips(port)


def test_web_view_reports_no_elapsed_time_before_the_application_starts():
    with open_views(WEB_VIEW_CONF) as views:
        _, body = http_get(views.web_url, "/run.json", "localhost")
    assert json.loads(body)["seconds"] == 0


def test_web_view_skips_a_port_that_is_in_use():
    conf = WEB_VIEW_CONF | {"spark.ui.showConsoleProgress": "false"}
    with open_views(conf) as first_views:
        port = urlsplit(first_views.web_url).port
        with open_views(conf | {"spark.ui.port": str(port)}) as second_views:
            assert port < urlsplit(second_views.web_url).port <= port + 16


@pytest.mark.parametrize(
    ("conf", "is_enabled"),
    [
        ({"spark.master": "local[2]"}, False),
        ({"spark.master": "k8s://here"}, True),
        ({"spark.master": "k8s://here", "spark.ui.enabled": "false"}, False),
    ],
)
def test_web_view_is_enabled_by_default_only_on_kubernetes(conf, is_enabled):
    with open_views(conf | {"spark.ui.port": "0"}) as views:
        assert (views.web_url is not None) == is_enabled


def test_opening_the_views_imports_no_slow_modules():
    program = f"""
import sys
from sparkish.status.store import AppStatusStore
from sparkish.ui.views import AppViews
AppViews({WEB_VIEW_CONF}, AppStatusStore({{}}, retain_history=True))
print(*sys.modules)
"""
    modules = set(start_python(program, stdout=subprocess.PIPE).communicate()[0].split())
    assert "sparkish.ui.web.server" in modules
    assert not modules & {"http.server", "rich", "fsspec", "gzip", "statistics", "sparkish.ui.web.page"}


def test_progress_is_written_to_standard_error(tmp_path):
    program = """
import os, sys, time
from sparkish import SparkContext

def wait_for_release(number):
    while number and not os.path.exists(release_file):
        time.sleep(0.01)
    return number

release_file = sys.argv[1]
sc = SparkContext("local[1]")
result = sc.range(2, numSlices=2).map(wait_for_release).sum()
print(result)
"""
    driver = start_python(program, tmp_path / "release", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    with driver:
        assert driver.stderr.readline().startswith("[Stage 0] running: ")
        (tmp_path / "release").touch()
        assert driver.stderr.readlines()[-1].startswith("[Stage 0] done: 2/2 tasks")
        assert driver.stdout.read() == "1\n"


def test_event_log_is_written_to_s3(make_context, monkeypatch):
    import boto3
    from moto.server import ThreadedMotoServer

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        credentials = {
            "aws_access_key_id": "test",
            "aws_secret_access_key": "test",
            "region_name": "us-east-1",
        }
        boto3.client("s3", endpoint_url=endpoint, **credentials).create_bucket(Bucket="logs")
        options = {"endpoint": endpoint, "endpoint.region": "us-east-1", "access.key": "a", "secret.key": "b"}
        conf = {f"spark.hadoop.fs.s3a.{key}": value for key, value in options.items()}
        with pytest.raises(ValueError, match="cannot be written"):
            make_context("local[1]", conf | {"spark.eventLog.dir": "s3a://no-such-bucket/runs"})
        sc = make_context("local[1]", conf | {"spark.eventLog.dir": "s3a://logs/runs"})
        sc.range(10, numSlices=5).count()
        sc.stop()
        events = read_events("s3://logs/runs", conf)
    finally:
        server.stop()
    assert count_ended_tasks(events) == 5
    assert isinstance(events[-1], ApplicationEnded)


@pytest.mark.slow
def test_clean_run_counts_each_task_once_in_every_view(make_context, tmp_path):
    """With several executors, the scheduler revokes prefetched tasks at the end of each stage."""
    sc = make_context("local-cluster[2,2,1024]", WEB_VIEW_CONF | {"spark.eventLog.dir": str(tmp_path)})
    for _ in range(20):
        sc.range(1005, numSlices=1005).count()
    live_totals = json.loads(http_get(sc.uiWebUrl, "/run.json", "localhost")[1])["work"]
    tracker_counts = [sc.statusTracker().getStageInfo(stage_id).numCompletedTasks for stage_id in range(20)]
    sc.stop()

    events = read_events(str(tmp_path), {})
    assert any(isinstance(event, TaskStartRetracted) for event in events)
    assert (live_totals["succeeded"], live_totals["stopped"], live_totals["failed"]) == (20_100, 0, 0)
    assert count_ended_tasks(events) == sum(tracker_counts) == 20_100


@pytest.mark.slow
def test_log_of_an_idle_driver_on_s3_is_running(make_context, s3_server, s3_bucket):
    url = f"s3://{s3_bucket}/logs"
    make_context("local[1]", s3_server.conf | {"spark.eventLog.dir": url})
    wait_until(lambda: any(isinstance(event, Heartbeat) for event in read_events(url, s3_server.conf)))
    assert load_snapshot(EventLogReader(url, s3_server.conf), {}).state == "running"
