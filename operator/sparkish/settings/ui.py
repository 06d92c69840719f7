"""Settings of console progress, the web view and the event log."""

from collections.abc import Mapping

from sparkish.settings import runtime
from sparkish.settings.setting import Setting, make_int_parser, make_optional_parser, parse_boolean


def _parse_port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise ValueError("expected a port number, or 0 for any free port")
    return int(text)


SHOW_PROGRESS = Setting(
    "spark.ui.showConsoleProgress",
    parse_boolean,
    "true",
    "Whether to show the progress of long jobs on standard error: bars on a terminal, lines otherwise.",
)
UI_ENABLED = Setting(
    "spark.ui.enabled",
    make_optional_parser(parse_boolean),
    "",
    "Whether to serve the live web view on loopback. Unset: true in a driver pod, and false elsewhere.",
)
UI_PORT = Setting(
    "spark.ui.port",
    _parse_port,
    "4040",
    "The web view's port; 0 selects a free one. If the port is in use, the next 16 are tried.",
)
RETAINED_JOBS = Setting(
    "spark.ui.retainedJobs",
    make_int_parser(1),
    "1000",
    "The number of jobs that the web view and the status tracker retain.",
)
RETAINED_STAGES = Setting(
    "spark.ui.retainedStages",
    make_int_parser(1),
    "1000",
    "The number of stage attempts that the web view and the status tracker retain.",
)
RETAINED_TASKS = Setting(
    "spark.ui.retainedTasks",
    make_int_parser(1),
    "120000",
    "The number of tasks that the web view retains for its timeline. Its totals include evicted tasks.",
)
RETAINED_QUERIES = Setting(
    "spark.sql.ui.retainedExecutions",
    make_int_parser(1),
    "200",
    "The number of ended DataFrame queries that the web view retains.",
)
EVENT_LOG_ENABLED = Setting(
    "spark.eventLog.enabled",
    make_optional_parser(parse_boolean),
    "",
    "Whether to write an event log for `sparkish report`. Unset: true if `spark.eventLog.dir` is set.",
)
EVENT_LOG_DIR = Setting(
    "spark.eventLog.dir",
    make_optional_parser(str),
    "",
    "The directory or storage URL under which each application creates its event log directory.",
)


def is_web_view_enabled(conf: Mapping[str, str]) -> bool:
    is_enabled = UI_ENABLED.read(conf)
    return runtime.MASTER.read(conf).startswith("k8s") if is_enabled is None else is_enabled


def is_recording_enabled(conf: Mapping[str, str]) -> bool:
    return is_web_view_enabled(conf) or is_event_log_enabled(conf)


def is_event_log_enabled(conf: Mapping[str, str]) -> bool:
    is_enabled = EVENT_LOG_ENABLED.read(conf)
    return EVENT_LOG_DIR.read(conf) is not None if is_enabled is None else is_enabled
