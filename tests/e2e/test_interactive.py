"""`sparkish connect` and `sparkish shell` on a real cluster."""

import json
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from subprocess import PIPE

import pytest
import yaml

from sparkish.cli.kube.client import ClusterClient
from sparkish.cli.kube.port_forward import connect_to_pod
from sparkish.interactive.protocol import CONNECT_PORT, CONTROL_PORT, Connection, Hello, Rejection
from tests import shell_terminal
from tests.checkout import ROOT
from tests.e2e.support.api_proxy import serve_api_proxy
from tests.e2e.support.apps import App
from tests.e2e.support.kube import Kube, get_name
from tests.e2e.support.nodes import enter_cluster_network
from tests.e2e.support.notebook import open_notebook
from tests.e2e.support.releases import EXECUTOR_IMAGE, TAG
from tests.polling import wait_until
from tests.shell_terminal import CTRL_D, open_shell

# One task slot, so a job can run only after a cancelled task has ended.
APP_OPTIONS = ("--name", "app", "--num-executors", "1", "--executor-cores", "100m", "--driver-cores", "50m")
IMPORTS = "import time; from pyspark.sql import SparkSession, functions as F"


@contextmanager
def start_connect(kube, *options, launcher=("-m", "sparkish")):
    """Yield the process of `sparkish connect`."""
    command = [sys.executable, *launcher, "connect", *kube.flags, *options]
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()
            print(process.stderr.read())


def read_url(process):
    url = process.stdout.readline().strip()
    assert re.fullmatch(r"sc://localhost:\d+/;token=[0-9a-f]{64}", url)
    return url


def connect_notebook(notebook, url):
    assert notebook.run_cell(f"{IMPORTS}\nspark = SparkSession.builder.remote({url!r}).getOrCreate()") == ""


