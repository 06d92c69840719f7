"""A driver pod's entry point writes its history, as a local process, and the CLI reads it."""

import os
import signal
import socket
import subprocess
import sys
import textwrap
from datetime import UTC, datetime

import msgspec
import pytest

from sparkish.cli.history.reader import HistoryReader
from sparkish.model.history_layout import RunKey
from sparkish.pod.config import HistoryTarget
from sparkish.ui.event_log.reader import EventLogReader
from sparkish.wire import manager
from tests.integration.backends import test_pod_entry_points
from tests.polling import wait_until

operator, start_pod = test_pod_entry_points.operator, test_pod_entry_points.start_pod

RUN_PATH = RunKey(datetime(2030, 1, 2, 3, 4, 5, tzinfo=UTC), "app", "uid").build_path("team")
# A loaded machine may need longer than the default for the storage library's import.
UPLOADER_CUSTOMIZATION = """
from sparkish.pod import history_uploader
history_uploader.UPLOAD_INTERVAL_SECONDS, history_uploader.FINAL_UPLOAD_TIMEOUT_SECONDS = 0.05, 80
"""
WAIT_FOR_FILE = "import os, time\nwhile not os.path.exists({!r}): time.sleep(0.01)\n"


@pytest.fixture
def location(tmp_path):
    (tmp_path / "history").mkdir()
    return tmp_path / "history"


@pytest.fixture
def start_driver(start_pod, location):
    def start_driver(source, location=location, endpoint="", customization="", variables=None, **fields):
        return start_pod(
            "driver",
            variables,
            UPLOADER_CUSTOMIZATION + customization,
            source=textwrap.dedent(source),
            history=HistoryTarget(str(location), RUN_PATH, endpoint),
            **fields,
        )

    return start_driver


