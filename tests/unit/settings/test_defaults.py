"""`spark-defaults.conf` and the environment variables that spark-submit reads."""

import pytest

from sparkish import SparkConf
from sparkish.settings.defaults import load_defaults
from sparkish.settings.launch_context import launch_context
from sparkish.settings.setting import SettingError


@pytest.fixture
def defaults_file(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_CONF_DIR", str(tmp_path))
    return tmp_path / "spark-defaults.conf"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"spark.a 1\nspark.b=2\nspark.c:3\n  spark.d\t \t4  ", {"a": "1", "b": "2", "c": "3", "d": "4"}),
        (b"\xef\xbb\xbfspark.a 1\r\n\r\nspark.b = 2\rspark.c 3\r\n", {"a": "1", "b": "2", "c": "3"}),
        (b"# caf\xe9 \\\nspark.a : x y\n  ! spark.b 1\nspark.c", {"a": "x y", "c": ""}),
        (
            b"spark.a=1,\\\r\n   #2\nspark.b a\\\\\nspark.c a\\\n\nspark.d z\\",
            {"a": "1,#2", "b": "a\\", "c": "a", "d": "z"},
        ),
        (b'spark.a 1\nspark.a 2\nspark.b:=3\nspark.c "q" # no', {"a": "2", "b": "=3", "c": '"q" # no'}),
        (r"spark.a\ b \u00e9é\t\q\ud83d\ude00".encode(), {"a b": "éé\tq😀"}),
    ],
)
def test_the_file_has_the_syntax_of_java_properties(defaults_file, content, expected):
    defaults_file.write_bytes(content)
    assert load_defaults() == {f"spark.{key}": value for key, value in expected.items()}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("spark.a 1".encode("utf-16"), "Save it as UTF-8"),
        (b"\nspark.a caf\xe9", "Line 2 of .* is not UTF-8"),
        (rb"spark.a C:\users", "Line 1 of .* malformed"),
        (b"#" * (2**20 + 1), "larger than 1 MiB"),
    ],
    ids=["utf-16", "latin-1", "escape", "size"],
)
def test_an_unreadable_file_is_an_error_that_names_the_cause(defaults_file, content, message):
    defaults_file.write_bytes(content)
    with pytest.raises(SettingError, match=message) as error_info:
        SparkConf()
    assert str(defaults_file) in str(error_info.value)


def test_non_spark_line_causes_a_warning_that_omits_its_text(defaults_file, caplog):
    defaults_file.write_text("spark.a 1\nhunter2\n")
    assert load_defaults() == {"spark.a": "1"}
    assert f"Line 2 of {defaults_file} has no effect" in caplog.text and "hunter2" not in caplog.text


def test_spark_home_applies_only_without_a_configuration_directory(tmp_path, monkeypatch):
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf/spark-defaults.conf").write_text("spark.a 1")
    monkeypatch.setenv("SPARK_HOME", str(tmp_path))
    assert load_defaults() == {"spark.a": "1"}
    monkeypatch.setenv("SPARK_CONF_DIR", str(tmp_path))
    assert load_defaults() == {}


def test_sources_apply_in_order_of_precedence(defaults_file, monkeypatch):
    defaults_file.write_text("spark.executor.cores 2\nspark.app.name file\nspark.a file\nspark.b file\n")
    monkeypatch.setenv("MASTER", "local[3]")
    monkeypatch.setenv("SPARK_EXECUTOR_CORES", "1")
    monkeypatch.setenv(
        "PYSPARK_SUBMIT_ARGS",
        "--name='my app' --conf spark.app.name=no -c spark.a=x=1 -c spark.b=2 pyspark-shell",
    )
    monkeypatch.setattr(launch_context, "conf", {"spark.b": "launcher"})
    assert dict(SparkConf().getAll()) == {
        "spark.master": "local[3]",
        "spark.executor.cores": "2",
        "spark.app.name": "my app",
        "spark.a": "x=1",
        "spark.b": "launcher",
    }
    assert SparkConf(loadDefaults=False).getAll() == []


def test_a_properties_file_replaces_the_default_one(defaults_file, tmp_path, monkeypatch):
    defaults_file.write_text("spark.a 1")
    (tmp_path / "other").write_text("spark.b 2")
    monkeypatch.setenv("PYSPARK_SUBMIT_ARGS", f"--properties-file {tmp_path}/other pyspark-shell")
    assert load_defaults() == {"spark.b": "2"}


@pytest.mark.parametrize("arguments", ["--proxy-user bob", "--master", "--conf spark.a", "--name 'open"])
def test_unsupported_or_malformed_submit_arguments_are_rejected(monkeypatch, arguments):
    monkeypatch.setenv("PYSPARK_SUBMIT_ARGS", arguments)
    with pytest.raises(SettingError, match="PYSPARK_SUBMIT_ARGS"):
        load_defaults()


def test_debug_string_redacts_secrets():
    conf = SparkConf().setAll([("spark.my.secret", "x"), ("spark.url", "a?token=1"), ("spark.pin", "2")])
    assert conf.toDebugString().splitlines() == [
        "spark.my.secret=*********(redacted)",
        "spark.pin=2",
        "spark.url=*********(redacted)",
    ]
    assert "spark.pin=*********(redacted)" in conf.set("spark.redaction.regex", "pin").toDebugString()


def test_the_redaction_pattern_may_set_its_case_flag_anywhere():
    conf = SparkConf().setAll([("spark.redaction.regex", "secret|(?i)pin"), ("spark.PIN", "2")])
    assert "spark.PIN=*********(redacted)" in conf.toDebugString()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("spark.hadoop.fs.azure.account.key.prod.dfs.core.windows.net", "value"),
        ("fs.azure.sas.data.prod.blob.core.windows.net", "value"),
        ("spark.hadoop.fs.gs.auth.service.account.private.key", "value"),
        ("spark.hadoop.fs.s3a.server-side-encryption.key", "value"),
        ("spark.hadoop.fs.s3n.awsSecretAccessKey", "value"),
        ("spark.sql.catalog.lake.credential", "value"),
        ("spark.sql.catalog.lake.uri", "jdbc:mysql://user:value@host/db"),
        ("spark.input", "https://host/file?sv=1&sig=value"),
    ],
)
def test_storage_secrets_are_redacted_under_any_pattern(key, value):
    conf = SparkConf().setAll([("spark.redaction.regex", "other"), (key, value)])
    assert f"{key}=*********(redacted)" in conf.toDebugString().splitlines()
