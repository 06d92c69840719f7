"""The report of a task whose worker died."""

import pkgutil
import signal
from types import SimpleNamespace

from sparkish_agent.workers.crash_reports import CrashReporter

# A module from each package whose frames are on the stack of a running task.
ENGINE_MODULES = [
    "sparkish.api.rdd.rdd",
    "sparkish.compute.task.runner",
    "sparkish.storage.formats.text",
    "sparkish_agent.blocks.cache_client",
    "sparkish_agent.executor",
    "sparkish_agent.isolation.process_state",
    "sparkish_agent.workers.worker",
]


def test_the_traceback_of_a_crash_has_only_the_frames_of_user_code(tmp_path):
    user_frame = '  File "/home/me/sparkish/examples/job.py", line 7 in parse\n'
    engine_paths = ["<frozen runpy>", *(pkgutil.resolve_name(name).__file__ for name in ENGINE_MODULES)]
    crash_path = tmp_path / "crash"
    crash_path.write_text(user_frame + "".join(f'  File "{path}", line 1 in run\n' for path in engine_paths))
    config = SimpleNamespace(description="executor 1", get_crash_report_path=lambda _: str(crash_path))
    report = CrashReporter(config).build_report(5, 0, -signal.SIGSEGV)
    assert (report.task_id, report.traceback) == (5, user_frame)
    assert "SIGSEGV" in report.summary
