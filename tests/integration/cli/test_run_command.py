"""The output, exit code and signal handling of `sparkish run`, in a subprocess."""

import functools
import http.server
import os
import shutil
import signal
import subprocess
import sys
import threading

import psutil
import pytest
import yaml

from tests.e2e.support.apps import build_manifest
from tests.e2e.support.wheels import write_wheel
from tests.polling import wait_until

RUN_COMMAND = [sys.executable, "-m", "sparkish", "run"]
PRINT_INPUTS_SCRIPT = """
import os, sys
from pyspark import SparkContext, SparkFiles
import helper

def read_inputs(_):
    return helper.NAME, open(SparkFiles.get("data.txt")).read(), os.environ["GREETING"]

sc = SparkContext()
task_inputs = sc.range(1).map(read_inputs).collect()
print(sc.master, sc.getConf().get("spark.scheduler.mode"), sys.argv[1:], task_inputs)
"""


@pytest.fixture(autouse=True)
def work_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "helper.py").write_text("NAME = 'helper'")
    (tmp_path / "lib" / "data.txt").write_text("data")
    (tmp_path / "job.py").write_text(PRINT_INPUTS_SCRIPT)
    return tmp_path


def run_sparkish(*arguments):
    return subprocess.run([*RUN_COMMAND, *arguments], capture_output=True, text=True)


def write_manifest(path, source=None, **spec):
    path.write_text(yaml.safe_dump(build_manifest(source, **spec)))
    return str(path)


def test_script_receives_its_options_and_arguments(monkeypatch):
    monkeypatch.setenv("GREETING", "hi")
    options = "--master=local[2] -c spark.scheduler.mode=FAIR --py-files lib/helper.py --files lib/data.txt"
    result = run_sparkish(*options.split(), "job.py", "--master", "-h")
    assert result.stdout == "local[2] FAIR ['--master', '-h'] [('helper', 'data', 'hi')]\n", result.stderr
    assert result.returncode == 0


def test_library_options_warn_only_of_a_library_that_is_not_built_in(work_directory):
    source = "from pyspark import SparkContext; print(SparkContext().getConf().get('spark.jars.packages'))"
    (work_directory / "packages.py").write_text(source)
    package = "io.delta:delta-spark_2.13:4.0.0"
    result = run_sparkish("--master=local[1]", "--packages", package, "--jars", "udfs.jar", "packages.py")
    assert result.stdout == f"{package}\n", result.stderr
    (warning,) = result.stderr.splitlines()
    assert "spark.jars has no effect" in warning


def test_manifest_runs_from_any_working_directory(work_directory, monkeypatch):
    path = write_manifest(
        work_directory / "app.yaml",
        mainApplicationFile="job.py",
        arguments=["$(HOME)", "--", ""],
        deps={"pyFiles": ["lib/helper.py"], "files": ["lib/data.txt"]},
        env=[{"name": "GREETING", "value": "a b"}],
        sparkConf={"spark.scheduler.mode": "FAIR"},
    )
    monkeypatch.chdir("/")
    result = run_sparkish(path)
    expected = "local-cluster[2,1,512] FAIR ['$(HOME)', '--', ''] [('helper', 'data', 'a b')]\n"
    assert result.stdout == expected, result.stderr


def test_script_is_fetched_from_a_url(work_directory):
    (work_directory / "hello.py").write_text("print('hello')")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=work_directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            existing_script_result = run_sparkish(
                f"http://127.0.0.1:{server.server_port}/hello.py?token=s3cret"
            )
            missing_script_result = run_sparkish(
                f"http://127.0.0.1:{server.server_port}/nothing.py?token=s3cret"
            )
        finally:
            server.shutdown()
    assert existing_script_result.stdout == "hello\n", existing_script_result.stderr
    assert "nothing.py could not be read" in missing_script_result.stderr
    assert "s3cret" not in missing_script_result.stderr


def test_pip_packages_are_importable_in_tasks_and_not_installed_globally(work_directory):
    source = """
        from sparkish import SparkContext
        print(SparkContext().range(1).map(lambda _: __import__("greeting").TEXT).first())
    """
    result = run_sparkish(
        write_manifest(work_directory / "app.yaml", source, deps={"pip": [str(write_wheel(work_directory))]})
    )
    assert result.stdout == "hello from a wheel\n", result.stderr
    with pytest.raises(ModuleNotFoundError):
        __import__("greeting")


