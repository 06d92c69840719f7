"""Formats `status.usage`, and the resources that it suggests, for `sparkish status`."""

from collections.abc import Iterator

import msgspec

from sparkish.cli.kube.client import KubeObject
from sparkish.model.usage import AppUsage, PodRequest, RoleUsage
from sparkish.status.records import AppState
from sparkish.ui.formatting import format_bytes
from sparkish.ui.web.sizing import suggest_resources

_RUN_STATES: dict[str, AppState] = {"Complete": "succeeded", "Failed": "failed"}


def describe_usage(status: KubeObject) -> Iterator[tuple[str, str]]:
    """Yield `(label, text)` rows. There are none until a pod has requested resources for a second."""
    usage = msgspec.convert(status.get("usage", {}), AppUsage)
    if usage.allocation is None or not (
        usage.driver.requested_core_seconds or usage.driver.peak_memory_bytes
    ):
        return
    roles = {
        "driver": (usage.driver, usage.allocation.driver),
        "executors": (usage.executor, usage.allocation.executor),
    }
    for label, describe in (
        ("CPU", _describe_cpu),
        ("Memory", _describe_memory),
        ("Scratch", _describe_scratch),
    ):
        lines = [f"{name}: {text}" for name, role in roles.items() if (text := describe(*role))]
        if lines:
            yield label, "\n".join(lines)
    run_state = _RUN_STATES.get(status.get("state", ""), "running")
    sizing = suggest_resources(usage, run_state)
    if sizing.spec_yaml or run_state != "running":
        yield "Sizing", "\n".join(sizing.reasons)
    if sizing.spec_yaml:
        yield "Next run", sizing.spec_yaml


def _describe_cpu(usage: RoleUsage, request: PodRequest) -> str:
    requested, used = usage.requested_core_seconds or 0, usage.used_core_seconds
    if used is None:
        return f"{requested:,.1f} core-seconds requested, use unknown"
    percentage = f" ({used / requested:.0%})" if requested else ""
    return f"{requested:,.1f} core-seconds requested, {_get_qualifier(usage)}{used:,.1f} used{percentage}"


def _describe_memory(usage: RoleUsage, request: PodRequest) -> str | None:
    text = _describe_peak(usage, usage.peak_memory_bytes, request.memory_bytes)
    if text and usage.out_of_memory_limit_bytes:
        return f"{text}, out of memory at {format_bytes(usage.out_of_memory_limit_bytes)}"
    return text


def _describe_scratch(usage: RoleUsage, request: PodRequest) -> str | None:
    return _describe_peak(usage, usage.peak_scratch_bytes, request.disk_limit_bytes)


def _describe_peak(usage: RoleUsage, peak_bytes: int | None, limit_bytes: int | None) -> str | None:
    if peak_bytes is None:
        return None
    limit = f", limit {format_bytes(limit_bytes)}" if limit_bytes else ""
    return f"peak {_get_qualifier(usage)}{format_bytes(peak_bytes)}{limit}"


def _get_qualifier(usage: RoleUsage) -> str:
    return "at least " if usage.is_lower_bound else ""
