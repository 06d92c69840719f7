"""Each public member of PySpark's classes has the same signature here, or is documented as unsupported."""

import contextlib
import inspect
import re
from typing import NoReturn

import pyspark
import pytest
from pyspark.statcounter import StatCounter

import sparkish
from sparkish.errors import UnsupportedError
from sparkish.settings.registry import validate_conf
from sparkish.settings.setting import SettingError
from sparkish.settings.storage import is_storage_key
from tests.checkout import ROOT

CLASS_NAMES = """RDD RDDBarrier SparkContext SparkConf TaskContext BarrierTaskContext Broadcast Accumulator
AccumulatorParam SparkFiles StorageLevel InheritableThread StatusTracker"""
PYSPARK_CLASSES = {name: getattr(pyspark, name) for name in CLASS_NAMES.split()} | {
    "StatCounter": StatCounter
}
DOCS_PAGE = ROOT / "docs" / "pyspark.md"


def classify_members(class_name):
    """Return the public member names of PySpark's class as `(supported, unsupported)` in Sparkish."""
    cls = getattr(sparkish, class_name)
    public_names = [name for name in vars(PYSPARK_CLASSES[class_name]) if not name.startswith("_")]
    # An RDD's `context` is set on the instance.
    members_by_name = {name: None if name == "context" else getattr(cls, name) for name in public_names}
    unsupported_names = {
        name
        for name, member in members_by_name.items()
        if callable(member) and inspect.signature(member).return_annotation in (NoReturn, "NoReturn")
    }
    return sorted(members_by_name.keys() - unsupported_names), sorted(unsupported_names)


def describe_parameters(function):
    """Return each parameter's name, kind and default. A function as a default counts as None."""
    return [
        (
            parameter.name,
            parameter.kind,
            repr(None if inspect.isfunction(parameter.default) else parameter.default),
        )
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]


@pytest.mark.parametrize("name", PYSPARK_CLASSES)
def test_signatures_equal_those_of_pyspark(name):
    method_names = [
        method_name
        for method_name in classify_members(name)[0]
        if callable(getattr(PYSPARK_CLASSES[name], method_name))
    ]
    actual, expected = (
        {method_name: describe_parameters(getattr(cls, method_name)) for method_name in method_names}
        for cls in (getattr(sparkish, name), PYSPARK_CLASSES[name])
    )
    assert actual == expected


@pytest.mark.parametrize(
    "name", ["SparkContext", "SparkConf", "StorageLevel", "StatCounter", "InheritableThread"]
)
def test_constructors_take_the_same_arguments(name):
    actual, expected = (
        inspect.signature(cls).parameters for cls in (getattr(sparkish, name), PYSPARK_CLASSES[name])
    )
    assert list(actual) == list(expected)


@pytest.mark.parametrize("name", ["RDD", "SparkContext", "TaskContext"])
def test_unsupported_methods_raise_an_error_that_names_the_jvm(engines, name):
    context = engines[1][1]
    target = {"RDD": context.range(1), "SparkContext": context, "TaskContext": sparkish.TaskContext}[name]
    for method in (getattr(target, method_name) for method_name in classify_members(name)[1]):
        with pytest.raises(UnsupportedError, match="JVM"):
            method(*[None] * len(inspect.signature(method).parameters))


@pytest.mark.parametrize("name", PYSPARK_CLASSES)
def test_the_methods_table_in_the_docs_matches_the_classes(name):
    row = re.search(rf"^\| `{name}` \|(.*)\|(.*)\|$", DOCS_PAGE.read_text(), re.MULTILINE)
    assert tuple(re.findall(r"\w+", cell) for cell in row.groups()) == classify_members(name)


def test_every_key_that_spark_registers_is_classified(engines):
    jvm = engines[0][1]._jvm
    for name in (
        "internal.config.package",
        "internal.config.Python",
        "internal.config.UI",
        "deploy.k8s.Config",
    ):
        jvm.java.lang.Class.forName(f"org.apache.spark.{name}$")
    keys = [
        entry.key() for entry in jvm.org.apache.spark.internal.config.ConfigEntry.listAllEntries().toArray()
    ]
    assert len(keys) > 400
    unclassified = []
    for key in keys:
        if not re.search(r"\.test(ing)?\b", key) and not is_storage_key(key):
            with contextlib.suppress(SettingError):
                unclassified += [
                    warning for warning in validate_conf({key: "1"}) if "not a Sparkish setting" in warning
                ]
    assert unclassified == []
