"""The objects that `sparkish submit --dry-run` prints, and its errors for invalid input."""

import base64
import io
import os
import subprocess
import zipfile

import pytest
import yaml
from click.testing import CliRunner

from sparkish.cli.main import main
from tests.unit.manifest.cases import build_manifest_yaml


@pytest.fixture(autouse=True)
def work_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    (tmp_path / "My_Job.py").write_text("print(1)")
    return tmp_path


def invoke_dry_run(*arguments):
    return CliRunner().invoke(main, ["submit", "--dry-run", *arguments], catch_exceptions=False)


def build_submitted_objects(*arguments):
    result = invoke_dry_run(*arguments)
    assert result.exit_code == 0, result.output
    return list(yaml.safe_load_all(result.stdout))


def test_flags_and_settings_become_spec_fields():
    app, _ = build_submitted_objects(
        *("--num-executors=3", "--executor-cores=500m", "--executor-memory=2g", "--driver-memory=768M"),
        *("--conf=spark.dynamicAllocation.enabled=true", "--conf=spark.scheduler.mode=FAIR", "--image=i:1"),
        *("--pip=a>=1,<2", "--files=s3://b/f,local:///g", "-n", "team", "My_Job.py", "--name", "n", "1e3"),
    )
    spec = app["spec"]
    assert app["metadata"] == {"name": "my-job", "namespace": "team"}
    assert spec["executor"] == {"instances": 3, "cores": "500m", "memory": "2Gi"}
    assert spec["driver"] == {"memory": "768Mi"}
    assert spec["dynamicAllocation"] == {"enabled": True}
    assert spec["sparkConf"] == {"spark.scheduler.mode": "FAIR"}
    assert spec["deps"] == {"pip": ["a>=1,<2"], "files": ["s3://b/f", "local:///g"]}
    assert (spec["image"], spec["arguments"]) == ("i:1", ["--name", "n", "1e3"])


def test_only_imported_modules_are_staged(work_directory):
    files = {
        "job.py": "import a, json\ndef f():\n    from pack.sub import x",
        "a.py": "import spaces.b",
        "spaces/b.py": "import a",
        "pack/__init__.py": "",
        "pack/words.txt": "",
        "pack/old.py": "print 1",
    }
    excluded_files = {"unused.py": "", "pack/.env": "", "json/c.py": "", "spaces/data.csv": ""}
    for name, text in (files | excluded_files).items():
        (work_directory / name).parent.mkdir(exist_ok=True)
        (work_directory / name).write_text(text)
    (work_directory / "pack" / "loop").symlink_to(work_directory)
    _, config_map = build_submitted_objects("job.py")
    archive = zipfile.ZipFile(io.BytesIO(base64.b64decode(config_map["binaryData"]["file-1"])))
    assert {name for name in archive.namelist() if not name.endswith("/")} == files.keys() - {"job.py"}


def test_relative_paths_in_a_manifest_are_staged_and_flags_override_its_fields(work_directory):
    spec = "executor: {instances: 5, cores: 2}, deps: {files: [/in/image]}"
    (work_directory / "app.yaml").write_text(
        build_manifest_yaml(spec, source="mainApplicationFile: My_Job.py")
    )
    app, config_map = build_submitted_objects("--num-executors=1", "app.yaml")
    assert app["spec"]["executor"] == {"instances": 1, "cores": 2}
    assert app["spec"]["deps"] == {"files": ["/in/image"]}
    assert list(map(base64.b64decode, config_map["binaryData"].values())) == [b"print(1)"]


def test_config_map_name_depends_only_on_file_content(work_directory):
    (work_directory / "job.py").write_text("import helper")
    (work_directory / "helper.py").write_text("A = 1")
    first_objects = build_submitted_objects("job.py")

    os.utime(work_directory / "helper.py", (10**9, 10**9))
    assert build_submitted_objects("job.py") == first_objects
    (work_directory / "helper.py").write_text("A = 2")
    assert build_submitted_objects("job.py")[1]["metadata"] != first_objects[1]["metadata"]


