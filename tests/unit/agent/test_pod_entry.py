"""`python -m sparkish.pod.executor`, up to the point where the agent reads the pod's configuration."""

import os
import subprocess
import sys

import pytest

# Each interpreter runs this at its start. In the second one, it replaces the reading of the pod's files.
SITE_CUSTOMIZATION = """
import os, signal, sys

if sys.orig_argv[1:] == ["-m", "sparkish_agent", "--pod"]:
    from sparkish.pod import bootstrap

    def read_pod_config():
        print(os.getpid(), flush=True)
        if os.environ["SIGNAL_TIME"] == "after the imports":
            os.kill(os.getpid(), signal.SIGTERM)
        os._exit(3)

    bootstrap.read_pod_config = read_pod_config
    if os.environ["SIGNAL_TIME"] == "during the imports":
        os.kill(os.getpid(), signal.SIGTERM)
"""


@pytest.mark.parametrize(
    ("signal_time", "expected_exit_code", "reads_config"),
    [("never", 3, True), ("during the imports", 0, False), ("after the imports", 0, True)],
)
def test_the_pod_command_becomes_the_agent_and_exits_cleanly_on_sigterm(
    tmp_path, signal_time, expected_exit_code, reads_config
):
    (tmp_path / "sitecustomize.py").write_text(SITE_CUSTOMIZATION)
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "SIGNAL_TIME": signal_time}
    command = [sys.executable, "-m", "sparkish.pod.executor"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
    assert (process.returncode, output) == (expected_exit_code, f"{process.pid}\n" if reads_config else "")
