"""`SparkConf`: its values and its defaults."""

import pytest

from sparkish import SparkConf, SparkContext
from sparkish.api import conf
from sparkish.settings.launch_context import launch_context


def test_values_are_converted_to_strings():
    settings = SparkConf().set("b", True).set("a", 1).setIfMissing("a", 2).setExecutorEnv(pairs=[("X", 3)])
    assert settings.toDebugString() == "a=1\nb=True\nspark.executorEnv.X=3"
    assert (settings.get("c"), settings.get("c", "default"), settings.contains("c")) == (
        None,
        "default",
        False,
    )
    with pytest.raises(RuntimeError, match="either"):
        settings.setExecutorEnv("X", 1, [("Y", 2)])


def test_defaults_come_from_the_launcher_and_system_properties(monkeypatch):
    monkeypatch.setattr(launch_context, "conf", {"spark.app.name": "launched"})
    try:
        SparkContext.setSystemProperty("spark.task.cpus", "2")
        SparkContext.setSystemProperty("user.timezone", "UTC")
        assert SparkConf().getAll() == [("spark.app.name", "launched"), ("spark.task.cpus", "2")]
        assert SparkConf(loadDefaults=False).getAll() == []
        assert SparkContext.getSystemProperty("user.timezone") == "UTC"
    finally:
        conf.system_properties.clear()
