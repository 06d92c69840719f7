"""Derives the findings at the top of the web view: what failed in an application, and what took its time."""

from collections.abc import Iterator

from sparkish.model.locality import Locality
from sparkish.status.history import AppSnapshot
from sparkish.ui.formatting import format_bytes, format_count
from sparkish.ui.web import failure_findings, skew_findings, time_findings
from sparkish.ui.web.summary import MAX_FINDINGS_PER_TYPE, AppSummary, Finding

_MIN_SIGNIFICANT_BYTES = 1 << 20
_LEVELS = ("error", "warning", "note")


def collect_findings(snapshot: AppSnapshot, summary: AppSummary) -> list[Finding]:
    """Return at least one finding: the program's outcome if it has ended, then errors, warnings and notes."""
    interrupted_work = list(failure_findings.find_interrupted_work(snapshot, summary))
    findings = [
        *interrupted_work,
        *failure_findings.find_failed_jobs(summary),
        *failure_findings.find_lost_executors(summary),
        *(
            Finding("warning", "Scheduler warning", message)
            for message in snapshot.warnings[-MAX_FINDINGS_PER_TYPE:]
        ),
        # The finding about interrupted work already lists the longest tasks.
        *(() if interrupted_work else skew_findings.find_stragglers(summary)),
        *skew_findings.find_skewed_partitions(snapshot, summary),
        *failure_findings.find_retried_errors(summary),
        *failure_findings.find_resubmitted_stages(summary),
        *time_findings.find_slowest_call_site(snapshot, summary),
        *time_findings.find_time_breakdown(summary),
        *time_findings.find_idle_slots(summary),
        *_find_speculation(summary),
        *_find_data_movement(summary),
        *_find_nonlocal_tasks(summary),
        *_find_resource_suggestion(summary),
    ]
    findings.sort(key=lambda finding: _LEVELS.index(finding.level))
    if not summary.stages:
        findings.append(
            Finding("note", "No stage has run yet" if summary.state == "running" else "No stage ran")
        )
    return [*failure_findings.find_outcome(summary), *findings]


def _find_resource_suggestion(summary: AppSummary) -> Iterator[Finding]:
    if summary.sizing.spec_yaml:
        detail = f"{', '.join(summary.sizing.fields)}. The Resources section has the reasons and the YAML."
        yield Finding("note", "Different resources are suggested for the next run", detail)


def _find_speculation(summary: AppSummary) -> Iterator[Finding]:
    if summary.totals.speculative_count:
        yield Finding(
            "note",
            f"{format_count(summary.totals.speculative_count, 'slow task')} got a speculative copy",
            f"The copy finished first in {format_count(summary.totals.speculative_succeeded_count, 'case')}.",
        )


def _find_data_movement(summary: AppSummary) -> Iterator[Finding]:
    """Report spills and traffic between zones."""
    totals = summary.totals
    if totals.bytes_spilled >= _MIN_SIGNIFICANT_BYTES:
        title = f"Tasks spilled {format_bytes(totals.bytes_spilled)} to disk"
        detail = "More partitions or more executor memory can reduce that."
        stage = max(summary.stages, key=lambda stage: stage.totals.bytes_spilled, default=None)
        if stage and stage.totals.bytes_spilled:
            detail = f"Stage {stage.id} spilled {format_bytes(stage.totals.bytes_spilled)}. {detail}"
            yield Finding("note", title, detail, stage.id)
        else:
            yield Finding("note", title, detail)
    if totals.bytes_read_across_zones >= _MIN_SIGNIFICANT_BYTES:
        fraction = totals.bytes_read_across_zones / totals.bytes_read
        detail = f"That is {fraction:.0%} of the shuffle, cache and node data read."
        yield Finding("note", f"{format_bytes(totals.bytes_read_across_zones)} moved between zones", detail)


def _find_nonlocal_tasks(summary: AppSummary) -> Iterator[Finding]:
    """Report tasks that ran away from their preferred location, if they are many and read remote data."""
    other_zone_count = other_node_count = with_preference_count = 0
    for stage in summary.stages:
        counts = stage.totals.locality_counts
        with_preference_count += sum(counts) - counts[Locality.NO_PREF]
        other_zone_count += counts[Locality.ANY]
        # A reducer whose input is on several nodes prefers a zone, so `RACK_LOCAL` is its best level.
        other_node_count += 0 if stage.parent_ids else counts[Locality.RACK_LOCAL]
    nonlocal_count = other_node_count + other_zone_count
    remote_bytes = summary.totals.bytes_read - summary.totals.bytes_read_within_node
    if nonlocal_count > with_preference_count / 5 and remote_bytes >= _MIN_SIGNIFICANT_BYTES:
        yield Finding(
            "note",
            f"{nonlocal_count:,} of {format_count(with_preference_count, 'task')} with a preferred "
            "location ran elsewhere",
            f"{other_zone_count:,} of those ran in another zone."
            if other_zone_count
            else "They ran on other nodes in the same zone.",
        )