def run_cli(command, location, *arguments):
    command = [sys.executable, "-m", "sparkish", command, "-n", "team", "--history", location, *arguments]
    result = subprocess.run([*command, "app"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def find_attempt(location, conf=None):
    runs = HistoryReader(str(location), conf or {}).list_runs("team", "app")
    return next((attempt for run in runs for attempt in run.list_attempts()), None)


def read_log(location, conf=None):
    attempt = find_attempt(location, conf)
    return b"".join(attempt.iter_log_lines()).decode() if attempt else ""


def read_termination_message(tmp_path):
    return msgspec.json.decode((tmp_path / "driver/termination-log").read_bytes(), type=manager.Outcome)


def test_history_has_the_output_of_python_c_code_and_subprocesses(start_driver, location, operator):
    driver = start_driver(
        """
        import ctypes, subprocess, sys
        print("python", flush=True)
        subprocess.run(["echo", "subprocess"])
        print("warning", file=sys.stderr)
        # This process keeps the pipes open after the script's exit.
        wait_until_closed = "import select; poll = select.poll(); poll.register(1, 0); poll.poll()"
        subprocess.Popen([sys.executable, "-c", wait_until_closed])
        ctypes.CDLL(None).printf(b"C, without a newline")
        sys.exit(3)
        """
    )
    stdout, stderr = driver.communicate(timeout=90)

    assert (driver.returncode, stdout) == (3, "python\nsubprocess\nC, without a newline"), stderr
    result = run_cli("logs", location)
    assert result.stdout == stdout and "\nwarning\n" in result.stderr
    assert find_attempt(location).read_record().exit_code == 3
    assert operator.latest_messages[manager.DriverHello].keeps_history


def test_output_of_a_subprocess_is_relayed_until_the_outcome_is_reported(
    start_driver, location, operator, tmp_path, monkeypatch
):
    def build_reply(message, build_original_reply=operator.build_reply):
        if isinstance(message, manager.Outcome):
            (tmp_path / "exited").touch()
            wait_until((tmp_path / "printed").exists)
        return build_original_reply(message)

    monkeypatch.setattr(operator, "build_reply", build_reply)
    command = f"cd {tmp_path}; until [ -e exited ]; do sleep 0.01; done; echo late; touch printed"
    driver = start_driver(f"import subprocess; subprocess.Popen({command!r}, shell=True)")

    assert driver.communicate(timeout=90)[0] == read_log(location) == "late\n"


def test_each_context_has_an_event_log_besides_the_scripts_own(start_driver, location, tmp_path):
    source = f"""
        from pyspark import SparkConf, SparkContext
        SparkContext(appName="first", conf=SparkConf().set("spark.eventLog.dir", "{tmp_path}/own")).stop()
        SparkContext(appName="second", conf=SparkConf().set("spark.eventLog.enabled", "false")).stop()
        raise KeyError("after both")
    """
    start_driver(source).communicate(timeout=90)

    def read_events(url):
        return [event for batch in EventLogReader(url, {}).read_batches() for event in batch]

    first_events, second_events = map(read_events, find_attempt(location).list_event_log_urls())
    assert first_events == read_events(f"{tmp_path}/own")
    assert (first_events[0].name, second_events[0].name) == ("first", "second")
    assert "after both" in second_events[-1].error
    result = run_cli("report", location, "-o", tmp_path / "report.html")
    assert "SparkContext 2 of 2" in result.stderr and (tmp_path / "report.html").exists()


def test_failure_before_the_script_starts_is_in_the_history(start_driver, location):
    start_driver("pass", files=["/missing.txt"]).communicate(timeout=90)

    assert "spec.deps.files" in read_log(location)
    assert "spec.deps.files" in find_attempt(location).read_record().message


def test_first_process_completes_the_history_of_a_killed_script(start_driver, location):
    driver = start_driver("import os; print('last words', flush=True); os.kill(os.getpid(), 9)")
    driver.communicate(timeout=90)

    assert driver.returncode == 137
    assert read_log(location) == "last words\n"
    assert find_attempt(location).read_record().exit_code == -signal.SIGKILL


def test_log_is_uploaded_while_the_script_runs_and_survives_the_loss_of_the_container(start_driver, location):
    driver = start_driver("import os, time; print(os.getpid(), flush=True); time.sleep(600)")
    script_pid = int(wait_until(lambda: read_log(location)))

    driver.kill()
    os.kill(script_pid, signal.SIGKILL)

    result = run_cli("logs", location)
    assert result.stdout == f"{script_pid}\n" and "no end for this attempt" in result.stderr


def test_failing_location_is_reported_and_then_receives_the_whole_log(
    start_driver, location, operator, tmp_path
):
    location.rmdir()
    driver = start_driver("print('early', flush=True)\n" + WAIT_FOR_FILE.format(f"{tmp_path}/stop"))
    assert "No volume" in wait_until(lambda: operator.latest_messages.get(manager.HistoryReport)).error

    location.mkdir()
    wait_until(lambda: not operator.latest_messages[manager.HistoryReport].error)
    (tmp_path / "stop").touch()
    driver.communicate(timeout=90)

    assert read_log(location) == "early\n"
    assert read_termination_message(tmp_path).history_error == ""


def test_hung_server_neither_blocks_a_chatty_script_nor_delays_its_outcome(start_driver, operator, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as hung_server:
        driver = start_driver(
            "import os\nfor _ in range(40): os.write(1, b'x' * 999_999 + b'\\n')",
            "s3://bucket",
            f"http://127.0.0.1:{hung_server.getsockname()[1]}",
            # The final wait starts only once the operator has acknowledged the outcome.
            customization="history_uploader.FINAL_UPLOAD_TIMEOUT_SECONDS = 0.1",
            variables={"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret"},
        )
        stdout, stderr = driver.communicate(timeout=90)

    assert (driver.returncode, len(stdout)) == (0, 40_000_000)
    assert operator.latest_messages[manager.Outcome].cause == "finished"
    assert "history of this attempt is missing" in stderr
    assert "did not finish" in read_termination_message(tmp_path).history_error


@pytest.mark.slow
@pytest.mark.parametrize("has_secret", [True, False])
def test_upload_uses_the_historys_secret_which_the_script_does_not_get(
    start_driver, s3_server, s3_bucket, tmp_path, has_secret
):
    if has_secret:
        (secret_directory := tmp_path / "driver-history").mkdir()
        (secret_directory / "AWS_ACCESS_KEY_ID").write_text(f"{s3_server.access_key}\n")
        (secret_directory / "AWS_SECRET_ACCESS_KEY").write_text(s3_server.secret_key)
    variables = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"), "app")
    source = "import os; print(os.environ['AWS_ACCESS_KEY_ID'])"
    driver = start_driver(source, f"s3://{s3_bucket}", s3_server.endpoint, variables=variables)
    stdout, _ = driver.communicate(timeout=90)

    assert (driver.returncode, stdout) == (0, "app\n")
    assert read_log(f"s3://{s3_bucket}", s3_server.conf) == ("app\n" if has_secret else "")
    assert ("S3 denied put_object" in read_termination_message(tmp_path).history_error) != has_secret
