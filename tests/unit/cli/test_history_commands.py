"""`sparkish logs`, `report`, `history` and `status` with a history location and a fake API server."""

import gzip
import itertools
import json
import shutil
import time
from datetime import UTC, datetime
from unittest.mock import Mock

import pytest
from click.testing import CliRunner

from sparkish.cli.main import main
from sparkish.controller.types.archived_log import ArchivedLog
from sparkish.controller.types.history_location import build_location_config_map
from sparkish.model.history_layout import RunKey
from tests.checkout import ROOT
from tests.unit.fake_api_server import Response, serve_responses, write_kubeconfig

FIXTURE_DIRECTORY = ROOT / "tests/fixtures/history/version_1"
TIMESTAMP = b"2030-01-01T00:00:00.000000000Z "


class FakeNamespace:
    """The objects of the namespace `team`, by path, and its history location."""

    def __init__(self, location):
        self.location = location
        self.responses = {"pods": {"items": [], "metadata": {}}, "events": {"items": []}}
        self.publish_locations(location)

    def build_response(self, request):
        response = self.responses.get(request.path.partition("/namespaces/team/")[2])
        if response is None:
            return Response({"kind": "Status", "message": "not found"}, 404)
        return response if isinstance(response, Response) else Response(response)

    def publish_locations(self, *locations):
        items = [build_location_config_map("team", str(location), "") for location in locations]
        self.responses["configmaps"] = {"items": items, "metadata": {}}

    def add_app(self, attempt_number=1, reason_message="failed", **status):
        finished = {"type": "Finished", "status": "True", "reason": "NonZeroExit", "message": reason_message}
        self.responses["sparkishapps/etl"] = {
            "metadata": {"name": "etl", "uid": "bbbbbbbb-1"},
            "status": {
                "driverPod": f"pod-{attempt_number}",
                "attempt": {"number": attempt_number, "driverAddress": "a"},
                "conditions": [finished],
                "history": {"url": "s3://logs/team/etl/run"},
                **status,
            },
        }

    def add_archive(self, lines, is_truncated, attempt_number=1):
        content = b"".join(TIMESTAMP + line for line in lines.splitlines(keepends=True))
        archive = ArchivedLog(f"pod-{attempt_number}", content, is_truncated, 1)
        self.responses[f"configmaps/etl-bbbbbbbb-{attempt_number}-log"] = archive.encode()

    def add_attempt(self, log, run_id="bbbbbbbb", day=2, name="etl", number=1, started_at=1, **record):
        run_path = RunKey(datetime(2030, 1, day, tzinfo=UTC), name, run_id).build_path("team")
        directory = self.location / run_path / f"attempt-{number}-{started_at}"
        directory.mkdir(parents=True)
        record = {
            "version": 1,
            "podName": f"pod-{number}",
            "startedAt": 0,
            "endedAt": 5,
            "exitCode": 7,
        } | record
        (directory / "attempt.json").write_text(json.dumps(record))
        (directory / "driver-000001.log.gz").write_bytes(gzip.compress(log))
        return directory


@pytest.fixture
def namespace(tmp_path):
    return FakeNamespace(tmp_path / "history")


