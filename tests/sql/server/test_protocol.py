"""Reattachment, timeouts and input checks, through plain gRPC calls."""

import os
import weakref
import zlib

import grpc
import psutil
import pyarrow as pa
import pytest
from pyspark.sql.connect import proto
from pyspark.sql.connect.proto.base_pb2_grpc import SparkConnectServiceStub

from sparkish.sql.server import execution
from sparkish.sql.server.serve import ConnectServer, serve_connect
from sparkish.sql.server.sessions import DETACHED_TIMEOUT_SECONDS
from tests.polling import wait_until

ENDLESS_QUERY = "SELECT max(hash(id)) FROM range(0, 1000000000000000, 1, 1)"


class ProtocolClient:
    def __init__(self, port):
        self.channel = grpc.insecure_channel(f"127.0.0.1:{port}")
        self._stub = SparkConnectServiceStub(self.channel)

    def send_request(self, method_name, request):
        return getattr(self._stub, method_name)(request, metadata=[("authorization", "Bearer secret")])

    def execute_query(self, query, operation_id="operation", is_reattachable=True):
        request = proto.ExecutePlanRequest(
            session_id="session",
            operation_id=operation_id,
            plan={"root": {"sql": {"query": query}}},
            request_options=[{"reattach_options": {"reattachable": is_reattachable}}],
        )
        return self.send_request("ExecutePlan", request)

    def reattach_stream(self, last_response_id=None):
        request = proto.ReattachExecuteRequest(
            session_id="session", operation_id="operation", last_response_id=last_response_id
        )
        return self.send_request("ReattachExecute", request)

    def release_responses(self, **selection):
        self.send_request(
            "ReleaseExecute",
            proto.ReleaseExecuteRequest(session_id="session", operation_id="operation", **selection),
        )

    def read_version(self, **fields):
        return self.send_request(
            "AnalyzePlan", proto.AnalyzePlanRequest(session_id="session", spark_version={}, **fields)
        )


@pytest.fixture
def rpc(server):
    client = ProtocolClient(server.port)
    with client.channel:
        yield client


def get_session(server):
    return server._sessions.find_session(proto.ConfigRequest(session_id="session"))


def has_active_job(spark):
    return bool(spark.sparkContext.statusTracker().getActiveJobsIds())


def test_the_server_listens_only_on_loopback(server, spark):
    connections = psutil.Process().net_connections()
    addresses = {
        item.laddr.ip for item in connections if item.status == "LISTEN" and item.laddr.port == server.port
    }
    assert {address.removeprefix("::ffff:") for address in addresses} == {"127.0.0.1"}
    with pytest.raises(RuntimeError, match="Failed to bind"):
        ConnectServer(spark.sparkContext, server.port, "secret", None)


def test_a_result_resumes_after_each_dropped_stream_and_its_buffer_is_bounded(rpc, server, monkeypatch):
    monkeypatch.setattr(execution, "MAX_BUFFERED_BYTES", 1)
    stream, ids = rpc.execute_query("SELECT id FROM range(200000)"), []
    while not (response := next(stream)).HasField("result_complete"):
        if response.HasField("arrow_batch"):
            ids += pa.ipc.open_stream(response.arrow_batch.data).read_all()["id"].to_pylist()
        assert len(get_session(server).find_execution("operation")._responses) <= 1
        stream.cancel()
        rpc.release_responses(release_until={"response_id": response.response_id})
        stream = rpc.reattach_stream(response.response_id)
    assert ids == list(range(200000))
    with pytest.raises(grpc.RpcError, match="POSITION_NOT_AVAILABLE"):
        next(rpc.reattach_stream())


def test_an_operation_never_runs_twice(rpc):
    with pytest.raises(grpc.RpcError, match="OPERATION_NOT_FOUND"):
        next(rpc.reattach_stream())
    first, second = (
        [item for item in rpc.execute_query("SELECT uuid()") if item.HasField("arrow_batch")]
        for _ in range(2)
    )
    assert first == second != []
    rpc.release_responses(release_all={})
    with pytest.raises(grpc.RpcError, match="OPERATION_ABANDONED"):
        next(rpc.execute_query("SELECT uuid()"))


