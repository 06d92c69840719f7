"""Maps the `sparkish` names in stored pickle files to their present locations, so that code can move.

A pickle imports a class or function by its module and name. When one that rows can refer to is moved or
renamed, update its values in `STORED_NAMES`, and add a key for its new location, which files will store.
"""

from importlib import import_module
from types import ModuleType

PACKAGE_PREFIX = "sparkish."

# A key is "module:name" as stored, without the package prefix. Keys are part of the file format and never
# change; they are not dotted paths, so that a search and replace of a module's path leaves them alone.
STORED_NAMES = {
    "api.application:Application": "sparkish.api.context.SparkContext",
    "api.broadcast:Broadcast": "sparkish.api.broadcast.Broadcast",
    "api.broadcast:_restore": "sparkish.api.broadcast._restore_broadcast",
    "api.conf:SparkConf": "sparkish.api.conf.SparkConf",
    "api.context:SparkContext": "sparkish.api.context.SparkContext",
    "api.job_control:JobControl": "sparkish.api.context.SparkContext",
    "api.jvm_only:JvmOnly": "sparkish.api.context.SparkContext",
    "api.rdd.approximate:BoundedFloat": "sparkish.api.rdd.approximate.BoundedFloat",
    "api.rdd.barrier:RDDBarrier": "sparkish.api.rdd.rdd.RDDBarrier",
    "api.rdd.rdd:RDD": "sparkish.api.rdd.rdd.RDD",
    "api.resultiterable:ResultIterable": "sparkish.api.resultiterable.ResultIterable",
    "api.row:Row": "sparkish.api.row.Row",
    "api.row:_named_row": "sparkish.api.row._named_row",
    "api.serializers:AutoBatchedSerializer": "sparkish.api.serializers.AutoBatchedSerializer",
    "api.serializers:BatchedSerializer": "sparkish.api.serializers.BatchedSerializer",
    "api.serializers:CPickleSerializer": "sparkish.api.serializers.CPickleSerializer",
    "api.serializers:CloudPickleSerializer": "sparkish.api.serializers.CloudPickleSerializer",
    "api.serializers:MarshalSerializer": "sparkish.api.serializers.MarshalSerializer",
    "api.session:SparkSession": "sparkish.api.session.SparkSession",
    "api.shipping:Shipping": "sparkish.api.context.SparkContext",
    "api.spark_files:SparkFiles": "sparkish.api.spark_files.SparkFiles",
    "api.statcounter:StatCounter": "sparkish.api.statcounter.StatCounter",
    "api.status:SparkExecutorInfo": "sparkish.api.status.SparkExecutorInfo",
    "api.status:SparkJobInfo": "sparkish.api.status.SparkJobInfo",
    "api.status:SparkStageInfo": "sparkish.api.status.SparkStageInfo",
    "api.status:StatusTracker": "sparkish.api.status.StatusTracker",
    "api.storagelevel:StorageLevel": "sparkish.api.storagelevel.StorageLevel",
    "api.threads:InheritableThread": "sparkish.api.threads.InheritableThread",
    "api.threads:inheritable_thread_target": "sparkish.api.threads.inheritable_thread_target",
    "compute.accumulators:Accumulator": "sparkish.compute.task.accumulators.Accumulator",
    "compute.accumulators:AccumulatorParam": "sparkish.compute.task.accumulators.AccumulatorParam",
    "compute.accumulators:AddingAccumulatorParam": (
        "sparkish.compute.task.accumulators.AddingAccumulatorParam"
    ),
    "compute.accumulators:_restore": "sparkish.compute.task.accumulators._restore_accumulator",
    "compute.hashing:portable_hash": "sparkish.compute.shuffle.hashing.portable_hash",
    "compute.partitioner:KeyRanges": "sparkish.compute.shuffle.partitioner.RangePartitionFunction",
    "compute.partitioner:Partitioner": "sparkish.compute.shuffle.partitioner.Partitioner",
    "compute.pickling:_make_code": "sparkish.compute.serialization.pickling._make_code",
    "compute.reducers:make_cached_function": "sparkish.compute.serialization.reducers.make_cached_function",
    "compute.task_context:BarrierTaskContext": "sparkish.compute.task.context.BarrierTaskContext",
    "compute.task_context:BarrierTaskInfo": "sparkish.compute.task.context.BarrierTaskInfo",
    "compute.task_context:TaskContext": "sparkish.compute.task.context.TaskContext",
    "storage.pickles:long_list": "sparkish.storage.formats.pickles.load_spilled_list",
    # The present locations, where they differ from those above.
    "api.broadcast:_restore_broadcast": "sparkish.api.broadcast._restore_broadcast",
    "api.rdd.rdd:RDDBarrier": "sparkish.api.rdd.rdd.RDDBarrier",
    "compute.serialization.pickling:_make_code": "sparkish.compute.serialization.pickling._make_code",
    "compute.serialization.reducers:make_cached_function": (
        "sparkish.compute.serialization.reducers.make_cached_function"
    ),
    "compute.shuffle.hashing:portable_hash": "sparkish.compute.shuffle.hashing.portable_hash",
    "compute.shuffle.partitioner:Partitioner": "sparkish.compute.shuffle.partitioner.Partitioner",
    "compute.shuffle.partitioner:RangePartitionFunction": (
        "sparkish.compute.shuffle.partitioner.RangePartitionFunction"
    ),
    "compute.task.accumulators:Accumulator": "sparkish.compute.task.accumulators.Accumulator",
    "compute.task.accumulators:AccumulatorParam": "sparkish.compute.task.accumulators.AccumulatorParam",
    "compute.task.accumulators:AddingAccumulatorParam": (
        "sparkish.compute.task.accumulators.AddingAccumulatorParam"
    ),
    "compute.task.accumulators:_restore_accumulator": (
        "sparkish.compute.task.accumulators._restore_accumulator"
    ),
    "compute.task.context:BarrierTaskContext": "sparkish.compute.task.context.BarrierTaskContext",
    "compute.task.context:BarrierTaskInfo": "sparkish.compute.task.context.BarrierTaskInfo",
    "compute.task.context:TaskContext": "sparkish.compute.task.context.TaskContext",
    "storage.formats.pickles:load_spilled_list": "sparkish.storage.formats.pickles.load_spilled_list",
}


def resolve_stored_name(module: str, name: str) -> tuple[str, str]:
    """Return the present `(module, name)` of a global that a pickle file refers to.

    `name` is a qualified name, so a method such as `TaskContext.get` is resolved through its class.
    """
    if module.startswith(PACKAGE_PREFIX):
        top_level_name, dot, member_name = name.partition(".")
        path = STORED_NAMES.get(f"{module.removeprefix(PACKAGE_PREFIX)}:{top_level_name}")
        if path is not None:
            module, _, top_level_name = path.rpartition(".")
            name = top_level_name + dot + member_name
        elif module.startswith(f"{PACKAGE_PREFIX}api.rdd.") and name.isalpha() and name[0].islower():
            # Version 1 files store a method of `RDD` as a camelCase function of a module in that package.
            module, name = "sparkish.api.rdd.rdd", f"RDD.{name}"
    return module, name


def import_stored_module(name: str) -> ModuleType:
    """Import a module that a pickle file refers to. Return an empty one for a removed `sparkish` submodule.

    With a function that uses the `sparkish` package, cloudpickle stores each submodule whose path consists of
    names in the function's code. An unrelated `job.storage.text` thus stores a submodule that is never used.
    """
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if not (error.name or "").startswith(PACKAGE_PREFIX):
            raise
        return ModuleType(name)