def test_piped_shell_runs_in_a_driver_pod_and_ends_its_app(kube):
    source = """import os, sys
sc.range(4).map(lambda x: x * x).sum(), os.environ["SPARKISH_POD_NAME"]
print("warning", file=sys.stderr)
sys.exit(3)
"""
    result = kube.run_sparkish("shell", "--cluster", *APP_OPTIONS, stdin=source, check=False)
    app = App(kube, "app")
    assert (result.returncode, result.stdout) == (3, f"(14, {app.status['driverPod']!r})\n"), result.stderr
    assert result.stderr.endswith("warning\n")
    assert "code 3" in app.wait_for_failure()["message"]


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_notebook_runs_queries_and_cancels_a_job_only_with_the_token(kube, nodes, tmp_path):
    app = App(kube, "app")
    with open_notebook(tmp_path) as notebook, start_connect(kube, *APP_OPTIONS) as process:
        assert notebook.run_cell("import sparkish").startswith("ModuleNotFoundError")
        url = read_url(process)
        connect_notebook(notebook, url)
        address, token = url.split(";token=")
        for invalid_url in (address, f"{address};token={token[::-1]}"):
            cell = f"print(SparkSession.builder.remote({invalid_url!r}).create().range(1).count())"
            assert "token is missing or wrong" in notebook.run_cell(cell)

        query = "SELECT id % 2, sum(id) FROM range(10) GROUP BY 1 ORDER BY 1"
        assert notebook.run_cell(f"print(spark.sql({query!r}).toPandas().values)") == "[[ 0 20]\n [ 1 25]]"
        cell = """def get_pod_name(_):
    import os
    return os.environ["SPARKISH_POD_NAME"]
print(spark.range(1).select(F.udf(get_pod_name)("id")).first()[0])"""
        udf_pod_name = notebook.run_cell(cell)
        (executor_pod,) = app.list_pods("executor")
        assert udf_pod_name == get_name(executor_pod)
        cell = "print(spark.range(12_000_000).toPandas()['id'].sum())"
        assert notebook.run_cell(cell) == str(sum(range(12_000_000)))

        def run_in_executor(*command):
            return kube.run_kubectl("exec", get_name(executor_pod), "--", *command, check=False)

        notebook.start_cell("""def block(_):
    import os, pathlib
    pathlib.Path("/var/sparkish/pid").write_text(str(os.getpid()))
    time.sleep(3600)
spark.range(0, 1, 1, 1).select(F.udf(block)("id")).collect()""")
        worker_pid = wait_until(lambda: run_in_executor("cat", "/var/sparkish/pid").stdout, "the task")
        assert run_in_executor("test", "-e", f"/proc/{worker_pid}").returncode == 0
        notebook.interrupt_cell()
        assert notebook.wait_for_cell().startswith("KeyboardInterrupt")
        wait_until(lambda: run_in_executor("test", "-e", f"/proc/{worker_pid}").returncode, "the task's end")
        assert (
            notebook.run_cell("print(spark.range(1).select(F.udf(lambda _: 'next')('id')).first()[0])")
            == "next"
        )

        cluster = ClusterClient(kube.kubeconfig, None, kube.namespace)
        for request in ("attach", "stop"):
            connection = Connection(connect_to_pod(cluster, app.status["driverPod"], CONTROL_PORT))
            connection.send_message(Hello(token[::-1], request))
            assert isinstance(connection.receive_message(), Rejection)
            assert connection.receive_message() is None
        assert notebook.run_cell("print(spark.range(3).count())") == "3"

        pod_ip, scheduler_port = app.status["attempt"]["driverAddress"].split(":")
        with enter_cluster_network():
            socket.create_connection((pod_ip, int(scheduler_port)), timeout=30).close()
            for port in (CONNECT_PORT, CONTROL_PORT):
                with pytest.raises(ConnectionRefusedError):
                    socket.create_connection((pod_ip, port), timeout=30)

        (secret,) = (item for item in kube.list_objects("secrets") if "-token-" in get_name(item))
        assert secret["metadata"]["ownerReferences"][0]["uid"] == app.get_object()["metadata"]["uid"]
        assert get_name(secret) not in json.dumps(executor_pod["spec"])
        assert token not in json.dumps(kube.list_objects("sparkishapps,pods,jobs,configmaps,events"))

        process.terminate()
        assert (process.wait(60), process.stdout.read()) == (128 + signal.SIGTERM, "")
        assert token not in app.wait_for_output() + process.stderr.read()


@pytest.mark.slow
def test_session_survives_broken_connections_and_a_restart_of_the_command(kube, tmp_path):
    proxied_kube = Kube(str(tmp_path / "kubeconfig"), kube.namespace)
    with open_notebook(tmp_path) as notebook, serve_api_proxy(kube, proxied_kube.kubeconfig) as proxy:
        with start_connect(proxied_kube, *APP_OPTIONS) as process:
            connect_notebook(notebook, url := read_url(process))
            notebook.run_cell("spark.range(5).createTempView('numbers')")
            notebook.start_cell("""def wait_for_file(n):
    import os
    print("task started", flush=True)
    while not os.path.exists("/var/sparkish/resume"):
        time.sleep(0.1)
    return n + 7
print(spark.range(0, 1, 1, 1).select(F.udf(wait_for_file)("id")).first()[0])""")
            executor_name = get_name(wait_until(lambda: App(kube, "app").list_pods("executor"))[0])
            wait_until(lambda: "task started" in kube.run_kubectl("logs", executor_name, check=False).stdout)
            proxy.cut_connections("reset")
            kube.run_kubectl("exec", executor_name, "--", "touch", "/var/sparkish/resume")
            assert notebook.wait_for_cell() == "7"
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 128 + signal.SIGINT
            assert "sparkish connect --name app" in process.stderr.read()

        result = kube.run_sparkish("connect", "--name", "app", "--executor-memory", "2g", check=False)
        assert result.returncode == 1 and "started with other options" in result.stderr
        patch = "from sparkish.interactive import protocol; protocol.PYTHON_VERSION = '3.99'"
        launcher = ("-c", f"{patch}; from sparkish.cli.main import main; main()")
        with start_connect(kube, *APP_OPTIONS, launcher=launcher) as process:
            assert read_url(process) == url
            assert any("this command runs on 3.99" in line for line in process.stderr)
            assert notebook.run_cell("print(spark.table('numbers').count())") == "5"


