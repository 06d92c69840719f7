"""Keeps a driver's history up to date from the pod's first process, which outlives a killed script.

The script's process only writes to pipes and to the scratch volume, so slow storage never blocks it.
"""

import os
import re
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from sparkish.model.history_layout import FORMAT_VERSION, AttemptRecord, format_attempt_directory_name
from sparkish.pod.config import HISTORY_SECRET_DIR, POD_NAME_VARIABLE, SCRATCH_DIR, HistoryTarget, PodConfig
from sparkish.pod.operator_client import send_operator_request
from sparkish.pod.output_capture import MAX_BUFFERED_BYTES, OutputCapture
from sparkish.settings.launch_context import launch_context
from sparkish.wire import manager

UPLOAD_INTERVAL_SECONDS = 2.0
# The interval while the buffer is filling quickly, which also bounds the request rate.
_MIN_UPLOAD_INTERVAL_SECONDS = 0.25
_EARLY_UPLOAD_BYTES = MAX_BUFFERED_BYTES // 8
# Within a pod's default grace period of 30 s. The app's outcome has been reported by then.
FINAL_UPLOAD_TIMEOUT_SECONDS = 15.0
# Applies instead if the location is already known to fail.
_FAILING_UPLOAD_TIMEOUT_SECONDS = 1.0
_REPORT_TIMEOUT_SECONDS = 3.0
_MAX_ERROR_LENGTH = 500
_MAX_MESSAGE_LENGTH = 2000
_SPOOL_DIRECTORY = f"{SCRATCH_DIR}/history"
# These would be combined with the access key in the history's Secret, although they belong to the app's.
_APP_KEY_VARIABLES = ("AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3")


class HistoryUploader:
    """Create it before the fork. The child then calls `configure_child`, and the parent `start_upload`.

    The main thread writes `_record`, and the upload thread `_error`.
    """

    def __init__(self, config: PodConfig, target: HistoryTarget) -> None:
        self._config = config
        self._target = target
        self._capture = OutputCapture()
        self._record = AttemptRecord(
            version=FORMAT_VERSION, pod_name=os.environ[POD_NAME_VARIABLE], started_at=time.time()
        )
        # The error of the latest upload, or empty if it succeeded.
        self._error = ""
        self._has_ended = threading.Event()
        self._upload_thread = threading.Thread(target=self._upload_until_ended, daemon=True)

    def configure_child(self) -> None:
        self._capture.close_in_child()
        launch_context.history_spool_directory = _SPOOL_DIRECTORY

    def start_upload(self, is_script_started: Callable[[], bool]) -> None:
        self._capture.start_relay()
        self._upload_thread.start()
        threading.Thread(target=self._report_errors, args=(is_script_started,), daemon=True).start()

    def end_record(self, exit_code: int, message: str) -> None:
        """Start the final upload. `exit_code` is negative if the script was killed by that signal."""
        self._capture.stop_relay()
        if exit_code < 0:
            message = f"The script was killed by signal {-exit_code} ({signal.strsignal(-exit_code)})"
        message = message[:_MAX_MESSAGE_LENGTH]
        self._record = replace(self._record, ended_at=time.time(), exit_code=exit_code, message=message)
        self._has_ended.set()

    def wait_for_upload(self) -> str:
        """Wait for the final upload, and return why it failed, or an empty string."""
        timeout_seconds = _FAILING_UPLOAD_TIMEOUT_SECONDS if self._error else FINAL_UPLOAD_TIMEOUT_SECONDS
        self._upload_thread.join(timeout_seconds)
        if self._upload_thread.is_alive():
            return self._error or f"The final upload did not finish within {timeout_seconds:g} s."
        return self._error

    def _upload_until_ended(self) -> None:
        writer = None
        while True:
            # Also before the first upload, whose imports would compete for CPU with the script's start.
            self._wait_for_next_upload()
            record = self._record
            try:
                if writer is None:
                    _configure_credentials()
                    # Imported here, after the fork, so that the script's process does not load it.
                    from sparkish.pod.history_writer import HistoryWriter

                    name = format_attempt_directory_name(self._config.attempt, record.started_at)
                    writer = HistoryWriter(self._target, name, self._capture.buffer, Path(_SPOOL_DIRECTORY))
                writer.write_changes(record)
                self._error = ""
            except Exception as error:  # Each storage library has its own exception types.
                # Printable ASCII, whose JSON always fits in the termination message.
                self._error = re.sub(r"[^ -~]", " ", f"{type(error).__name__}: {error}"[:_MAX_ERROR_LENGTH])
            if record.ended_at is not None:
                return

    def _wait_for_next_upload(self) -> None:
        deadline = time.monotonic() + UPLOAD_INTERVAL_SECONDS
        while not self._has_ended.wait(_MIN_UPLOAD_INTERVAL_SECONDS) and time.monotonic() < deadline:
            if not self._error and self._capture.buffer.byte_count >= _EARLY_UPLOAD_BYTES:
                return

    def _report_errors(self, is_script_started: Callable[[], bool]) -> None:
        """Tell the operator when uploads start to fail, and when they recover."""
        reported_error = ""
        response_types = (manager.AttemptActive, manager.Rejection)
        while not self._has_ended.wait(UPLOAD_INTERVAL_SECONDS):
            error = self._error
            # The operator keeps the report with the script's connection.
            if bool(error) != bool(reported_error) and is_script_started():
                with suppress(OSError):
                    messages = [manager.HistoryReport(error)]
                    send_operator_request(
                        self._config, "driver", messages, response_types, _REPORT_TIMEOUT_SECONDS
                    )
                    reported_error = error


def _configure_credentials() -> None:
    """Add the keys of the chart's `history.secretName` to the environment of this process only."""
    # Hidden entries belong to the kubelet.
    variables = {path.name: path.read_text().strip() for path in Path(HISTORY_SECRET_DIR).glob("[!.]*")}
    if "AWS_ACCESS_KEY_ID" in variables:
        for name in _APP_KEY_VARIABLES:
            os.environ.pop(name, None)
    # With botocore's own five attempts, an unreachable server would be noticed only after half a minute.
    os.environ |= {"AWS_MAX_ATTEMPTS": "2"} | variables