def test_large_files_require_a_staging_url(work_directory):
    (work_directory / "model.bin").write_bytes(os.urandom(701 << 10))
    result = invoke_dry_run("--files=model.bin", "My_Job.py")
    assert result.exit_code == 1
    assert "model.bin is the largest" in result.stderr
    (app,) = build_submitted_objects(
        "--files=model.bin", f"--staging-url=file://{work_directory}/stage", "My_Job.py"
    )
    assert app["spec"]["mainApplicationFile"].startswith(f"file://{work_directory}/stage/my-job-")
    assert not (work_directory / "stage").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.py"], "missing.py"),
        (["broken.py"], "broken.py, line 2"),
        (["--files=nothing", "My_Job.py"], "nothing is not a file"),
        (["--conf=oops", "My_Job.py"], "KEY=VALUE"),
        (["--conf=spark.task.cpus=many", "My_Job.py"], "spark.task.cpus"),
        (["--executor-memory=lots", "My_Job.py"], "512m or 2g"),
        (["--executor-cores=0", "My_Job.py"], "spec.executor.cores"),
        (["--name=job-", "My_Job.py"], "lower-case"),
        (["--master=yarn", "My_Job.py"], "Remove the option"),
        (["--deploy-mode=client", "My_Job.py"], "--deploy-mode cluster"),
        (["--deploy-mode=remote", "My_Job.py"], "client or cluster"),
        (["--class", "Main", "My_Job.py"], "Python script"),
        (["--keytab=a.keytab", "My_Job.py"], "Kerberos"),
        (["--supervise", "My_Job.py"], "spec.backoffLimit"),
        (["--kill", "team:job"], "sparkish kill"),
        (["--properties-file=missing.conf", "My_Job.py"], "Cannot read missing.conf"),
        (["-n", "other", "team.yaml"], "metadata.namespace is team"),
    ],
)
def test_error_for_invalid_input_names_the_cause(work_directory, arguments, cause):
    (work_directory / "broken.py").write_text("\ndef")
    (work_directory / "team.yaml").write_text(build_manifest_yaml(metadata="name: a, namespace: team"))
    result = invoke_dry_run(*arguments)
    assert result.exit_code != 0
    assert cause in result.stderr


def test_dependencies_accept_globs_and_aliases(work_directory):
    for name in ("a#1.txt", "b.txt", "prod.json"):
        (work_directory / name).write_text(name)
    app, _ = build_submitted_objects("--files=*.txt,prod.json#conf.json,local:/in-image", "My_Job.py")
    names = [location.rpartition("/")[2] for location in app["spec"]["deps"]["files"]]
    assert names == ["in-image", "a#1.txt", "b.txt", "prod.json#conf.json"]


def test_imports_of_an_unparsable_module_are_staged(work_directory):
    files = {"job.py": "import a", "a.py": "import b as x, c\nfrom d import y\nnewer syntax", "x.py": ""}
    for name, text in (files | dict.fromkeys(("b.py", "c.py", "d.py"), "")).items():
        (work_directory / name).write_text(text)
    modules = base64.b64decode(build_submitted_objects("job.py")[1]["binaryData"]["file-1"])
    assert zipfile.ZipFile(io.BytesIO(modules)).namelist() == ["a.py", "b.py", "c.py", "d.py"]


def test_unreadable_package_directory_is_an_error(work_directory, monkeypatch):
    (work_directory / "package/private").mkdir(parents=True)
    scandir = os.scandir

    # File modes do not restrict root, as which tests may run.
    def scan_public_directory(path):
        if str(path).endswith("private"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scan_public_directory)
    result = invoke_dry_run("--py-files=package", "My_Job.py")
    assert result.exit_code == 1 and "package/private" in result.output


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def list_project_files(*arguments):
    """Return the names in the project archive of a dry run, and the command's messages."""
    result = invoke_dry_run(*arguments)
    assert result.exit_code == 0, result.output
    _, config_map = yaml.safe_load_all(result.stdout)
    archive = zipfile.ZipFile(io.BytesIO(base64.b64decode(config_map["binaryData"]["file-1"])))
    return {name for name in archive.namelist() if not name.endswith("/")}, result.stderr