def test_backoff_limit_bounds_retries_and_the_exit_code_is_propagated(work_directory):
    result = run_sparkish(
        write_manifest(work_directory / "app.yaml", "print('try'); raise SystemExit(3)", backoffLimit=2)
    )
    assert (result.stdout, result.returncode) == ("try\n" * 3, 3)


def test_retry_overwrites_the_previous_attempts_output(work_directory):
    source = """
        import os
        from sparkish import SparkContext
        is_retry = os.path.exists("out")
        SparkContext().parallelize([is_retry], 1).saveAsTextFile("out")
        raise SystemExit(0 if is_retry else 1)
    """
    result = run_sparkish(write_manifest(work_directory / "app.yaml", source, backoffLimit=1))
    assert (work_directory / "out" / "part-00000").read_text() == "True\n", result.stderr


def test_path_in_a_manifest_may_contain_a_comma(work_directory):
    (work_directory / "a,b.txt").write_text("text")
    source = "from pyspark import *; SparkContext(); print(open(SparkFiles.get('a,b.txt')).read())"
    assert (
        run_sparkish(write_manifest(work_directory / "app.yaml", source, deps={"files": ["a,b.txt"]})).stdout
        == "text\n"
    )


def test_active_deadline_terminates_the_app(work_directory):
    source = "import time; time.sleep(600)"
    result = run_sparkish(
        write_manifest(work_directory / "app.yaml", source, activeDeadlineSeconds=1, backoffLimit=5)
    )
    assert result.returncode == 1
    assert "spec.activeDeadlineSeconds" in result.stderr


@pytest.mark.parametrize(
    "signal_number", [signal.SIGINT, signal.SIGTERM], ids=lambda signal_number: signal_number.name
)
def test_signal_terminates_all_processes_without_a_retry(work_directory, monkeypatch, signal_number):
    (work_directory / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(work_directory / "tmp"))
    source = """
        import time
        from sparkish import SparkContext
        sc = SparkContext()
        print(sc.range(4).count(), flush=True)
        sc.range(4).foreach(lambda _: time.sleep(600))
    """
    command = [*RUN_COMMAND, write_manifest(work_directory / "app.yaml", source, backoffLimit=5)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "4\n"
        descendants = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal_number)
        # Returns once every process that inherited the pipe has exited.
        assert process.stdout.read() == ""
    assert process.returncode == 128 + signal_number
    assert psutil.wait_procs(descendants, timeout=30)[1] == []
    assert list((work_directory / "tmp").iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nothing.py"], "nothing.py does not exist"),
        (["nothing.yaml"], "nothing.yaml"),
        (["lib"], "lib is a directory"),
        (["--files=nothing", "job.py"], "nothing does not exist"),
        (["invalid.yaml"], "spec.executor.memory"),
        (["missing_script.yaml"], "spec.mainApplicationFile"),
    ],
)
def test_invalid_input_is_reported_without_a_traceback(work_directory, arguments, cause):
    write_manifest(work_directory / "invalid.yaml", "print('ran')", executor={"memory": "512m"})
    write_manifest(work_directory / "missing_script.yaml", mainApplicationFile="missing_script.py")
    result = run_sparkish(*arguments)
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("program", ["job.py", "app.yaml"])
def test_dependencies_accept_globs_aliases_and_encoded_urls(work_directory, monkeypatch, program):
    monkeypatch.setenv("GREETING", "hi")
    (work_directory / "a b.txt").write_text("aliased")
    py_files, files = "lib/*.py", f"file:{work_directory}/a%20b.txt#data.txt"
    write_manifest(
        work_directory / "app.yaml", PRINT_INPUTS_SCRIPT, deps={"pyFiles": [py_files], "files": [files]}
    )
    options = ["--py-files", py_files, "--files", files] if program == "job.py" else []
    result = run_sparkish(*options, program)
    assert "[('helper', 'aliased', 'hi')]" in result.stdout, result.stderr


