"""Computes the status fields that lead to a run's output: `history` and `logTail`.

Unlike the other fields, these may change after the app has finished, since its driver pod terminates later.
"""

from contextlib import suppress

import msgspec
from msgspec.structs import replace

from sparkish.controller.config import HistoryConfig
from sparkish.controller.state.snapshot import AttemptResources
from sparkish.controller.state.termination import SUCCEEDED, SUSPENDED
from sparkish.controller.types.objects import SparkishApp
from sparkish.controller.types.status import AppStatus, HistoryStatus, LogTail, truncate_message
from sparkish.model.history_layout import RunKey
from sparkish.pod.config import HistoryTarget
from sparkish.wire.manager import Outcome

_NO_HISTORY_ERROR = (
    "The driver keeps no history: its image is of release 0.1.0, or the attempt began before "
    "history.location was set."
)


def build_history_target(history: HistoryConfig, app: SparkishApp) -> HistoryTarget:
    run_key = RunKey.from_metadata(app.metadata.creation_timestamp, app.name, app.uid)
    return HistoryTarget(history.location, run_key.build_path(app.metadata.namespace), history.endpoint)


def update_history_status(status: AppStatus, resources: AttemptResources | None) -> AppStatus:
    """Return `status` with the URL of the run's history, and the latest error that its driver reported."""
    if resources is None:
        return status
    history, config = status.history, resources.snapshot.config.history
    if history is None:
        if config is None or resources.snapshot.app.status.is_finished:
            return status
        target = build_history_target(config, resources.snapshot.app)
        history = HistoryStatus(f"{target.location}/{target.run_path}")
    error = _get_reported_error(resources, history.error)
    return replace(
        status, history=history if error is None else replace(history, error=truncate_message(error))
    )


def _get_reported_error(resources: AttemptResources, stored_error: str) -> str | None:
    """Return the driver's error, an empty string if its uploads succeed, or None if it has not reported."""
    if (pod := resources.driver_pod) and (terminated := pod.main_container.state.terminated):
        with suppress(msgspec.DecodeError):
            error = msgspec.json.decode(terminated.message, type=Outcome).history_error
            # The outcome of a driver that keeps no history has no error either.
            if error or stored_error != _NO_HISTORY_ERROR:
                return error
    if session := resources.driver_session:
        return session.history_error if session.hello.keeps_history else _NO_HISTORY_ERROR
    return None


def is_log_tail_due(status: AppStatus, log_tail: LogTail) -> bool:
    """Return whether `log_tail` is of an attempt that has failed, and is newer than the one in `status`."""
    attempt = status.attempt
    if attempt is None or (status.log_tail and status.log_tail.attempt >= log_tail.attempt):
        return False
    if log_tail.attempt < attempt.number:
        return status.failures > 0
    return attempt.end_reason not in ("", SUCCEEDED.reason, SUSPENDED.reason)
