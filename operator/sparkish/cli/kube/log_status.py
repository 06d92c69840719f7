"""Formats `status.logTail` and `status.history` for `sparkish status`."""

from collections.abc import Iterator

from sparkish.cli.kube.app_status import get_diagnosis
from sparkish.cli.kube.client import KubeObject
from sparkish.launch.stderr_marker import STDERR_MARKER

# This many last characters identify the end of a log.
_COMPARED_LENGTH = 200


def describe_run_record(app: KubeObject) -> Iterator[tuple[str, str]]:
    """Yield the `(label, text)` rows of the last lines of a failed attempt, and of the app's history."""
    status = app.get("status", {})
    if log_tail := status.get("logTail"):
        # The reason of a crash already quotes the lines that the kubelet has kept.
        diagnosis = (get_diagnosis(app) or "").replace(STDERR_MARKER.decode(), "")
        if not ("\n" in diagnosis and diagnosis.endswith(log_tail["text"][-_COMPARED_LENGTH:])):
            yield "Log", f"The last lines of attempt {log_tail['attempt']}:\n{log_tail['text']}"
    if history := status.get("history"):
        error = f"\nMissing or incomplete. {history['error']}" if history.get("error") else ""
        yield "History", history["url"] + error


def is_history_error_shown(app: KubeObject, event: KubeObject) -> bool:
    """Return whether `event` only repeats the row of `status.history.error`."""
    return event["reason"] == "HistoryUnavailable" and "error" in app.get("status", {}).get("history", {})
