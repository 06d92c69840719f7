"""Runs Airflow's API server and scheduler on loopback, and calls its REST API."""

import json
import os
import signal
import sys
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.e2e.support.kube import run_command
from tests.e2e.support.tools import install_airflow
from tests.polling import wait_until
from tests.servers.processes import LOOPBACK, choose_port, is_listening, run_server

LOGICAL_DATE = "2025-03-04"
_RUN_ID = "test"
_TIMEOUT_SECONDS = 200


@dataclass(frozen=True)
class Airflow:
    """A client for the one run that each DAG has in a test."""

    url: str
    home: Path

    def send_request(self, path, body=None, method=None):
        request = urllib.request.Request(
            f"{self.url}/api/v2/dags/{path}",
            data=body and json.dumps(body).encode(),
            headers={"Content-Type": "application/json"},
            method=method,
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return json.load(response)

    def trigger_dag(self, dag_id):
        body = {"dag_run_id": _RUN_ID, "logical_date": f"{LOGICAL_DATE}T00:00:00Z"}
        self.send_request(f"{dag_id}/dagRuns", body)

    def clear_task(self, dag_id, task_id):
        body = {"dag_run_id": _RUN_ID, "task_ids": [task_id], "dry_run": False, "only_failed": False}
        self.send_request(f"{dag_id}/clearTaskInstances", body)

    def fail_task(self, dag_id, task_id):
        path = f"{dag_id}/dagRuns/{_RUN_ID}/taskInstances/{task_id}"
        self.send_request(path, {"new_state": "failed"}, "PATCH")

    def read_log(self, dag_id, task_id, try_number=1):
        """Return the JSON lines of a try's log so far."""
        path = self.home / f"logs/dag_id={dag_id}/run_id={_RUN_ID}/task_id={task_id}/attempt={try_number}.log"
        return path.read_text() if path.exists() else ""

    def wait_for_log(self, dag_id, task_id, text, try_number=1):
        wait_until(
            lambda: text in self.read_log(dag_id, task_id, try_number),
            f"{text!r} in try {try_number} of {task_id}, under {self.home}",
            _TIMEOUT_SECONDS,
        )

    def wait_for_outcome(self, dag_id, task_id):
        """Return the final state of the task, and its number of tries."""

        def get_outcome():
            task = self.send_request(f"{dag_id}/dagRuns/{_RUN_ID}/taskInstances/{task_id}")
            is_final = task["state"] in ("success", "failed", "upstream_failed")
            return is_final and (task["state"], task["try_number"])

        return wait_until(get_outcome, f"the outcome of {task_id}, under {self.home}", _TIMEOUT_SECONDS)


@contextmanager
def run_airflow(home, kubeconfig):
    """Run the DAGs in `home`/dags, with `sparkish` on `PATH`. Yield an `Airflow`."""
    bin_directory, port = install_airflow(), choose_port()
    url = f"http://{LOOPBACK}:{port}"
    environment = {
        **os.environ,
        "PATH": os.pathsep.join((str(bin_directory), os.path.dirname(sys.executable), os.environ["PATH"])),
        "KUBECONFIG": str(kubeconfig),
        "NO_PROXY": LOOPBACK,
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__API__BASE_URL": url,
        "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW__CORE__PARALLELISM": "4",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "true",
        "AIRFLOW__SCHEDULER__USE_JOB_SCHEDULE": "false",
    }
    airflow = bin_directory / "airflow"
    run_command(airflow, "db", "migrate", env=environment)
    run_command(airflow, "dags", "reserialize", env=environment)
    options = {"stop_signal": signal.SIGTERM, "env": environment}
    api_command = [airflow, "api-server", "--host", LOOPBACK, "--port", port]
    with (
        run_server(api_command, home / "api.log", lambda: is_listening(port), **options),
        run_server(
            [airflow, "scheduler", "--skip-serve-logs"], home / "scheduler.log", lambda: True, **options
        ),
    ):
        yield Airflow(url, home)
