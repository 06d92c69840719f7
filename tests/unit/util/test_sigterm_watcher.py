"""`SigtermWatcher` in a process whose descriptors or threads prevent a part of its setup."""

import signal
import subprocess
import sys

PREAMBLE = """\
import os, resource, signal, threading, time
from sparkish.util.sigterm_watcher import SigtermWatcher

watcher = SigtermWatcher(lambda: os.write(1, b"callback"))

def set_closed_wakeup_fd():
    _, write_fd = os.pipe()
    os.set_blocking(write_fd, False)
    signal.set_wakeup_fd(write_fd)
    os.close(write_fd)

"""
RAISE_SIGTERM = "signal.raise_signal(signal.SIGTERM)\ntime.sleep(60)"


def run_script(*lines):
    command = [sys.executable, "-W", "ignore", "-c", PREAMBLE + "\n".join(lines)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.stderr == ""
    return result.returncode, result.stdout


def test_sigterm_ends_a_process_at_its_limit_of_open_files():
    return_code, output = run_script(
        "watcher.enable()", "resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))", RAISE_SIGTERM
    )
    assert return_code in (-signal.SIGTERM, 128 + signal.SIGTERM)
    assert output == "callback"


def test_sigterm_is_handled_if_the_program_has_closed_its_wakeup_descriptor():
    result = run_script("set_closed_wakeup_fd()", "watcher.enable()", RAISE_SIGTERM)
    assert result == (-signal.SIGTERM, "callback")


def test_sigterm_ends_a_forked_child_if_the_program_has_closed_its_wakeup_descriptor():
    assert run_script(
        "watcher.enable()",
        "set_closed_wakeup_fd()",
        "if not os.fork(): signal.raise_signal(signal.SIGTERM); os._exit(0)",
        "print(os.waitstatus_to_exitcode(os.wait()[1]))",
    ) == (0, f"{-signal.SIGTERM}\n")


def test_enable_and_disable_on_another_thread_leave_the_default_action():
    assert run_script(
        "for target in watcher.enable, watcher.disable:",
        "    thread = threading.Thread(target=target); thread.start(); thread.join()",
        RAISE_SIGTERM,
    ) == (-signal.SIGTERM, "")
