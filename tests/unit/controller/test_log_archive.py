"""`archive_driver_log` with the real client, against a fake API server."""

import asyncio
import base64
import gzip
import itertools
import random
import threading
import tracemalloc

import msgspec
import pytest
from kubernetes.aio.client import Configuration

from sparkish.controller.kube.client import KubeClient, create_api_client
from sparkish.controller.kube.log_archive import MAX_COMPRESSED_BYTES, MAX_LOG_BYTES, archive_driver_log
from sparkish.controller.types.archived_log import ArchivedLog
from sparkish.controller.types.objects import Pod, SparkishApp
from sparkish.util.kube_api import KubeApiError
from tests.unit.controller.harness import build_app
from tests.unit.fake_api_server import Response, serve_responses

TIMESTAMP = b"2030-01-01T00:00:00.000000001Z "
METADATA = {
    "namespace": "team",
    "uid": "0123456789",
    "resourceVersion": "1",
    "creationTimestamp": "2030-01-01T00:00:00Z",
}
APP = msgspec.convert(build_app() | {"metadata": METADATA | {"name": "app"}}, SparkishApp)
POD = msgspec.convert(
    {
        "metadata": METADATA
        | {"name": "pod", "labels": {"sparkish.io/attempt": "2", "sparkish.io/role": "driver"}},
        "status": {"containerStatuses": [{"name": "driver", "state": {"terminated": {"exitCode": 7}}}]},
    },
    Pod,
)
CREATED = Response({}, 201)


def archive_log(log_lines, create_response=CREATED, pod=POD, handle_tail=lambda _: None):
    """Archive a log of `log_lines`, and return the ConfigMap that the operator has sent."""

    def build_response(request):
        if request.method == "POST":
            return create_response
        assert (request.path, request.query["container"]) == (
            "/api/v1/namespaces/team/pods/pod/log",
            "driver",
        )
        assert request.query["follow"] == str(not pod.has_terminated).lower()
        lines = log_lines[-int(request.query["tailLines"]) :]
        return Response(lines if len(lines[-1]) > 1000 else b"".join(lines))

    async def archive_with_new_client(url):
        async with create_api_client(Configuration(url)) as api_client:
            await archive_driver_log(KubeClient(api_client), APP, pod, handle_tail)

    with serve_responses(build_response) as server:
        asyncio.run(archive_with_new_client(server.url))
    return server.requests[-1].body


@pytest.mark.parametrize("log", [b"", TIMESTAMP + b"\xff\x00\n" + TIMESTAMP + b"no newline"])
def test_short_log_is_stored_whole_in_an_immutable_config_map_that_the_app_owns(log):
    config_map = archive_log([log])
    assert (config_map["metadata"]["name"], config_map["immutable"]) == ("app-01234567-2-log", True)
    assert [owner["uid"] for owner in config_map["metadata"]["ownerReferences"]] == [APP.uid]
    assert config_map["data"] == {"pod": "pod", "truncated": "false", "exitCode": "7"}
    assert gzip.decompress(base64.b64decode(config_map["binaryData"]["log.gz"])) == log


@pytest.mark.parametrize(
    "log_lines",
    [[TIMESTAMP + b"\n"] * 20_000, [TIMESTAMP + random.Random(0).randbytes(100_000)]],
    ids=["empty lines", "incompressible"],
)
def test_long_log_is_truncated_to_its_end(log_lines):
    config_map = archive_log(log_lines)
    archive = ArchivedLog.decode(config_map)
    assert archive.is_truncated and b"".join(log_lines).endswith(archive.content)
    assert 0.9 * MAX_COMPRESSED_BYTES < len(archive.content) <= MAX_LOG_BYTES
    assert len(base64.b64decode(config_map["binaryData"]["log.gz"])) <= MAX_COMPRESSED_BYTES


def test_huge_line_is_read_in_bounded_memory():
    archive_log([TIMESTAMP])  # Excludes lazy imports from the measurement.
    tracemalloc.start()
    try:
        config_map = archive_log([TIMESTAMP, *itertools.repeat(b"x" * (1 << 20), 100)])
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert ArchivedLog.decode(config_map) == ("pod", b"x" * MAX_LOG_BYTES, True, 7)
    assert peak_bytes < 25 << 20


def test_log_of_a_running_driver_is_streamed_and_saved_without_the_kubelets_final_error():
    running_pod = Pod(POD.metadata)
    config_map = archive_log([TIMESTAMP + b"last\n", b"rpc error: code = NotFound"], pod=running_pod)
    assert ArchivedLog.decode(config_map) == ("pod", TIMESTAMP + b"last\n", False, None)


def test_streams_of_running_drivers_do_not_block_the_archive_of_a_terminated_driver():
    drivers_exited = threading.Event()

    def build_response(request):
        if request.query.get("follow") == "true":
            drivers_exited.wait(60)
        return CREATED if request.method == "POST" else Response(TIMESTAMP)

    async def archive_all_logs(url):
        async with create_api_client(Configuration(url)) as api_client:
            client, pods = KubeClient(api_client), [Pod(POD.metadata)] * 8 + [POD]
            tasks = [
                asyncio.create_task(archive_driver_log(client, APP, pod, lambda _: None)) for pod in pods
            ]
            finished_tasks, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            drivers_exited.set()
            await asyncio.gather(*tasks)
            assert finished_tasks == {tasks[-1]}

    with serve_responses(build_response) as server:
        asyncio.run(archive_all_logs(server.url))


def test_only_an_existing_archive_is_a_tolerated_rejection():
    archive_log([TIMESTAMP], Response({"reason": "AlreadyExists"}, 409))
    with pytest.raises(KubeApiError, match="exceeded quota"):
        archive_log([TIMESTAMP], Response({"reason": "Forbidden", "message": "exceeded quota"}, 403))


def test_kubelet_error_in_a_successful_response_is_not_archived():
    with pytest.raises(KubeApiError, match="pod: unable to retrieve container logs"):
        archive_log([b"unable to retrieve container logs for containerd://1"])
