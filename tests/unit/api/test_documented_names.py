"""The import paths that the docs have published stay valid, because users' code depends on them."""

import pkgutil
from importlib import import_module

import pytest

# For each module, its documented attributes. A dotted name is a member of a class.
DOCUMENTED_NAMES = {
    "sparkish": """
        Accumulator AccumulatorParam BarrierTaskContext Broadcast InheritableThread RDD RDDBarrier Row
        SparkConf SparkContext SparkFiles SparkSession StatCounter StatusTracker StorageLevel TaskContext
        RDD.preferredLocations SparkContext.makeRDD
        TaskContext.executorId TaskContext.host TaskContext.locality TaskContext.rack
    """,
    "sparkish.errors": "ClosureError JobCancelledError JobError UnsupportedError",
    "sparkish.backends.base": """
        ExecutorBackend ExecutorBackend.close ExecutorBackend.executor_ended ExecutorBackend.set_demand
        ExecutorBackend.start Sockets Sockets.open
    """,
    "sparkish.backends.managed": "ManagedBackend",
    "sparkish.wire.identity": "Credentials",
    "sparkish.wire.sockets": "Sockets",
    "sparkish.model.reports": "LossReason",
    "sparkish_agent.config": "AgentConfig",
}
DOCUMENTED_MODULES = [
    "sparkish.model.demand",
    "sparkish.scheduler",
    "sparkish.standalone.backend",
    "sparkish.wire.manager",
]


@pytest.mark.parametrize(
    "path", [f"{module}:{name}" for module, names in DOCUMENTED_NAMES.items() for name in names.split()]
)
def test_a_documented_name_is_importable(path):
    assert callable(pkgutil.resolve_name(path))


@pytest.mark.parametrize("module_name", DOCUMENTED_MODULES)
def test_a_documented_module_is_importable(module_name):
    assert import_module(module_name).__name__ == module_name
