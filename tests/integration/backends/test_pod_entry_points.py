"""The driver and executor pods' entry points as local processes, against a fake operator on loopback."""

import os
import signal
import socket
import socketserver
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import SimpleQueue

import msgspec
import pytest

from sparkish.launch.stderr_marker import MARK_STDERR_VARIABLE
from sparkish.pod import config as pod_config
from sparkish.wire import manager
from sparkish.wire.identity import MANAGER_IDENTITY, Credentials, Identity
from sparkish.wire.tls.certificate_authority import CertificateAuthority
from sparkish.wire.transport.blocking import BlockingChannel
from tests.e2e.support.wheels import write_wheel
from tests.polling import wait_until

# Redirects the container's fixed paths to `directory`. It is a `sitecustomize` module, because the executor's
# entry point calls `execv`, and the new interpreter needs the same paths.
SITE_CUSTOMIZATION = """
from sparkish.pod import config
config.SECRET_DIR = {directory!r}
config.SCRATCH_DIR = config.SECRET_DIR + "/scratch"
config.HISTORY_SECRET_DIR = config.SECRET_DIR + "-history"
config.TERMINATION_LOG = config.SECRET_DIR + "/termination-log"
"""
# Makes every probe of the operator fail while the file `partitioned` exists, and shortens the fence's times.
FENCE_CUSTOMIZATION = """
import os
from sparkish.pod import fencing
fencing.PROBE_INTERVAL_SECONDS, fencing.PAUSE_TIMEOUT_SECONDS = 0.02, 0.1
for name in ("can_reach_operator", "check_attempt"):
    def probe(self, real_probe=getattr(fencing.NetworkProbes, name)):
        return None if os.path.exists(config.SECRET_DIR + "/partitioned") else real_probe(self)
    setattr(fencing.NetworkProbes, name, probe)
"""
RESOURCES = {"spark.executor.instances": "1", "spark.executor.cores": "1", "spark.executor.memory": "512m"}


class FakeOperator(socketserver.ThreadingTCPServer):
    """Starts every driver at once, assigns executors to it, and records its messages by type."""

    daemon_threads = True

    def __init__(self, directory):
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.directory = directory
        self.authority = CertificateAuthority.create()
        self.credentials = Credentials(str(self.write_credentials(MANAGER_IDENTITY)), MANAGER_IDENTITY)
        self.driver_hellos = SimpleQueue()
        self.latest_messages = {}
        self.start_message = manager.StartApplication(1, {"node": None})
        self.attempt_response = manager.AttemptActive()
        self.progress_response = None

    def write_credentials(self, identity):
        directory = self.directory / identity.role
        directory.mkdir()
        for name, content in self.authority.issue_certificate(identity).items():
            (directory / name).write_bytes(content)
        return directory

    def finish_request(self, request, client_address):
        with suppress(OSError), self.credentials.server_context.wrap_socket(request, True) as connection:
            channel = BlockingChannel(connection, manager.ToManager)
            while True:
                message = channel.receive_message()
                self.latest_messages[type(message)] = message
                if reply := self.build_reply(message):
                    channel.send(reply)

    def build_reply(self, message):
        match message:
            case manager.DriverHello():
                self.driver_hellos.put(message)
                return self.start_message
            case manager.CheckAttempt() | manager.HistoryReport():
                return self.attempt_response
            case manager.Progress():
                return self.progress_response
            case manager.ExecutorHello():
                hello = self.driver_hellos.get(timeout=90)
                return manager.ExecutorAssignment(hello.address, "node", None, hello.pinned_packages)
            case manager.Outcome():
                return manager.OutcomeRecorded()
        return None


@pytest.fixture
def operator(tmp_path):
    with FakeOperator(tmp_path) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def start_pod(operator):
    def start_pod(role, variables=None, customization="", **config_fields):
        directory = operator.write_credentials(Identity("uid", 1, role))
        config = pod_config.PodConfig(
            app_name="app",
            app_uid="uid",
            attempt=1,
            manager_address=f"127.0.0.1:{operator.server_address[1]}",
            resources=RESOURCES,
            conf={"spark.ui.enabled": "false"},
            **config_fields,
        )
        (directory / "scratch").mkdir()
        (directory / pod_config.CONFIG_FILE).write_bytes(msgspec.json.encode(config))
        (directory / "sitecustomize.py").write_text(
            SITE_CUSTOMIZATION.format(directory=str(directory)) + customization
        )
        environment = os.environ | {
            "KUBERNETES_SERVICE_HOST": "",
            "PYTHONPATH": str(directory),
            pod_config.POD_IP_VARIABLE: "127.0.0.1",
            pod_config.POD_NAME_VARIABLE: role,
            pod_config.NODE_NAME_VARIABLE: "node",
            pod_config.EXECUTOR_ID_VARIABLE: "1",
            pod_config.CORES_VARIABLE: "1",
            MARK_STDERR_VARIABLE: "1",
            **(variables or {}),
        }
        command = [sys.executable, "-m", f"sparkish.pod.{role}"]
        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        process = cleanup.enter_context(
            subprocess.Popen(command, env=environment, text=True, stdin=subprocess.DEVNULL, **pipes)
        )
        cleanup.callback(process.terminate)
        return process

    with ExitStack() as cleanup:
        yield start_pod