@pytest.mark.slow
def test_session_survives_an_oversized_result_and_is_forwarded_after_a_resume(kube, tmp_path):
    app = App(kube, "app")
    with open_notebook(tmp_path) as notebook, start_connect(kube, *APP_OPTIONS) as process:
        connect_notebook(notebook, url := read_url(process))
        cell = "print(len(spark.range(0, {}, 1, 8).selectExpr('id', '{}').toArrow()))"
        assert notebook.run_cell(cell.format(1_200_000, 'repeat("x", 1000 + id % 2)')) == "1200000"
        # Each is just below the limit, so the driver must have released the memory of the previous one.
        for _ in range(3):
            query = "spark.range(0, 30_000_000, 1, 1).select(F.rand())"
            assert notebook.run_cell(f"print(len({query}.toArrow()))") == "30000000"
        assert "maxResultSize" in notebook.run_cell(cell.format(80_000_000, "rand()"))
        assert notebook.run_cell("print(spark.range(3).count())") == "3"

        old_pod_name = app.status["driverPod"]
        app.patch_spec(suspend=True)
        wait_until(lambda: app.status["state"] == "Suspended", "the suspension")
        app.patch_spec(suspend=False)
        wait_until(lambda: app.status.get("driverPod", old_pod_name) != old_pod_name, "a new driver")
        assert "SESSION_CHANGED" in notebook.run_cell("spark.range(3).count()")
        connect_notebook(notebook, url)
        assert notebook.run_cell("print(spark.range(3).count())") == "3"


@pytest.mark.slow
def test_idle_session_scales_to_zero_and_then_completes(kube, tmp_path):
    """The session also stays without executors for longer than `startTimeoutSeconds`."""
    app, manifest_path = App(kube, "app"), tmp_path / "session.yaml"
    timeout_keys = ("executorIdleTimeout", "cachedExecutorIdleTimeout", "shuffleTracking.timeout")
    spec = {"sparkConf": {f"spark.dynamicAllocation.{key}": "1s" for key in timeout_keys}}
    header = {"apiVersion": "sparkish.io/v1alpha1", "kind": "SparkishApp", "metadata": {"name": "batch"}}
    manifest_path.write_text(json.dumps({**header, "spec": spec}))
    query = "print(totals.agg(F.sum('total')).first()[0])"
    with (
        open_notebook(tmp_path) as notebook,
        start_connect(kube, *APP_OPTIONS, "--idle-timeout", "25s", manifest_path) as process,
    ):
        connect_notebook(notebook, read_url(process))
        notebook.run_cell("""numbers = spark.range(1000).repartition(3)
totals = numbers.groupBy(F.col("id") % 7).agg(F.sum("id").alias("total")).cache()""")
        assert notebook.run_cell(query) == "499500"
        wait_until(lambda: not app.list_pods("executor"), "the removal of the executor")
        assert notebook.run_cell(query) == "499500"
        wait_until(lambda: not app.list_pods("executor"), "the removal of the new executor")
        app.patch_spec(startTimeoutSeconds=5)
        assert process.wait(90) == 0
        assert "ended after 25 s without a request" in app.wait_for_output()


