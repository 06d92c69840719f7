"""Packages and files that a spec names, from servers that the test runs."""

import io
import zipfile

import pytest

from tests.e2e.support.apps import ONE_EXECUTOR, App
from tests.e2e.support.driver_scripts import build_script, resume_script, wait_until_paused
from tests.e2e.support.recording_server import RecordingServer
from tests.e2e.support.wheels import write_wheel


def create_index_secret(kube):
    """Store the index's URL and password in a Secret, and return the `envFrom` that refers to it."""
    index_url = "http://reader:letmein@recorder:8000/private/"
    settings = [f"--from-literal=PIP_INDEX_URL={index_url}", "--from-literal=PIP_TRUSTED_HOST=recorder"]
    kube.run_kubectl("create", "secret", "generic", "index", *settings)
    return [{"secretRef": {"name": "index"}}]


@pytest.mark.slow
def test_executors_get_the_drivers_versions_from_a_private_index(kube, tmp_path):
    old_wheel, new_wheel = write_wheel(tmp_path), write_wheel(tmp_path, "2.0")
    recorder = RecordingServer(kube, {old_wheel.name: old_wheel.read_bytes()})
    source = """
        from importlib.metadata import version
        import greeting
        pause_at("installed")
        in_task = SparkContext().range(1).map(lambda _: (greeting.TEXT, version("greeting"))).first()
        print("versions", version("greeting"), in_task)
        """
    env_from = create_index_secret(kube)
    app = App.submit(
        kube, build_script(source), deps={"pip": ["greeting"]}, envFrom=env_from, executor={"instances": 0}
    )
    missing_package_app = App.submit(
        kube, "pass", "missing", deps={"pip": ["greeting==9"]}, envFrom=env_from, executor={"instances": 0}
    )
    wait_until_paused(app, "installed")

    recorder.add_file(new_wheel)
    app.patch_spec(executor=ONE_EXECUTOR)
    resume_script(app, "installed")

    assert "versions 1.0 ('hello from a wheel', '1.0')" in app.wait_for_output()
    failure = missing_package_app.wait_for_failure()
    assert failure["reason"] == "DependenciesFailed"
    assert "greeting==9" in failure["message"]
    assert "spec.deps.pip" in failure["message"]
    assert "letmein" not in failure["message"] + missing_package_app.read_logs()


def test_main_file_modules_and_files_download_from_urls(kube):
    main_source = """
import single, zipped
from sparkish import SparkContext, SparkFiles
def read_dependencies(_):
    import single, zipped
    return single.NAME, zipped.NAME, open(SparkFiles.get("notes.txt")).read()
print(SparkContext().range(1).map(read_dependencies).first())
"""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as modules:
        modules.writestr("zipped.py", "NAME = 'b'")
    files = {
        "job.py": main_source.encode(),
        "single.py": b"NAME = 'a'",
        "lib.zip": archive.getvalue(),
        "notes.txt": b"c",
    }
    RecordingServer(kube, files)
    build_url = "http://recorder:8000/{}".format
    deps = {"pyFiles": [build_url("single.py"), build_url("lib.zip")], "files": [build_url("notes.txt")]}

    app = App.submit(kube, mainApplicationFile=build_url("job.py"), deps=deps, executor=ONE_EXECUTOR)
    missing_script_app = App.submit(
        kube, None, "absent", mainApplicationFile=build_url("absent.py"), executor=ONE_EXECUTOR
    )

    assert "('a', 'b', 'c')" in app.wait_for_output()
    failure = missing_script_app.wait_for_failure()
    assert failure["reason"] == "MainFileUnavailable"
    assert build_url("absent.py") in failure["message"]


def test_shipped_programs_subprocesses_and_logging_work_in_pods(kube):
    source = """
        import logging, multiprocessing, zipfile
        from pyspark import SparkContext

        def get_module_name(_):
            return SparkContext.__module__

        if __name__ == "__main__":
            logging.basicConfig(level=logging.INFO, format="logged: %(message)s")
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print("child", pool.map(get_module_name, [0]))
            with open("upper.sh", "w") as file:
                file.write("#!/bin/sh\\ntr a-z A-Z\\n")
            with zipfile.ZipFile("tools.zip", "w") as archive:
                member = zipfile.ZipInfo("twice.sh")
                member.external_attr = 0o100755 << 16
                archive.writestr(member, "#!/bin/sh\\nsed p\\n")
            sc = SparkContext()
            sc.addFile("upper.sh")
            sc.addArchive("tools.zip#tools")
            rows = sc.parallelize(["a"], 1).map(lambda row: logging.info("in a task") or row)
            print("piped", rows.pipe("./upper.sh").pipe("tools/twice.sh").collect())
        """
    output = App.submit(kube, source, executor=ONE_EXECUTOR).wait_for_output()

    assert "child ['sparkish.api.context']" in output
    assert "piped ['A', 'A']" in output
    assert "logged: in a task" in output
