"""The number of task slots of an executor. The scheduler, the settings and the agent all compute it here."""

# Each slot is a process, and has an entry in shared memory that is mapped before `spark.task.cpus` is known.
MAX_SLOTS_PER_EXECUTOR = 4096
_NANOCORES_PER_CORE = 10**9
# A map task spills its output once it has buffered this fraction of its memory budget, or the maximum.
SHUFFLE_BUFFER_FRACTION, MAX_SHUFFLE_BUFFER_BYTES = 1 / 8, 32 << 20


def count_slots(cores: int, task_cpus: float, resource_slots: int | None = None) -> int:
    """Return how many tasks of `task_cpus` cores each run concurrently on `cores` cores.

    `resource_slots` is the limit from `count_resource_slots`, if tasks need devices such as GPUs.
    """
    # Divide integers, because `1 // 0.1` is 9 in floating point. Spark also keeps nine decimal places.
    core_slots = cores * _NANOCORES_PER_CORE // round(task_cpus * _NANOCORES_PER_CORE)
    return core_slots if resource_slots is None else min(core_slots, resource_slots)
