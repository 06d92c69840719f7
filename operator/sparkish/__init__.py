"""Spark without the JVM: PySpark programs on Kubernetes and on a laptop.

Public names are imported lazily, because workers and the operator import this package and use few of them.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sparkish.api.broadcast import Broadcast as Broadcast
    from sparkish.api.conf import SparkConf as SparkConf
    from sparkish.api.context import SparkContext as SparkContext
    from sparkish.api.rdd.rdd import RDD as RDD
    from sparkish.api.rdd.rdd import RDDBarrier as RDDBarrier
    from sparkish.api.row import Row as Row
    from sparkish.api.session import SparkSession as SparkSession
    from sparkish.api.spark_files import SparkFiles as SparkFiles
    from sparkish.api.statcounter import StatCounter as StatCounter
    from sparkish.api.status import SparkExecutorInfo as SparkExecutorInfo
    from sparkish.api.status import SparkJobInfo as SparkJobInfo
    from sparkish.api.status import SparkStageInfo as SparkStageInfo
    from sparkish.api.status import StatusTracker as StatusTracker
    from sparkish.api.storagelevel import StorageLevel as StorageLevel
    from sparkish.api.threads import InheritableThread as InheritableThread
    from sparkish.api.threads import inheritable_thread_target as inheritable_thread_target
    from sparkish.compute.task.accumulators import Accumulator as Accumulator
    from sparkish.compute.task.accumulators import AccumulatorParam as AccumulatorParam
    from sparkish.compute.task.context import BarrierTaskContext as BarrierTaskContext
    from sparkish.compute.task.context import BarrierTaskInfo as BarrierTaskInfo
    from sparkish.compute.task.context import TaskContext as TaskContext

_NAMES_BY_MODULE = {
    "api.broadcast": ["Broadcast"],
    "api.conf": ["SparkConf"],
    "api.context": ["SparkContext"],
    "api.rdd.rdd": ["RDD", "RDDBarrier"],
    "api.row": ["Row"],
    "api.session": ["SparkSession"],
    "api.spark_files": ["SparkFiles"],
    "api.statcounter": ["StatCounter"],
    "api.status": ["SparkExecutorInfo", "SparkJobInfo", "SparkStageInfo", "StatusTracker"],
    "api.storagelevel": ["StorageLevel"],
    "api.threads": ["InheritableThread", "inheritable_thread_target"],
    "compute.task.accumulators": ["Accumulator", "AccumulatorParam"],
    "compute.task.context": ["BarrierTaskContext", "BarrierTaskInfo", "TaskContext"],
}
_MODULE_BY_NAME = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

# Hidden from type checkers: a module `__getattr__` would make them accept misspelled names.
if not TYPE_CHECKING:
    __all__ = sorted(_MODULE_BY_NAME)

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
