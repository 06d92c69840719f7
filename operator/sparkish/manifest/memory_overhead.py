"""Adds the memory that Spark requests beyond a JVM's heap to a role's `memory`, which is the whole pod's."""

import math
from collections.abc import Mapping
from contextlib import suppress

from sparkish.manifest.spec_patch import Patch, build_patch
from sparkish.settings.runtime import PYSPARK_MEMORY
from sparkish.settings.setting import Setting, make_size_parser, parse_boolean
from sparkish.util.quantity import parse_quantity

_SHARED_FACTOR_KEY = "spark.kubernetes.memoryOverheadFactor"
# Spark's defaults for a Python app on Kubernetes.
_DEFAULT_FACTOR = "0.4"
_DEFAULT_MIN_OVERHEAD = "384m"
_DEFAULT_MEMORY = "1Gi"
_OFF_HEAP_ENABLED = Setting("spark.memory.offHeap.enabled", parse_boolean, "false", "")
_OFF_HEAP_SIZE = Setting("spark.memory.offHeap.size", make_size_parser("b"), "0", "")


def _list_overhead_keys(role: str) -> tuple[str, ...]:
    names = ("memoryOverhead", "memoryOverheadFactor", "minMemoryOverhead")
    return (*(f"spark.{role}.{name}" for name in names), _SHARED_FACTOR_KEY)


# The keys whose only effect is on the pod's memory.
OVERHEAD_KEYS = frozenset(
    (
        *_list_overhead_keys("driver"),
        *_list_overhead_keys("executor"),
        _OFF_HEAP_ENABLED.key,
        _OFF_HEAP_SIZE.key,
    )
)
# The keys from which a role's `memory` is computed.
MEMORY_KEYS = OVERHEAD_KEYS | {"spark.driver.memory", "spark.executor.memory", PYSPARK_MEMORY.key}


def build_memory_patch(spec: Patch, role: str, conf: Mapping[str, str]) -> Patch:
    """Return the patch that adds the overhead in `conf` to the role's `memory`, or raise SettingError."""
    memory = spec.get(role, {}).get("memory", _DEFAULT_MEMORY)
    extra_bytes = 0
    if conf.keys() & _list_overhead_keys(role):
        extra_bytes += _compute_overhead_bytes(role, parse_quantity(memory), conf)
    if role == "executor":
        extra_bytes += PYSPARK_MEMORY.read(conf) or 0
        extra_bytes += _OFF_HEAP_SIZE.read(conf) if _OFF_HEAP_ENABLED.read(conf) else 0
    mebibytes = math.ceil(parse_quantity(memory) / 2**20) + (extra_bytes >> 20)
    return build_patch("ROLE.memory", format_mebibytes(mebibytes), role) if extra_bytes >> 20 else {}


def format_mebibytes(mebibytes: int) -> str:
    """Return a Kubernetes quantity: `512Mi` for 512, and `2Gi` for 2048."""
    return f"{mebibytes >> 10}Gi" if mebibytes and mebibytes % 1024 == 0 else f"{mebibytes}Mi"


def _compute_overhead_bytes(role: str, memory_bytes: float, conf: Mapping[str, str]) -> int:
    overhead_key, factor_key, min_overhead_key, _ = _list_overhead_keys(role)
    parse_size = make_size_parser("m")
    factor = Setting(factor_key, _parse_factor, _DEFAULT_FACTOR, "", alias=_SHARED_FACTOR_KEY).read(conf)
    min_overhead_bytes = Setting(min_overhead_key, parse_size, _DEFAULT_MIN_OVERHEAD, "").read(conf)
    if overhead_key in conf:
        return Setting(overhead_key, parse_size, "", "").read(conf)
    return max(int(factor * memory_bytes), min_overhead_bytes)


def _parse_factor(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < 1000:
            return float(text)
    raise ValueError("expected a fraction of the memory, such as 0.4")
