"""`sparkish submit`, `status` and `logs`, and the nightly example that is built on them."""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import pytest

from tests.checkout import ROOT
from tests.e2e.support.apps import App, build_manifest
from tests.e2e.support.releases import OPERATOR_IMAGE
from tests.e2e.support.wheels import write_wheel
from tests.polling import wait_until

SMALL_EXECUTOR_FLAGS = ("--num-executors=1", "--executor-cores=100m", "--executor-memory=512m")
PRINT_DIGEST = """
import hashlib
from pyspark import SparkContext, SparkFiles
digest = lambda name: hashlib.sha256(open(SparkFiles.get(name), "rb").read()).hexdigest()
print(SparkContext().parallelize(["data.bin"], 1).map(digest).first())
"""


@pytest.fixture
def write_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_file(name, text):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(text))
        return name

    return write_file


def test_script_runs_with_its_modules_and_only_its_output_goes_to_stdout(kube, write_file):
    write_file("maths/__init__.py", "from factor import FACTOR\ndef scale_value(x): return x * FACTOR")
    write_file("factor.py", "FACTOR = 3")
    write_file("elsewhere/extra.py", "NAME = 'extra'")
    write_file("notes.txt", "notes")
    script = """
        import os, sys
        from pyspark import SparkContext, SparkFiles
        import extra, maths

        def run_task(x):
            print("task output")
            return maths.scale_value(x), extra.NAME, open(SparkFiles.get("notes.txt")).read(), os.environ["A"]

        print(SparkContext().parallelize([2], 1).map(run_task).first(), sys.argv[1:])
        print("driver stderr", file=sys.stderr)
    """
    options = ("--py-files=elsewhere/extra.py", "--files=notes.txt", "--env=A=$(HOME)")
    result = kube.run_sparkish(
        "submit", *SMALL_EXECUTOR_FLAGS, *options, write_file("my_job.py", script), "--flag", "a b"
    )
    assert result.stdout == "(6, 'extra', 'notes', '$(HOME)') ['--flag', 'a b']\n"
    assert "driver stderr\n" in result.stderr

    logs = kube.run_sparkish("logs", "my-job")
    assert logs.stdout == result.stdout
    assert "] task output\n" in logs.stderr
    status = kube.run_sparkish("status", "my-job").stdout
    assert "State:     Complete" in status
    assert "1 of 1 done" in status

    kube.run_kubectl("delete", "sparkishapp", "my-job")
    wait_until(
        lambda: len(kube.list_objects("configmaps")) == 1,
        "all but the namespace's own ConfigMap to be deleted",
    )


@pytest.mark.slow
def test_project_files_open_as_under_run(kube, write_file):
    write_file(
        "shop/__init__.py",
        "from pathlib import Path\nread_rates = Path(__file__).with_name('rates.txt').read_text",
    )
    for name in ("shop/rates.txt", "conf/prod.json", "lookup.csv", "models/weights.txt"):
        write_file(name, name)
    shutil.make_archive("bundle", "gztar", "models")
    script = """
        from pathlib import Path
        from pyspark import SparkContext
        import shop

        def read_files(_):
            root = Path(__file__).parent
            paths = ("prod.json", root / "conf/prod.json", root / "lookup.csv", "lookup.csv")
            paths += ("extracted/weights.txt", "trained/weights.txt")
            return [shop.read_rates(), *(open(path).read() for path in paths)]

        print(*read_files(0))
        print(*SparkContext().range(1).map(read_files).first())
        open("missing.txt")
    """
    arguments = (
        "--files=conf/prod.json,models#trained",
        "--archives=bundle.tar.gz#extracted",
        write_file("job.py", script),
    )
    result = kube.run_sparkish("submit", *SMALL_EXECUTOR_FLAGS, *arguments, check=False)
    local_result = subprocess.run(
        [sys.executable, "-m", "sparkish", "run", *arguments], capture_output=True, text=True
    )
    expected_line = (
        "shop/rates.txt" + " conf/prod.json" * 2 + " lookup.csv" * 2 + " models/weights.txt" * 2 + "\n"
    )
    assert result.stdout == local_result.stdout == expected_line * 2, result.stderr + local_result.stderr
    assert "sparkish submit --files PATH" in result.stderr