def test_a_query_is_cancelled_only_after_its_client_has_been_detached_for_the_timeout(
    rpc, server, clock, spark
):
    stream = rpc.execute_query(ENDLESS_QUERY)
    wait_until(lambda: has_active_job(spark))
    running = get_session(server).find_execution("operation")
    clock.seconds += 10**6
    server.release_expired_resources()
    assert not server.has_timed_out()

    stream.cancel()
    wait_until(lambda: running._stream is None)
    clock.seconds += DETACHED_TIMEOUT_SECONDS - 1
    server.release_expired_resources()
    assert not running.operation.is_interrupted

    clock.seconds += 1
    server.release_expired_resources()
    wait_until(lambda: not has_active_job(spark))
    with pytest.raises(grpc.RpcError, match="OPERATION_ABANDONED"):
        next(rpc.reattach_stream())


def test_a_query_that_is_not_reattachable_ends_with_its_stream(rpc, spark):
    stream = rpc.execute_query(ENDLESS_QUERY, is_reattachable=False)
    wait_until(lambda: has_active_job(spark))
    stream.cancel()
    wait_until(lambda: not has_active_job(spark))


def test_releasing_a_session_cancels_its_queries(rpc, spark):
    stream = rpc.execute_query(ENDLESS_QUERY)
    wait_until(lambda: has_active_job(spark))
    rpc.send_request("ReleaseSession", proto.ReleaseSessionRequest(session_id="session"))
    with pytest.raises(grpc.RpcError, match="OPERATION_CANCELED"):
        list(stream)
    wait_until(lambda: not has_active_job(spark))


def test_the_idle_time_starts_at_the_last_authenticated_request(rpc, server, clock):
    clock.seconds = 7000
    rpc.read_version()
    clock.seconds += 7199
    with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
        SparkConnectServiceStub(rpc.channel).Config(proto.ConfigRequest())
    assert not server.has_timed_out()
    clock.seconds += 1
    assert server.has_timed_out()


def test_a_result_that_the_client_does_not_read_is_idle_time(rpc, server, clock, monkeypatch):
    def advance_to_timeout():
        clock.seconds += 7200
        return server.has_timed_out()

    monkeypatch.setattr(execution, "MAX_BUFFERED_BYTES", 1)
    stream = rpc.execute_query("SELECT id FROM range(200000)")
    next(stream)
    wait_until(advance_to_timeout, timeout=30)


def test_an_expired_session_is_freed_and_reported(rpc, server, clock, spark):
    server_side_id = rpc.read_version().server_side_session_id
    cached_plans = spark._sql_session.state.cache.list_plans()
    list(rpc.execute_query("CACHE LAZY TABLE numbers AS SELECT 1"))
    state, directory = (
        weakref.ref(get_session(server).service.session),
        get_session(server).service.artifacts._directory,
    )

    def expire_session():
        clock.seconds += 7200
        server.release_expired_resources()
        return state() is None

    wait_until(expire_session, timeout=30)
    assert not os.path.exists(directory)
    assert spark._sql_session.state.cache.list_plans() == cached_plans
    with pytest.raises(grpc.RpcError, match=r"SESSION_CHANGED.*expired"):
        rpc.read_version(client_observed_server_side_session_id=server_side_id)


def test_serve_connect_returns_when_idle_and_closes_its_port(spark):
    ports = []
    serve_connect(0, "secret", 0.01, ports.append)
    assert not any(
        item.laddr.port == ports[0] and item.status == "LISTEN" for item in psutil.Process().net_connections()
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"name": "files/../a.txt"}, "followed by a file name"),
        ({"name": "cache/.."}, "followed by a file name"),
        ({"name": "/a.txt"}, "followed by a file name"),
        ({"name": "archives/a.zip#../a"}, "must be a relative path"),
        ({"name": "jars/a.jar"}, "A jar needs a JVM"),
        ({"total_bytes": 3 << 30}, "the limit is"),
        ({"total_bytes": 2}, "declared size"),
        ({"total_bytes": 4}, "declared size"),
        ({"initial_chunk": {"data": b"abc", "crc": 1}}, "wrong checksum"),
    ],
)
def test_an_invalid_artifact_is_rejected(rpc, fields, message):
    chunk = {"data": b"abc", "crc": zlib.crc32(b"abc")}
    header = {"name": "files/a.txt", "total_bytes": 3, "num_chunks": 1, "initial_chunk": chunk, **fields}
    with pytest.raises(grpc.RpcError, match=message):
        rpc.send_request(
            "AddArtifacts", iter([proto.AddArtifactsRequest(session_id="session", begin_chunk=header)])
        )