def test_job_runs_on_an_executor_pod_with_the_drivers_pip_packages(start_pod, operator, tmp_path):
    source = (
        "import sys, pyspark\n"
        "sc = pyspark.SparkContext()\n"
        "print(sc.master, sys.argv[1:], sc.range(1).map(lambda _: __import__('greeting').TEXT).collect())"
    )
    config_fields = {"source": source, "arguments": ["a"], "pip": [str(write_wheel(tmp_path))]}
    driver = start_pod("driver", **config_fields)
    start_pod("executor", **config_fields)

    stdout, stderr = driver.communicate(timeout=90)

    assert stdout == "k8s://kubernetes.default.svc ['a'] ['hello from a wheel']\n", stderr
    final_usage = operator.latest_messages[manager.Progress].usage
    assert operator.latest_messages[manager.Outcome] == manager.Outcome(0, "finished", usage=final_usage)
    assert operator.latest_messages[manager.Progress].jobs_succeeded == 1
    (pin,) = operator.latest_messages[manager.DriverHello].pinned_packages
    assert pin.startswith("greeting==")


@pytest.mark.parametrize(
    ("config_fields", "exit_code", "cause", "message_fragment"),
    [
        ({"source": "1 / 0"}, 1, "exception", "ZeroDivisionError"),
        ({"source": "raise SystemExit(3)"}, 3, "exit-code", "exited with code 3"),
        ({"source": "import os; os._exit(4)"}, 4, "exit-code", "exited with code 4"),
        ({"source": "raise SystemExit('x' * 9000)"}, 1, "exit-code", "x ... x"),
        ({"main_file": "/missing.py"}, 1, "main-file", "spec.mainApplicationFile"),
        ({"source": "pass", "files": ["/missing.txt"]}, 1, "dependencies", "spec.deps.files"),
    ],
)
def test_failure_is_sent_to_the_operator_and_written_to_the_termination_log(
    start_pod, operator, tmp_path, config_fields, exit_code, cause, message_fragment
):
    driver = start_pod("driver", **config_fields)
    driver.communicate(timeout=90)

    outcome = operator.latest_messages[manager.Outcome]
    assert (driver.returncode, outcome.exit_code, outcome.cause) == (exit_code, exit_code, cause)
    assert message_fragment in outcome.message
    assert (tmp_path / "driver/termination-log").read_bytes() == msgspec.json.encode(outcome)


def test_stderr_is_marked_and_sigterm_is_forwarded_to_the_script(start_pod, operator):
    driver = start_pod("driver", source="import sys, time; print('ready', file=sys.stderr); time.sleep(600)")
    assert driver.stderr.readline() == "\x1fready\n"

    driver.terminate()

    assert driver.wait(90) == 128 + signal.SIGTERM
    assert manager.Outcome not in operator.latest_messages


def test_script_gets_one_sigterm_from_the_kubelet_and_the_operators_rejection(start_pod, operator):
    source = (
        "import signal, time, pyspark\n"
        "signals = []\n"
        "signal.signal(signal.SIGTERM, lambda *_: signals.append(1))\n"
        "print('ready', flush=True)\n"
        "while not signals: time.sleep(0.01)\n"
        "try: pyspark.SparkContext().range(1).count()\n"
        "finally: print(len(signals))"
    )
    driver = start_pod("driver", source=source)
    assert driver.stdout.readline() == "ready\n"

    operator.progress_response = manager.Rejection("Killed")
    driver.terminate()

    stdout, stderr = driver.communicate(timeout=90)
    assert (stdout, "The operator has ended this attempt: Killed" in stderr) == ("1\n", True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("last_statements", "expected_exit_code"),
    [
        # A call through `PyDLL` holds the GIL.
        ("ctypes.PyDLL(None).system(b'echo ready; exec sleep 100')", 128 + signal.SIGTERM),
        (
            "signal.signal(signal.SIGTERM, lambda *_: time.sleep(0.5) or sys.exit(3))\n"
            "print('ready', flush=True)\n"
            "time.sleep(600)",
            3,
        ),
    ],
)
def test_recording_of_sigterm_has_a_timeout_but_the_scripts_handler_has_none(
    start_pod, last_statements, expected_exit_code
):
    source = (
        "import ctypes, signal, sys, time, pyspark\n"
        "conf = pyspark.SparkConf().set('spark.ui.enabled', 'true').set('spark.ui.port', '0')\n"
        f"pyspark.SparkContext(conf=conf)\n{last_statements}"
    )
    customization = "from sparkish.pod import script_process\nscript_process._SIGTERM_TIMEOUT_SECONDS = 0\n"
    driver = start_pod("driver", customization=customization, source=source)
    assert driver.stdout.readline() == "ready\n"

    driver.terminate()

    assert driver.wait(90) == expected_exit_code


