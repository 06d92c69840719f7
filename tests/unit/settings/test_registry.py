"""The settings registry, and docs/settings.md. Run this file as a script to regenerate that page."""

import logging
from pathlib import Path

import pytest

from sparkish.settings.registry import check_conf, get_settings_by_section
from sparkish.settings.setting import SettingError, make_duration_parser, make_size_parser
from sparkish.settings.spark_key_rules import RULES

PAGE_PATH = Path(__file__).parents[3] / "docs" / "settings.md"
INTRODUCTION = """# Settings

The tables list the keys that Sparkish supports. `spark.executorEnv.NAME` sets an environment variable for
tasks, and [GPUs](gpus.md) covers `spark.*.resource.*`. An invalid value or a
[rejected key](#sparks-other-keys) is an error when the context starts, or before `sparkish submit` creates
anything. `spark.conf.set` changes a `spark.sql.*` key for one session.

Durations are written as `100ms`, `3s`, `2min` or `1h`. Sizes are written as `512m` or `2g`, in
powers of 1024.

## Sources

Each source overrides those below it.

1. The program: `SparkConf`, `builder.config` and the arguments of `SparkContext`.
2. `--conf` and other options of `sparkish run` and `sparkish submit`, then `spec.sparkConf`.
3. The spark-submit options in `PYSPARK_SUBMIT_ARGS`.
4. `spark-defaults.conf` in the configuration directory: `$SPARK_CONF_DIR`, or else `$SPARK_HOME/conf`.
5. `MASTER`, `SPARK_DRIVER_MEMORY`, `SPARK_EXECUTOR_MEMORY` and `SPARK_EXECUTOR_CORES`.

`spark-defaults.conf` has Java's properties syntax, in UTF-8, and may be up to 1 MiB. `sparkish submit`
copies it into the app, except the master, the deploy mode, and this machine's addresses, interpreter and
`spark.local.dir`. Only `sparkish submit` reads its `spark.kubernetes.*` keys, and its `spark.yarn.*` keys are
skipped. `spark-env.sh` is not run: export its variables yourself. Tasks run in the driver's Python
environment, so a `PYSPARK_PYTHON` or a default `spark.pyspark.python` that selects another causes a warning.
"""
OTHER_KEYS = """## Spark's other keys

A key that would change results, security or placement is an error that names the alternative. Any other
causes one warning, as does a key that Spark does not have. Below, keys omit `spark.`, `ROLE` is `driver` or
`executor`, and the first matching row applies. `key=value` is accepted without a warning, because that value
matches Sparkish's behaviour. [Storage](storage.md) covers `spark.hadoop.*` and `spark.files.*`.
A key that only `submit` translates or rejects causes a warning in a local run, in a script, and in the
`sparkConf` of an app that `kubectl` creates.

| Keys | Result | Alternative or reason |
|---|---|---|"""
ACTION_LABELS = {
    "accept": "Accepted",
    "reject": "Error",
    "reject_query": "Error in queries",
    "reject_submission": "Error in `submit`",
    "translate": "[Translated](spark-on-kubernetes.md) by `submit`",
    "warn": "Warning",
}


def format_setting_row(setting):
    default = f"`{setting.default}`".replace("|", r"\|") if setting.default else ""
    alias = f" Alias: `{setting.alias}`." if setting.alias else ""
    return f"| `{setting.key}` | {default} | {setting.description}{alias} |"


def format_rule_row(rule):
    patterns = ", ".join(f"`{pattern}`" for pattern in rule.patterns.split()).replace("|", r"\|")
    message = rule.message[0].upper() + rule.message[1:]
    return f"| {patterns} | {ACTION_LABELS[rule.action]} | {message} |"


def render_page():
    lines = [INTRODUCTION]
    for title, settings in get_settings_by_section().items():
        lines += [f"## {title}\n", "| Key | Default | Description |", "|---|---|---|"]
        lines += map(format_setting_row, settings)
        lines.append("")
    return "\n".join([*lines, OTHER_KEYS, *map(format_rule_row, RULES), ""])


def test_settings_page_matches_the_registry():
    assert PAGE_PATH.read_text() == render_page(), f"out of date: run python {__file__}"


def test_each_key_is_defined_once_and_accepts_its_default():
    settings = [setting for section in get_settings_by_section().values() for setting in section]
    assert len({setting.key for setting in settings}) == len(settings)
    for setting in settings:
        setting.read({})


def test_ignored_key_causes_one_warning_with_its_reason(caplog):
    conf = {"spark.kryo.unsafe": "true", "spark.task.maxfailures": "1", "my.own": "1", "spark.task.cpus": "1"}
    with caplog.at_level(logging.WARNING, "sparkish"):
        check_conf(conf)
        check_conf(conf)
    jvm_warning, misspelling_warning = caplog.messages
    assert "spark.kryo.unsafe" in jvm_warning and "JVM" in jvm_warning
    assert "Did you mean spark.task.maxFailures?" in misspelling_warning


def test_error_for_an_invalid_value_names_its_key():
    with pytest.raises(SettingError, match=r"spark\.task\.cpus is 'two'"):
        check_conf({"spark.task.cpus": "two"})


def test_size_and_duration_units_match_spark():
    sizes = [make_size_parser("m")(text) for text in ("512", "1g", "1.5Gi", "2KB", "7b")]
    assert sizes == [2**29, 2**30, 3 << 29, 2048, 7]
    assert [make_duration_parser("ms")(text) for text in ("250", "3s", "2min", "1H")] == [0.25, 3, 120, 3600]


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page())


def test_size_above_javas_long_is_rejected():
    assert make_size_parser("b")(str(2**63 - 1)) == 2**63
    with pytest.raises(ValueError, match="at most 8192p"):
        make_size_parser("m")("9" * 400)