@pytest.mark.slow
def test_failed_start_is_diagnosed(kube):
    options = ("--conf", "spark.kubernetes.node.selector.disk=missing")
    with start_connect(kube, *APP_OPTIONS, *options) as process:
        assert any("Unschedulable" in line for line in process.stderr)
        process.terminate()
        assert App(kube, "app").wait_for_failure()["reason"] == "Killed"

    result = kube.run_sparkish("connect", *APP_OPTIONS, "--py-files", "local:///missing.zip", check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert "previous session app has ended" in result.stderr and "missing.zip" in result.stderr


@pytest.mark.slow
def test_shell_on_a_terminal(kube, tmp_path):
    flags = Kube(str(tmp_path / "kubeconfig"), kube.namespace).flags
    with serve_api_proxy(kube, tmp_path / "kubeconfig") as proxy:
        with open_shell(tmp_path, "--cluster", *flags, *APP_OPTIONS) as terminal:
            shell_terminal.check_editing(terminal)
            shell_terminal.check_cancellation(terminal, "sc.range(1, numSlices=1).foreach(block)")
            shell_terminal.check_dataframes(terminal)

            terminal.type_keys("for index in range(200): print(index * 1001); time.sleep(0.01)\r\r")
            terminal.read_until("\n1001\r\n")
            proxy.cut_connections("reset")
            assert terminal.read_until(">>> ").split() == [str(index * 1001) for index in range(2, 200)]
            terminal.type_keys("print(6 * 9); time.sleep(10); is_done = True\r")
            terminal.read_until("54")
            terminal.hang_up()
            terminal.process.wait(60)

        options = ("--cluster", *flags, "--name", "app")
        with open_shell(tmp_path, *options) as first_terminal, open_shell(tmp_path, *options) as terminal:
            first_terminal.read_until("another client has attached")
            assert terminal.run_statement("triple(5), is_done") == "(15, True)\n"
            terminal.type_keys(CTRL_D)
            assert terminal.process.wait(60) == 0
    App(kube, "app").wait_for_output()


@pytest.mark.slow
def test_shell_detaches_from_a_suspended_session(kube, tmp_path):
    with open_shell(tmp_path, "--cluster", *kube.flags, *APP_OPTIONS) as terminal:
        assert terminal.run_statement("6 * 7").endswith("42\n")
        App(kube, "app").patch_spec(suspend=True)
        terminal.read_until("was suspended, so its variables are lost")
        assert terminal.process.wait(60) == 1


@pytest.mark.slow
def test_shell_without_the_sql_extra_times_out_under_the_documented_role(kube, nodes, tmp_path):
    image = f"localhost/without-sql:{TAG}"
    (tmp_path / "Dockerfile").write_text(
        f"""FROM {EXECUTOR_IMAGE}
        USER 0
        RUN python -m pip uninstall --yes duckdb grpcio pyspark-client
        USER 65532"""
    )
    nodes.build_image(image, tmp_path)
    role = yaml.safe_load(
        re.search(r"```yaml\n(.*?)```", (ROOT / "docs/interactive.md").read_text(), re.S)[1]
    )
    kube.apply_objects(role)
    kube.run_kubectl("create", "serviceaccount", "analyst")
    account = f"--serviceaccount={kube.namespace}:analyst"
    kube.run_kubectl("create", "rolebinding", "analyst", f"--role={get_name(role)}", account)
    kubeconfig = yaml.safe_load(kube.run_kubectl("config", "view", "--minify", "--flatten").stdout)
    kubeconfig["users"][0]["user"] = {"token": kube.run_kubectl("create", "token", "analyst").stdout.strip()}
    (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))

    flags = Kube(str(tmp_path / "kubeconfig"), kube.namespace).flags
    with open_shell(
        tmp_path, "--cluster", *flags, *APP_OPTIONS, "--image", image, "--idle-timeout", "8"
    ) as terminal:
        assert terminal.run_statement("sc.range(4).sum(), 'spark' in dir()").endswith("(6, False)\n")
        terminal.read_until("ended after 8 s without input")
        assert terminal.process.wait(60) == 0
    App(kube, "app").wait_for_output()