@pytest.fixture
def run_command(namespace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with serve_responses(namespace.build_response) as server:
        write_kubeconfig(tmp_path / "config", server.url)
        kubeconfig = json.loads((tmp_path / "config").read_text())
        kubeconfig["contexts"][0]["context"]["namespace"] = "team"
        (tmp_path / "config").write_text(json.dumps(kubeconfig))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
        yield lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_format_version_1_is_read_by_the_name_of_the_run_or_its_schedule(namespace, run_command, tmp_path):
    shutil.copytree(FIXTURE_DIRECTORY, namespace.location)

    for name in ("etl", "etl-20300102-030400"):
        result = run_command("logs", name)
        assert result.stdout == "output\n" and result.stderr.endswith("\nKeyError: 'a'\n")
    assert run_command("logs", "etl-20300102-030500").exit_code == 1
    assert run_command("history").stdout == "etl\n"
    row = " ".join(run_command("history", "etl").stdout.splitlines()[1].split())
    assert row.startswith("0123abcd etl-20300102-030400 2 2030-01-02T03:04:06Z 1 min")
    assert row.endswith("failed: KeyError: 'a'")
    # A project's directory may have the app's name.
    (tmp_path / "etl").mkdir()
    assert run_command("report", "etl").stdout == "app-1.html\n"
    assert "has no SparkContext 2" in run_command("report", "--spark-context=2", "etl").stderr


def test_reused_name_selects_the_newest_run_and_its_last_attempt(namespace, run_command):
    namespace.add_attempt(b"old\n", "cccccccc", day=1)
    namespace.add_attempt(b"replaced pod\n", number=9, started_at=99)
    namespace.add_attempt(b"ninth\n", number=9, started_at=100)
    namespace.add_attempt(b"tenth\n", number=10)

    result = run_command("logs", "etl")
    assert result.stdout == "tenth\n" and "`sparkish history etl` lists all 2 runs" in result.stderr
    assert run_command("logs", "etl", "--attempt=9").stdout == "ninth\n"
    assert run_command("logs", "etl", "--run=cccccccc").stdout == "old\n"
    assert run_command("logs", "etl", "--follow").exit_code == 7
    assert "It has: 9, 10" in run_command("logs", "etl", "--attempt=3").stderr
    assert "has no run dddddddd" in run_command("logs", "etl", "--run=dddddddd").stderr
    assert "cccccccc" not in run_command("history", "etl", "--limit=1").stdout


def test_existing_app_never_shows_an_earlier_app_of_its_name(namespace, run_command):
    namespace.add_attempt(b"old\n", "cccccccc", day=1)
    namespace.add_app()

    result = run_command("logs", "etl")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "only earlier apps" in run_command("report", "etl").stderr


def test_attempt_is_read_from_its_pod_or_else_its_archive_or_else_the_history(namespace, run_command):
    namespace.add_app(attempt_number=2)
    assert "its driver pod has been deleted" in run_command("logs", "etl", "--attempt=1").stderr
    assert "Its latest is 2" in run_command("logs", "etl", "--attempt=3").stderr
    namespace.add_attempt(b"history\n")
    assert run_command("logs", "etl", "--attempt=1").stdout == "history\n"
    namespace.add_archive(b"archive\n", is_truncated=False)
    assert run_command("logs", "etl", "--attempt=1").stdout == "archive\n"
    namespace.responses["pods"]["items"] = [{"metadata": {"name": "pod-1", "creationTimestamp": ""}}]
    namespace.responses["pods/pod-1/log"] = Response(TIMESTAMP + b"pod\n")
    assert run_command("logs", "etl", "--attempt=1").stdout == "pod\n"


@pytest.mark.parametrize(
    ("archived_lines", "expected_output", "has_warning"),
    [(b"1\n2\n3\n4\n5\n6\n7\n8\n", "12345678", False), (b"8\n9\n", "12345689", True)],
)
def test_archive_completes_a_history_that_lacks_its_end(
    namespace, run_command, archived_lines, expected_output, has_warning
):
    namespace.add_app()
    namespace.add_attempt(b"1\n2\n3\n4\n5\n6\n", endedAt=None, exitCode=None)
    namespace.add_archive(archived_lines, is_truncated=True)

    result = run_command("logs", "etl")
    assert (result.stdout.replace("\n", ""), "may be missing" in result.stderr) == (
        expected_output,
        has_warning,
    )


def test_unreadable_history_falls_back_to_the_archive_with_a_warning(namespace, run_command):
    namespace.add_app()
    namespace.add_attempt(b"history\n", version=2)
    namespace.add_archive(b"cut\nend\n", is_truncated=True)

    result = run_command("logs", "etl")
    assert result.stdout == "end\n" and "format version 2 requires a newer Sparkish" in result.stderr


def test_expired_and_damaged_segments_are_reported(namespace, run_command):
    directory = namespace.add_attempt(b"kept\n")
    (directory / "driver-000001.log.gz").rename(directory / "driver-000002.log.gz")
    (directory / "driver-000003.log.gz").write_text("not gzip")

    result = run_command("logs", "etl")
    assert (result.stdout, result.exit_code) == ("kept\n", 1)
    assert "has expired" in result.stderr and "driver-000003.log.gz: Not a gzipped file" in result.stderr


def test_every_published_location_is_searched_unless_it_could_leak_credentials(namespace, run_command):
    namespace.add_attempt(b"found\n")
    namespace.publish_locations("abfss://logs@account.invalid", "/missing", namespace.location)

    result = run_command("logs", "etl")
    assert result.stdout == "found\n" and "If you trust it, pass it with --history" in result.stderr


def test_published_endpoint_cannot_send_an_environment_variable(namespace, run_command, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "test")
    requests = []
    with serve_responses(lambda request: requests.append(request.path) or Response({}, 403)) as server:
        endpoint = server.url + "/${env.AWS_SECRET_ACCESS_KEY}"
        namespace.responses["configmaps"]["items"] = [
            build_location_config_map("team", "s3://logs", endpoint)
        ]

        result = run_command("history")

    assert requests == []
    assert "is not a plain URL" in result.stderr


def test_history_option_replaces_a_forbidden_discovery(namespace, run_command):
    namespace.add_attempt(b"found\n")
    namespace.responses["configmaps"] = Response({"kind": "Status", "message": "forbidden"}, 403)

    assert "pass it with --history" in run_command("logs", "etl").stderr
    assert run_command("logs", "etl", "--history", namespace.location).stdout == "found\n"


@pytest.mark.parametrize(("exit_code", "should_wait"), [(-9, False), (None, True)])
def test_report_waits_for_a_heartbeat_only_if_the_attempt_has_no_end(
    namespace, run_command, tmp_path, monkeypatch, exit_code, should_wait
):
    segment = namespace.add_attempt(b"", exitCode=exit_code) / "contexts/1/app-1/events-000001.jsonl.gz"
    segment.parent.mkdir(parents=True)
    segment.write_bytes(gzip.compress(b'{"type": "SparkishEventLog", "version": 2}\n'))
    clock = Mock(time=time.time, monotonic=itertools.count().__next__)
    monkeypatch.setattr("sparkish.ui.event_log.reader.time", clock)

    assert run_command("report", "etl", "-o", str(tmp_path / "report.html")).exit_code == 0
    assert clock.sleep.called == should_wait


def test_report_of_an_attempt_without_a_context_gives_its_outcome(namespace, run_command):
    namespace.add_attempt(b"", message="pip failed.")
    assert (
        "no event log, which starts with its SparkContext (failed: pip" in run_command("report", "etl").stderr
    )


@pytest.mark.parametrize("reason_message", ["KeyError", "Pod was OOMKilled.\nloading\n\x1flast line"])
def test_status_shows_the_last_lines_once_and_the_historys_error(namespace, run_command, reason_message):
    namespace.add_app(
        reason_message=reason_message,
        logTail={"attempt": 1, "text": "loading\nlast line"},
        history={"url": "s3://logs/run", "error": "Access Denied"},
    )
    output = run_command("status", "etl").stdout
    assert output.count("loading") == 1 and "Missing or incomplete. Access Denied" in output
