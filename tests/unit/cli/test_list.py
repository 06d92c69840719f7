"""`sparkish list`, and the commands that take a schedule's name, against a fake API server."""

import json

import pytest
from click.testing import CliRunner

from sparkish.cli.main import main
from tests.unit.fake_api_server import Response, serve_responses, write_kubeconfig


def build_object(name, day, status, **fields):
    metadata = {
        "name": name,
        "namespace": "default",
        "uid": name,
        "creationTimestamp": f"2020-01-0{day}T00:00:00Z",
    }
    return {"metadata": metadata, **({"status": status} if status else {}), **fields}


FAILED_STATUS = {
    "state": "Failed",
    "progress": "2/8",
    "startTime": "2020-01-01T00:00:00Z",
    "completionTime": "2020-01-01T00:03:20Z",
    "conditions": [{"type": "Finished", "status": "True", "reason": "\x1b[2J\n"}],
}
RUNNING_STATUS = {
    "state": "Running",
    "executors": {"ready": 1, "desired": 2},
    "driverPod": "pod",
    "attempt": {"driverAddress": "address"},
}
APPS = [
    build_object("a-running", 3, RUNNING_STATUS),
    build_object("b-failed", 1, FAILED_STATUS),
    build_object("c-new", 2, None),
]
SCHEDULE = build_object(
    "nightly",
    1,
    {"nextScheduleTime": "2030-01-01T02:00:00Z", "conditions": [{"type": "Ready", "reason": "Scheduled"}]},
    kind="ScheduledSparkishApp",
    spec={"schedule": "@daily", "timeZone": "UTC"},
)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Lists one app per page. Its `schedule_response` answers every request for schedules."""

    def build_response(request):
        resource = request.path.rpartition("/")[2]
        if resource == "sparkishapps":
            index = int(request.query.get("continue", 0))
            metadata = {"continue": str(index + 1)} if index + 1 < len(APPS) else {}
            return Response({"metadata": metadata, "items": [APPS[index]]})
        return {
            "scheduledsparkishapps": server.schedule_response,
            "events": Response({"items": []}),
            "log": Response(b"2030-01-01T00:00:00.000000001Z output\n"),
        }.get(resource, Response({"message": "not found"}, 404))

    with serve_responses(build_response) as server:
        server.schedule_response = Response({"metadata": {}, "items": [SCHEDULE]})
        monkeypatch.setenv("KUBECONFIG", write_kubeconfig(tmp_path / "config", server.url))
        yield server


def invoke_sparkish(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def test_tables_have_every_page_with_the_newest_app_last_and_no_control_characters(server):
    assert [line.split()[:-1] for line in invoke_sparkish("list").stdout.splitlines()] == [
        ["SCHEDULE", "STATE", "PERIOD", "TIMEZONE", "ACTIVE", "LAST", "NEXT"],
        ["nightly", "Scheduled", "@daily", "UTC", "0", "-", "2030-01-01T02:00:00Z"],
        [],
        ["NAME", "STATE", "REASON", "EXECUTORS", "PROGRESS", "DURATION"],
        ["b-failed", "Failed", "\\x1b[2J\\n", "-", "2/8", "3m20s"],
        ["c-new", "Pending", "-", "-", "-", "-"],
        ["a-running", "Running", "-", "1/2", "-", "-"],
    ]


def test_filters_select_apps_in_all_namespaces(server):
    filters = ("-l", "team=a", "--schedule=nightly", "--state=running", "--state=Failed")
    assert (
        invoke_sparkish("list", "-A", *filters, "-o", "name").stdout
        == "default/b-failed\ndefault/a-running\n"
    )
    assert {(request.path, request.query["labelSelector"]) for request in server.requests} == {
        ("/apis/sparkish.io/v1alpha1/sparkishapps", "team=a,sparkish.io/schedule-name=nightly")
    }
    result = invoke_sparkish("list", "--state=queued")
    assert (result.stdout, result.stderr) == ("", "No matching apps in the namespace default.\n")


def test_json_has_the_whole_objects(server):
    output = invoke_sparkish("list", "-o", "json").stdout
    assert (json.loads(output)["items"], "\x1b" in output) == ([SCHEDULE, *APPS[1:], APPS[0]], False)


@pytest.mark.parametrize("response", [Response(b"404 page not found", 404), Response({"message": "no"}, 403)])
def test_missing_or_forbidden_schedules_are_omitted(server, response):
    server.schedule_response = response
    assert invoke_sparkish("list").stdout.startswith("NAME ")
    assert "There is no SparkishApp nightly" in invoke_sparkish("status", "nightly").stderr


def test_name_of_a_schedule_gives_its_state_and_the_log_of_its_latest_run(server):
    status = invoke_sparkish("status", "nightly").stdout
    assert "State:     Scheduled\nPeriod:    @daily (UTC)\nNext run:  2030-01-01T02:00:00Z\n" in status
    assert status.endswith("Run:       a-running: Running\nOutput:    sparkish logs nightly\n")
    logs = invoke_sparkish("logs", "nightly")
    assert (logs.stdout, logs.stderr) == (
        "output\n",
        "The latest run of the schedule nightly is a-running.\n",
    )
    kill = invoke_sparkish("kill", "nightly")
    assert (kill.exit_code, "nightly is a schedule" in kill.stderr) == (1, True)


@pytest.mark.parametrize("command", ["kill", "status", "logs"])
def test_empty_app_name_is_rejected(server, command):
    result = invoke_sparkish(command, "")
    assert (result.exit_code, result.stderr, server.requests) == (1, "Error: The app's name is empty.\n", [])
