"""Saves the end of a driver's log in a ConfigMap, which outlives the pod and its node."""

import asyncio
import logging
from collections.abc import Callable

from sparkish.controller.kube.client import KubeClient, build_object_path
from sparkish.controller.types import labels
from sparkish.controller.types.archived_log import (
    TIMESTAMP_PATTERN,
    ArchivedLog,
    build_archive_name,
    compress_log,
)
from sparkish.controller.types.objects import Pod, SparkishApp
from sparkish.controller.types.spec import KubeStruct
from sparkish.controller.types.status import LogTail
from sparkish.util.kube_api import KubeApiError
from sparkish.util.recent_set import RecentSet

MAX_LOG_BYTES = 256 << 10
# 10,000 archives of this size take 313 MiB of etcd, whose default quota is 2 GiB.
MAX_COMPRESSED_BYTES = 32 << 10
# A line has at least 32 bytes with its timestamp. So a response from which `tailLines` has omitted any line
# exceeds `MAX_LOG_BYTES`, and is marked as truncated.
_TAIL_LINE_COUNT = MAX_LOG_BYTES // 32 + 1
_MAX_QUOTED_ERROR_BYTES = 200

LogTailHandler = Callable[[LogTail], None]

_log = logging.getLogger(__name__)


class DeletedPodArchiver:
    """Archives the logs of running drivers that someone else deletes, as a drain or a preemption does.

    The kubelet removes such a log as soon as the container exits, so it is streamed in the background.
    """

    def __init__(self) -> None:
        self._started_pod_uids = RecentSet()
        # The event loop holds only weak references to tasks.
        self._pending_tasks: set[asyncio.Task[None]] = set()

    def start_archiving(
        self, client: KubeClient, app: SparkishApp, pod: Pod, handle_tail: LogTailHandler
    ) -> None:
        """Archive the log of `pod` when its driver exits. Only the first call for a pod has an effect."""
        if pod.uid not in self._started_pod_uids:
            self._started_pod_uids.add(pod.uid)
            task = asyncio.create_task(self._archive_log(client, app, pod, handle_tail))
            self._pending_tasks.add(task)
            task.add_done_callback(self._pending_tasks.discard)

    async def _archive_log(
        self, client: KubeClient, app: SparkishApp, pod: Pod, handle_tail: LogTailHandler
    ) -> None:
        try:
            await archive_driver_log(client, app, pod, handle_tail)
        except KubeApiError as error:
            _log.warning(
                "Failed to save the log of deleted pod %s/%s: %s", pod.metadata.namespace, pod.name, error
            )


async def archive_driver_log(
    client: KubeClient, app: SparkishApp, pod: Pod, handle_tail: LogTailHandler
) -> None:
    """Save the end of the log of the driver `pod` in a ConfigMap owned by `app`. Raise KubeApiError.

    If the container is still running, wait for its exit for up to the pod's grace period. An attempt has one
    archive, which a later call leaves unchanged. `handle_tail` gets the last lines, if there are any, even if
    the ConfigMap is then rejected.
    """
    termination = pod.main_container.state.terminated
    response_tail = await client.read_response_tail(
        f"{build_object_path(pod)}/log",
        MAX_LOG_BYTES + 1,
        0 if termination else pod.spec.termination_grace_period_seconds,
        container=labels.DRIVER,
        timestamps="true",
        follow="false" if termination else "true",
        tailLines=str(_TAIL_LINE_COUNT),
    )
    if 0 < len(response_tail) <= MAX_LOG_BYTES and not TIMESTAMP_PATTERN.match(response_tail):
        message = response_tail[:_MAX_QUOTED_ERROR_BYTES].decode(errors="replace")
        raise KubeApiError(0, "", f"The kubelet cannot read the log of pod {pod.name}: {message}")
    if termination is None:
        response_tail = _strip_kubelet_error(response_tail)
    content = _truncate_to_limits(response_tail)
    exit_code = termination.exit_code if termination and not pod.is_disrupted else None
    archive = ArchivedLog(pod.name, content, len(content) < len(response_tail), exit_code)
    if tail_text := archive.format_tail():
        handle_tail(LogTail(pod.attempt_number, tail_text))
    manifest = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {
            "name": build_archive_name(app.name, app.uid, pod.attempt_number),
            "namespace": app.metadata.namespace,
            "labels": labels.build_attempt_labels(app.name, app.uid, pod.attempt_number),
            "ownerReferences": [app.object_reference | {"controller": True}],
        },
        "immutable": True,
        **archive.encode(),
    }
    try:
        await client.create_object(manifest, KubeStruct)
    except KubeApiError as error:
        if error.reason != "AlreadyExists":
            raise


def _strip_kubelet_error(log: bytes) -> bytes:
    """Remove a last line without a timestamp: the error of a stream whose container has been removed."""
    last_line_start = log.rfind(b"\n", 0, -1) + 1
    return (
        log if not last_line_start or TIMESTAMP_PATTERN.match(log, last_line_start) else log[:last_line_start]
    )


def _truncate_to_limits(log: bytes) -> bytes:
    """Return a suffix of `log` within `MAX_LOG_BYTES` that compresses to at most `MAX_COMPRESSED_BYTES`."""
    content = log[-MAX_LOG_BYTES:]
    while (compressed_size := len(compress_log(content))) > MAX_COMPRESSED_BYTES:
        # The margin of 5% makes one iteration enough for a log that compresses evenly.
        content = content[-int(0.95 * len(content) * MAX_COMPRESSED_BYTES / compressed_size) :]
    return content