@pytest.mark.parametrize("loads_defaults", [False, True])
def test_precedence_is_that_of_spark_submit(work_directory, monkeypatch, loads_defaults):
    monkeypatch.setenv("SPARK_CONF_DIR", str(work_directory))
    files = {
        "spark-defaults.conf": "spark.a defaults\nspark.b defaults\nspark.c defaults",
        "job.conf": "spark.a=file\nspark.b: file\nspark.files a.txt\nspark.archives a.zip#lib,/in/image.zip",
    }
    write_files(work_directory, files | dict.fromkeys(("a.txt", "b.txt", "a.zip"), ""))
    app, _ = build_submitted_objects(
        *("--properties-file", "job.conf", *["--load-spark-defaults"] * loads_defaults, "-c", "spark.a=conf"),
        *("--executor-memory=4g", "--conf=spark.executor.memory=3g", "--files=b.txt", "My_Job.py"),
    )
    spec = app["spec"]
    expected_conf = {"spark.a": "conf", "spark.b": "file"} | (
        {"spark.c": "defaults"} if loads_defaults else {}
    )
    assert spec["sparkConf"] == expected_conf
    assert spec["executor"]["memory"] == "4Gi"
    assert [os.path.basename(path) for path in spec["deps"]["files"]] == ["b.txt"]
    assert spec["deps"]["archives"] == ["/in/image.zip", "/opt/sparkish/submitted/3/a.zip#lib"]


def test_spark_submit_command_line_for_kubernetes(work_directory):
    (work_directory / "model.bin").write_bytes(os.urandom(701 << 10))
    result = invoke_dry_run(
        *(
            "--master",
            "k8s://https://cluster.invalid",
            "--deploy-mode",
            "cluster",
            "--name",
            "Daily ETL",
            "-v",
        ),
        *("--conf", "spark.kubernetes.namespace=team", "--conf", "spark.kubernetes.context=prod"),
        *("--conf", f"spark.kubernetes.file.upload.path=file://{work_directory}/stage"),
        *("--conf", "spark.kubernetes.submission.waitAppCompletion=false", "--files", "model.bin"),
        *("--conf", "spark.hadoop.fs.s3a.secret.key=hunter2", "--ttl-seconds-after-finished=60", "My_Job.py"),
    )
    app = yaml.safe_load(result.stdout)
    assert app["metadata"] == {"name": "daily-etl", "namespace": "team"}
    assert app["spec"]["sparkConf"] == {
        "spark.app.name": "Daily ETL",
        "spark.hadoop.fs.s3a.secret.key": "hunter2",
    }
    assert app["spec"]["mainApplicationFile"].startswith(f"file://{work_directory}/stage/")
    assert app["spec"]["ttlSecondsAfterFinished"] == 60
    assert "spark.kubernetes.context=prod" in result.stderr and "hunter2" not in result.stderr


def test_data_files_are_uploaded_only_if_the_program_refers_to_them(work_directory):
    referenced_files = ("lookup.csv", "conf/dev.json", "conf/prod.json", "sql/daily.sql", "argument.txt")
    source = """open("lookup.csv"), open(f"conf/{env}.json"), ROOT / "sql" / "daily.sql", f"{name}.txt" """
    other_files = ("notes.txt", "conf/notes.md", "other/lookup.csv", "dev.json")
    write_files(work_directory, {"job.py": source, **dict.fromkeys((*referenced_files, *other_files), "")})
    names, messages = list_project_files("job.py", "--input=argument.txt")
    assert names == {*referenced_files}
    assert "Files to upload: job.py, argument.txt, conf/dev.json" in messages