def test_files_and_archives_are_in_the_working_directory_during_the_run(work_directory):
    shutil.make_archive("bundle", "zip", "lib")
    (work_directory / "job.py").write_text(
        "from pyspark import SparkContext\n"
        "read_files = lambda _: (open('data.txt').read(), open('extracted/data.txt').read())\n"
        "print(read_files(0), SparkContext().range(1).map(read_files).first())"
    )
    names = set(os.listdir())
    result = run_sparkish(
        "--master=local[1]", "--files=lib/data.txt", "--archives=bundle.zip#extracted", "job.py"
    )
    assert result.stdout == "('data', 'data') ('data', 'data')\n", result.stderr
    assert set(os.listdir()) == names


def test_shipped_name_replaces_neither_an_existing_file_nor_its_source(work_directory):
    (work_directory / "helper.py").write_text("existing")
    (work_directory / "job.py").write_text("open('data.txt', 'w').write('output')")
    result = run_sparkish("--files=lib/data.txt,lib/helper.py", "job.py")
    assert "helper.py already exists" in result.stderr
    contents = [(work_directory / name).read_text() for name in ("helper.py", "lib/data.txt", "data.txt")]
    assert contents == ["existing", "data", "output"]


def test_renamed_file_and_modified_directory_are_kept(work_directory):
    (work_directory / "job.py").write_text(
        "import os; os.rename('data.txt', 'done.txt'); open('output/result.txt', 'w').write('result')"
    )
    result = run_sparkish("--files=lib/data.txt,lib#output", "job.py")
    assert result.returncode == 0, result.stderr
    contents = [(work_directory / name).read_text() for name in ("done.txt", "output/result.txt")]
    assert contents == ["data", "result"] and not os.path.exists("lib/result.txt")


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_link_exists_until_the_last_concurrent_run_exits(work_directory, signal_number):
    (work_directory / "job.py").write_text("while True: print(open('data.txt').read(), flush=True); input()")
    command = [*RUN_COMMAND, "--files=lib/data.txt", "job.py"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as first_run:
        assert first_run.stdout.readline() == "data\n"
        with subprocess.Popen(command, text=True, **pipes) as second_run:
            assert second_run.stdout.readline() == "data\n"
            first_run.send_signal(signal_number)
            # This returns once the cleanup process has closed stderr too.
            first_run.communicate()
            assert second_run.communicate("\n")[0] == "data\n"
    wait_until(lambda: not os.path.lexists("data.txt"), "the link to be removed")


def test_dangling_link_of_an_earlier_run_is_replaced(work_directory):
    os.symlink(work_directory / "sparkish-files-removed/files/data.txt", "data.txt")
    (work_directory / "job.py").write_text("print(open('data.txt').read())")
    assert run_sparkish("--files=lib/data.txt", "job.py").stdout == "data\n"


@pytest.mark.parametrize(("options", "default"), [((), None), (("--load-spark-defaults",), "defaults")])
def test_properties_file_replaces_or_overrides_the_defaults(work_directory, monkeypatch, options, default):
    monkeypatch.setenv("SPARK_CONF_DIR", str(work_directory))
    (work_directory / "spark-defaults.conf").write_text("spark.b defaults\nspark.c defaults")
    (work_directory / "job.conf").write_text("spark.a file\nspark.b file\nspark.kubernetes.namespace team")
    keys = [f"spark.{name}" for name in ("a", "b", "c", "executor.memory", "kubernetes.namespace")]
    (work_directory / "job.py").write_text(
        f"import pyspark; print(list(map(pyspark.SparkConf().get, {keys})))"
    )
    result = run_sparkish(
        *options, "--properties-file=job.conf", "-c", "spark.a=conf", "--executor-memory=2g", "job.py"
    )
    assert result.stdout == f"{['conf', 'file', default, '2g', None]}\n", result.stderr


def test_resource_options_override_a_manifest(work_directory):
    path = write_manifest(
        work_directory / "app.yaml", "import pyspark; print(pyspark.SparkConf().get('spark.master'))"
    )
    result = run_sparkish("--num-executors=3", "--executor-cores=2", "--executor-memory=1g", path)
    assert result.stdout == "local-cluster[3,2,1024]\n", result.stderr


@pytest.mark.parametrize("option", ["--master=k8s://cluster.invalid", "--deploy-mode=cluster"])
def test_cluster_option_names_the_submit_command(option):
    result = run_sparkish(option, "job.py")
    assert result.returncode == 2 and "sparkish submit" in result.stderr