def test_recording_installs_no_sigterm_handler_in_a_pod(start_pod):
    source = (
        "import os, pyspark\n"
        "from sparkish.util.sigterm_watcher import is_sigterm_handled\n"
        "conf = pyspark.SparkConf().set('spark.ui.enabled', 'true').set('spark.ui.port', '0')\n"
        "pyspark.SparkContext(conf=conf)\n"
        "raise SystemExit(3 if is_sigterm_handled(os.getpid()) else 0)"
    )
    assert start_pod("driver", source=source).wait(90) == 0


def test_script_can_create_a_process_group(start_pod):
    driver = start_pod("driver", source="import os; os.setpgrp(); print(os.getpgrp() == os.getpid())")

    assert driver.communicate(timeout=90) == ("True\n", "")


def assert_terminated_without_outcome(driver, operator):
    assert driver.wait(90) == 128 + signal.SIGTERM
    assert manager.Outcome not in operator.latest_messages
    assert not (operator.directory / "driver/termination-log").exists()


def test_sigterm_before_admission_reports_no_outcome(start_pod, operator):
    operator.start_message = None
    driver = start_pod("driver", source="pass")
    operator.driver_hellos.get(timeout=90)

    driver.terminate()

    assert_terminated_without_outcome(driver, operator)


def test_sigterm_during_the_imports_is_not_lost(start_pod, operator):
    # With a handler that does nothing, the signal is lost as it is in a container's first process.
    customization = """
import os, signal, sys
signal.signal(signal.SIGTERM, lambda *_: None)
def send_sigterm(event, arguments):
    if event == "import" and arguments[0] == "sparkish.pod.program":
        os.kill(os.getpid(), signal.SIGTERM)
sys.addaudithook(send_sigterm)
"""
    operator.start_message = None

    assert_terminated_without_outcome(start_pod("driver", None, customization, source="pass"), operator)


def test_sigterm_during_pip_kills_it_and_reports_no_outcome(start_pod, operator):
    with socket.create_server(("127.0.0.1", 0)) as package_server:
        package_server.settimeout(90)
        url = f"http://127.0.0.1:{package_server.getsockname()[1]}/greeting-1-py3-none-any.whl"
        variables = {"no_proxy": "*", "PIP_TIMEOUT": "600"}
        driver = start_pod("driver", variables, source="pass", pip=[url])
        with package_server.accept()[0] as download:
            driver.terminate()

            assert_terminated_without_outcome(driver, operator)
            download.settimeout(90)
            while download.recv(4096):
                pass


def is_process_stopped(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("T")


@pytest.fixture
def paused_driver(start_pod, operator):
    """A partitioned driver whose script and subprocess are stopped. The script exits when it is continued."""
    source = (
        "import os, signal, subprocess, time\n"
        "child = subprocess.Popen(['cat'], stdin=subprocess.PIPE)\n"
        "signal.signal(signal.SIGCONT, lambda *_: os._exit(7))\n"
        "print(os.getpid(), child.pid, flush=True)\n"
        "while True: time.sleep(0.01)"
    )
    operator.start_message.is_retryable = True
    with socket.create_server(("127.0.0.1", 0)) as api_server:
        api_server.settimeout(90)
        host, port = api_server.getsockname()
        variables = {"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": str(port)}
        driver = start_pod("driver", variables, FENCE_CUSTOMIZATION, source=source)
        pids = driver.stdout.readline().split()
        # The fence closes a probe's connection once it has succeeded.
        with api_server.accept()[0] as probe:
            probe.recv(1)
    (operator.directory / "driver/partitioned").touch()
    assert driver.stderr.readline().startswith("Paused the script")
    wait_until(lambda: all(map(is_process_stopped, pids)), "the script and its subprocess to stop")
    return driver


def test_paused_script_continues_if_its_attempt_is_still_active(paused_driver, operator):
    (operator.directory / "driver/partitioned").unlink()

    assert paused_driver.wait(90) == 7


def test_paused_script_of_an_ended_attempt_is_killed(paused_driver, operator):
    operator.attempt_response = manager.Rejection("DriverLost")

    (operator.directory / "driver/partitioned").unlink()

    assert_terminated_without_outcome(paused_driver, operator)


def test_sigterm_kills_a_paused_script(paused_driver, operator):
    paused_driver.terminate()

    assert_terminated_without_outcome(paused_driver, operator)


def test_executor_whose_connection_to_the_driver_is_reset_reports_it(start_pod, operator, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        proxy.settimeout(90)
        driver_address = f"127.0.0.1:{proxy.getsockname()[1]}"
        operator.driver_hellos.put(manager.DriverHello(manager.PROTOCOL_VERSION, driver_address))
        executor = start_pod("executor", source="pass")
        # The probe, and then the agent's connection, whose unread data makes the close a reset.
        for _ in range(2):
            with proxy.accept()[0] as connection:
                connection.recv(1)

    assert executor.wait(90) == 1
    outcome = msgspec.json.decode((tmp_path / "executor/termination-log").read_bytes(), type=manager.Outcome)
    assert outcome.cause == "driver-unreachable"
    assert driver_address in outcome.message