SECRET_FILES = {
    "prod.env": "A=1",
    "server.key": "",
    "secrets.yaml": "",
    "account.json": '{"key": "-----BEGIN PRIVATE KEY-----\\nMIIE"}',
    "database.yaml": "user: etl\ndb_password: hunter2",
    "database.ini": "url = postgresql://etl:hunter2@db/sales",
    "database.cfg": "DB_PASS=hunter2",
    "github_token.txt": "hunter2",
    "storage.conf": "spark.hadoop.fs.s3a.secret.key  hunter2",
    "core-site.xml": "<name>fs.s3a.secret.key</name><value>hunter2</value>",
}


def test_secrets_are_not_uploaded_unless_named(work_directory):
    safe_files = {"app.yaml": "password: ${DB_PASSWORD}\nsecret_name: db\nmax_tokens: 5\nbypass: 1"}
    files = SECRET_FILES | safe_files | {".env": "A=1", ".git/config": ""}
    write_files(work_directory, {"job.py": str([*files]), **files})
    names, messages = list_project_files("job.py")
    assert names == safe_files.keys()
    for name in SECRET_FILES:
        assert f"Not uploaded: {name}, because it may hold a secret" in messages

    _, messages = list_project_files("--files=server.key", "job.py")
    assert "server.key may hold a secret, and is uploaded" in messages
    assert "Not uploaded: server.key" not in messages


@pytest.mark.parametrize("options", [[], ["--files=pack/query.sql"], ["--files=pack"]])
def test_package_is_uploaded_whole_except_for_unreferenced_keys(work_directory, options):
    files = {
        "pack/__init__.py": "'client.key'",
        "pack/query.sql": "SELECT * FROM sessions WHERE token = :token",
        "pack/client.key": "",
    }
    write_files(work_directory, {"job.py": "import pack", "pack/prod.env": "A=1", **files})
    names, messages = list_project_files(*options, "job.py")
    assert names == files.keys()
    assert "pack/client.key may hold a secret, and is uploaded" in messages


def test_package_data_has_no_size_limit(work_directory):
    write_files(work_directory, {"job.py": "import pack", "pack/__init__.py": "", "pack/model.bin": ""})
    os.truncate(work_directory / "pack/model.bin", 33 << 20)
    assert "pack/model.bin" in list_project_files("job.py")[0]


def test_key_in_a_named_directory_is_uploaded_with_a_warning(work_directory):
    write_files(work_directory, {"job.py": "", "library/client.key": ""})
    names, messages = list_project_files("--py-files=library", "job.py")
    assert names == {"client.key"} and "library/client.key may hold a secret" in messages


def test_name_option_overrides_the_default_app_name(work_directory, monkeypatch):
    monkeypatch.setenv("SPARK_CONF_DIR", str(work_directory))
    (work_directory / "spark-defaults.conf").write_text("spark.app.name default")
    app, _ = build_submitted_objects("--name=etl", "My_Job.py")
    assert app["metadata"]["name"] == "etl" and not app["spec"].get("sparkConf")


def test_large_and_git_ignored_data_is_not_uploaded(work_directory):
    source = "'data/*.csv', 'local.yaml', 'small.csv'"
    files = {"job.py": source, ".gitignore": "local.yaml", "data/a.csv": "1" * 300_000, "data/b.csv": "1"}
    write_files(work_directory, files | dict.fromkeys(("local.yaml", "small.csv"), ""))
    subprocess.run(["git", "init", "--quiet"], check=True)
    names, messages = list_project_files("job.py")
    assert names == {"small.csv"}
    for text in ("data, because it has 292 KiB", "local.yaml, because git ignores it"):
        assert f"Not uploaded: {text}" in messages


def test_referenced_files_do_not_make_a_submission_exceed_the_config_map(work_directory):
    write_files(work_directory, {"job.py": "'optional.bin'"})
    (work_directory / "optional.bin").write_bytes(os.urandom(200 << 10))
    (work_directory / "model.bin").write_bytes(os.urandom(600 << 10))
    names, messages = list_project_files("--files=model.bin", "job.py")
    assert "optional.bin" not in names and "the ConfigMap is full" in messages