@pytest.mark.slow
def test_files_open_in_a_read_only_working_directory(kube, write_file):
    script = """
        import os
        from pyspark import SparkContext
        import extra

        print(open("prod.json").read(), os.path.isdir("bin"), flush=True)
        print(SparkContext().range(1).map(lambda _: extra.read_name()).first())
        SparkContext.getOrCreate().range(1).foreach(lambda _: open("missing.txt"))
    """
    write_file(
        "lib/extra.py",
        "from pathlib import Path\nread_name = lambda: Path(__file__).with_name('a').read_text()",
    )
    write_file("lib/a", "extra")
    app = build_manifest(
        mainApplicationFile=write_file("job.py", script),
        deps={"files": [write_file("conf/prod.json", "prod")], "pyFiles": ["lib"]},
        driver={"template": {"spec": {"containers": [{"name": "driver", "workingDir": "/usr"}]}}},
    )
    result = kube.run_sparkish(
        "submit", *SMALL_EXECUTOR_FLAGS, write_file("app.json", json.dumps(app)), check=False
    )
    assert result.stdout == "prod True\nextra\n", result.stderr
    assert "sparkish submit --files PATH" in result.stderr


def test_a_failure_shows_its_cause_and_line(kube, write_file):
    script = write_file(
        "bad.py", "from pyspark import SparkContext\nSparkContext().range(2).map(lambda x: 1 / x).sum()"
    )
    result = kube.run_sparkish("submit", *SMALL_EXECUTOR_FLAGS, script, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    for text in (result.stderr, kube.run_sparkish("status", "bad").stdout):
        assert "ZeroDivisionError" in text
        assert "line 2" in text


def test_an_app_runs_again_only_with_replace_and_gives_its_exit_code(kube, write_file):
    script = write_file("job.py", "import sys; print(sys.argv[1]); sys.exit(int(sys.argv[1]))")
    assert kube.run_sparkish("submit", *SMALL_EXECUTOR_FLAGS, "--detach", script, "0").stdout.endswith(
        "/job created\n"
    )
    assert kube.run_sparkish("logs", "-f", "job").stdout == "0\n"
    assert "--replace" in kube.run_sparkish("submit", *SMALL_EXECUTOR_FLAGS, script, "7", check=False).stderr
    replace_result = kube.run_sparkish("submit", *SMALL_EXECUTOR_FLAGS, "--replace", script, "7", check=False)
    assert (replace_result.stdout, replace_result.returncode) == ("7\n", 7)


@pytest.mark.slow
def test_app_with_a_zero_ttl_still_gives_its_output_and_outcome(kube, write_file):
    app = build_manifest("print('done')", ttlSecondsAfterFinished=0, executor={"instances": 1})
    assert kube.run_sparkish("submit", write_file("app.json", json.dumps(app))).stdout == "done\n"


def test_a_dry_run_prints_what_kubectl_can_create_and_delete(kube, write_file):
    def run_dry_submit():
        return kube.run_sparkish(
            "submit", *SMALL_EXECUTOR_FLAGS, "--dry-run", write_file("job.py", "print('é')")
        ).stdout

    kube.run_kubectl("create", "-f", "-", stdin=run_dry_submit())
    assert App(kube, "job").wait_for_output() == "é\n"
    kube.run_kubectl("delete", "-f", "-", stdin=run_dry_submit())
    assert len(kube.list_objects("configmaps")) == 1


@pytest.mark.slow
def test_long_output_of_every_attempt_is_complete(kube, write_file):
    source = "for n in range(20000): print(n)\nprint('x' * 100000)\nraise SystemExit(2)"
    app = build_manifest(source, backoffLimit=1, executor={"instances": 1})
    result = kube.run_sparkish("submit", write_file("app.json", json.dumps(app)), check=False)
    assert result.stdout.split() == [*map(str, range(20000)), "x" * 100000] * 2
    assert result.returncode == 2


@pytest.mark.slow
def test_pending_app_reports_its_reason_and_outlives_an_interrupted_submit(kube, write_file):
    script = write_file("job.py", "print(1)")
    command = [sys.executable, "-m", "sparkish", "submit", *kube.flags, "--driver-cores=4000", script]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any("cpu" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert "sparkish kill job" in process.stderr.read()
    assert process.returncode == 130
    assert "cpu" in kube.run_sparkish("status", "job").stdout
    assert "no SparkishApp other" in kube.run_sparkish("logs", "other", check=False).stderr


def test_pip_packages_are_installed_for_tasks(kube, write_file, tmp_path):
    kube.run_kubectl("create", "configmap", "wheels", f"--from-file={write_wheel(tmp_path)}")
    app = build_manifest(
        """
        import greeting, pyspark
        print(pyspark.SparkContext().range(1).map(lambda _: greeting.TEXT).first())
        """,
        volumes=[{"name": "wheels", "configMap": {"name": "wheels"}}],
        volumeMounts=[{"name": "wheels", "mountPath": "/wheels"}],
    )
    options = ("--pip=greeting", "--env=PIP_NO_INDEX=1", "--env=PIP_FIND_LINKS=/wheels")
    result = kube.run_sparkish(
        "submit", *SMALL_EXECUTOR_FLAGS, *options, write_file("app.json", json.dumps(app))
    )
    assert result.stdout == "hello from a wheel\n"


def test_the_largest_files_that_fit_a_config_map_arrive(kube, write_file, tmp_path):
    script = write_file("job.py", PRINT_DIGEST)
    data = os.urandom((700 << 10) - len(PRINT_DIGEST))
    (tmp_path / "data.bin").write_bytes(data)
    result = kube.run_sparkish("submit", *SMALL_EXECUTOR_FLAGS, "--files=data.bin", script)
    assert result.stdout.strip() == hashlib.sha256(data).hexdigest()


@pytest.fixture
def staged_submission(kube, nodes, write_file, tmp_path):
    """A staged submission. A directory with the same path here and in the pods replaces a bucket."""
    directory = nodes.shared_directory / kube.namespace
    directory.mkdir()
    app = build_manifest(
        mainApplicationFile=write_file("job.py", PRINT_DIGEST),
        volumes=[{"name": "staging", "hostPath": {"path": f"/mnt/shared/{kube.namespace}"}}],
        volumeMounts=[{"name": "staging", "mountPath": str(directory)}],
    )
    data = os.urandom(3 << 20)
    (tmp_path / "data.bin").write_bytes(data)
    options = (*SMALL_EXECUTOR_FLAGS, "--files=data.bin", f"--staging-url={directory.as_uri()}")
    arguments = (*options, write_file("app.json", json.dumps(app)))
    return SimpleNamespace(directory=directory, arguments=arguments, digest=hashlib.sha256(data).hexdigest())


def test_larger_files_are_staged_and_deleted_when_their_app_ends_or_is_replaced(kube, staged_submission):
    detach_result = kube.run_sparkish("submit", "--detach", *staged_submission.arguments)
    (staged_directory,) = staged_submission.directory.iterdir()
    assert staged_directory.name in detach_result.stderr

    result = kube.run_sparkish("submit", "--replace", *staged_submission.arguments)

    assert result.stdout.strip() == staged_submission.digest
    assert list(staged_submission.directory.iterdir()) == []


def test_sigterm_kills_the_app_and_deletes_its_staged_files(kube, staged_submission):
    command = [sys.executable, "-m", "sparkish", "submit", *kube.flags, "--driver-cores=4000"]
    with subprocess.Popen(
        [*command, *staged_submission.arguments], stderr=subprocess.PIPE, text=True
    ) as process:
        assert any(line.startswith("Submitted") for line in process.stderr)
        process.terminate()
        assert "Received SIGTERM, and stopped app." in process.stderr.read()

    assert (process.returncode, list(staged_submission.directory.iterdir())) == (143, [])
    assert App(kube, "app").wait_for_failure()["reason"] == "Killed"


@pytest.mark.slow
def test_sigterm_stops_the_app_of_pid_1_without_the_patch_permission(kube):
    rules = [
        {
            "apiGroups": ["sparkish.io"],
            "resources": ["sparkishapps"],
            "verbs": ["create", "get", "watch", "delete"],
        },
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create", "get"]},
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list"]},
        {"apiGroups": [""], "resources": ["pods/log"], "verbs": ["get"]},
    ]
    container = {
        "name": "submit",
        "image": OPERATOR_IMAGE,
        "command": [
            "sparkish",
            "submit",
            "--master=k8s://kubernetes.default.svc",
            "--driver-cores=4000",
            "/job/job.py",
        ],
        "volumeMounts": [{"name": "job", "mountPath": "/job"}],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    pod_spec = {
        "serviceAccountName": "submit",
        "restartPolicy": "Never",
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [container],
        "volumes": [{"name": "job", "configMap": {"name": "job"}}],
    }
    metadata = {"name": "submit"}
    role = {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "Role",
        "metadata": metadata,
        "rules": rules,
    }
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_spec}
    kube.run_kubectl("create", "configmap", "job", "--from-literal=job.py=print(1)")
    kube.run_kubectl("create", "serviceaccount", "submit")
    kube.run_kubectl(
        "create", "rolebinding", "submit", "--role=submit", f"--serviceaccount={kube.namespace}:submit"
    )
    for manifest in (role, pod):
        kube.run_kubectl("create", "-f", "-", stdin=json.dumps(manifest))
    wait_until(lambda: kube.list_objects("sparkishapps"), "the app to be created")

    # Past its deadline, the kubelet sends SIGTERM and keeps the pod.
    kube.run_kubectl("patch", "pod", "submit", "--patch", '{"spec": {"activeDeadlineSeconds": 1}}')

    exit_code_path = "{.status.containerStatuses[0].state.terminated.exitCode}"
    kube.run_kubectl("wait", f"--for=jsonpath={exit_code_path}=143", "pod/submit", "--timeout=60s")
    assert "Received SIGTERM, and stopped job." in kube.run_kubectl("logs", "submit").stdout
    assert kube.list_objects("sparkishapps") == []


@pytest.mark.slow
def test_staged_files_are_deleted_when_the_app_is_deleted_during_submit(kube, staged_submission):
    command = [sys.executable, "-m", "sparkish", "submit", *kube.flags, "--driver-cores=4000"]
    with subprocess.Popen(
        [*command, *staged_submission.arguments], stderr=subprocess.PIPE, text=True
    ) as process:
        assert any("cpu" in line for line in process.stderr)
        kube.run_kubectl("delete", "sparkishapp", "app")
        assert "was deleted" in process.stderr.read()

    assert (process.returncode, list(staged_submission.directory.iterdir())) == (1, [])


@pytest.mark.slow
def test_cronjob_example_of_release_0_1_0_creates_a_new_app_on_each_run(kube):
    example = (ROOT / "tests" / "fixtures" / "nightly_cronjob.yaml").read_text()
    kube.run_kubectl("apply", "-f", "-", stdin=example.replace("sparkish-operator:0.1.0", OPERATOR_IMAGE))
    app_uids = set()
    for job_name in ("first-run", "second-run"):
        kube.run_kubectl("create", "job", job_name, "--from=cronjob/nightly")
        kube.run_kubectl("wait", "--for=jsonpath={.status.conditions}", f"job/{job_name}", "--timeout=120s")
        log = kube.run_kubectl("logs", f"job/{job_name}").stdout
        assert "total: 499999500000" in log
        assert "nightly is complete" in log
        app_uids.add(App(kube, "nightly").get_object()["metadata"]["uid"])
    assert len(app_uids) == 2
