"""The messages for a project with a `src` layout, a PySpark 3 requirement and a Kubeflow schedule."""

import pytest
import yaml
from click.testing import CliRunner

from sparkish.api.sql_extra import raise_extra_missing
from sparkish.cli.main import main
from sparkish.errors import UnsupportedError

SCRIPT_COMMAND = ("src/etl/jobs/main.py", "--config=conf/prod.yaml", "--output", "out")
PROJECT_FILES = {
    "src/etl/__init__.py": "",
    "src/etl/jobs/__init__.py": "",
    "src/etl/jobs/main.py": "import json\nfrom etl import transforms",
    "src/etl/jobs/standalone.py": "import json",
    "src/etl/transforms.py": "",
    "main.py": "import etl",
    "etl.zip": "",
    "conf/prod.yaml": "",
    "schedule.yaml": """
apiVersion: sparkoperator.k8s.io/v1beta2
kind: ScheduledSparkApplication
metadata: {name: etl}
spec:
  schedule: "@daily"
  template: {type: Python, image: "localhost/etl:1", mainApplicationFile: "local:///app/main.py"}
""",
}


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    for name, text in PROJECT_FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)


def invoke_dry_run(command, *arguments):
    return CliRunner().invoke(main, [command, "--dry-run", *arguments], catch_exceptions=False)


@pytest.mark.parametrize(
    ("arguments", "expected_options"),
    [
        (SCRIPT_COMMAND, ["--py-files src/etl", "--files conf"]),
        (("--py-files=src/etl", "--files=conf", *SCRIPT_COMMAND), []),
        (("--py-files=src", "--files=conf", *SCRIPT_COMMAND), []),
        # The pods would get the file as prod.yaml, which is not the argument.
        (("--py-files=etl.zip", "--files=conf/prod.yaml", *SCRIPT_COMMAND), ["--files conf"]),
        (("src/etl/jobs/standalone.py",), []),
        (("main.py", "conf/prod.yaml"), ["--py-files src/etl"]),
    ],
)
def test_submit_names_the_option_for_files_outside_the_script_directory(arguments, expected_options):
    result = invoke_dry_run("submit", *arguments)
    assert result.exit_code == 0, result.output
    lines = [line for line in result.stderr.splitlines() if line.startswith("Not uploaded")]
    assert [line.rpartition(" pass ")[2].removesuffix(".") for line in lines] == expected_options


def test_submit_of_a_schedule_names_the_schedule_command():
    result = invoke_dry_run("submit", "schedule.yaml")
    assert result.exit_code == 1
    assert "`sparkish schedule`" in result.stderr


def test_schedule_with_an_empty_image_removes_the_manifest_image():
    result = invoke_dry_run("schedule", "--image=", "schedule.yaml")
    assert "image" not in yaml.safe_load(result.stdout)["spec"]["appTemplate"]["spec"]


def test_missing_extra_error_names_an_unsupported_pyspark_version(tmp_path, monkeypatch):
    with pytest.raises(UnsupportedError, match="Install it with"):
        raise_extra_missing("udf")
    (tmp_path / "pyspark-3.5.3.dist-info").mkdir()
    (tmp_path / "pyspark-3.5.3.dist-info/METADATA").write_text("Name: pyspark\nVersion: 3.5.3\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UnsupportedError, match=r"pyspark 3\.5\.3 .*pip uninstall pyspark pyspark-client"):
        raise_extra_missing("udf")
