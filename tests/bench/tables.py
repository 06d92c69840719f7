"""Formats results as Markdown, for both the terminal and the docs."""

import statistics
from collections import Counter

from tests.bench.programs.engines import PEER_DIFFERS, PEER_FAILS
from tests.bench.results import Cell, Comparison, Sample, build_comparisons
from tests.bench.suites import ENGINES, EXECUTOR_MIB, SUITES, Workload, format_factor, format_mib

# The number of workloads with the lowest ratios whose figures a summary shows.
_SUMMARY_ROW_COUNT = 8


def _format_table(header, rows):
    """Return an aligned Markdown table, without the columns that are empty in all `rows`."""
    column_indexes = [index for index in range(len(header)) if any(row[index] for row in rows)]
    widths = {index: max(len(row[index]) for row in [header, *rows]) for index in column_indexes}
    separator = ["-" * widths.get(index, 0) for index in range(len(header))]
    lines = [
        " | ".join(row[index].ljust(widths[index]) for index in column_indexes)
        for row in [header, separator, *rows]
    ]
    return "\n".join(f"| {line} |" for line in lines)


def _format_cell(comparison, engine):
    cell = comparison.cells.get(engine)
    if cell is None:
        return ""
    if (engine, repr(PEER_FAILS)) in comparison.outputs:
        return PEER_FAILS
    return comparison.workload.format_value(cell.median) + (
        f" ±{cell.spread:.0%}" if len(cell.samples) > 1 else ""
    )


def _format_ratio(comparison):
    return "" if comparison.ratio is None else format_factor(comparison.ratio)


def _format_goal(workload):
    if workload.max_value is not None:
        return f"at most {workload.format_value(workload.max_value)}"
    if workload.baseline is None:
        return ""
    baseline_title = ENGINES[workload.baseline].title
    return f"{workload.min_ratio:g}x {baseline_title}" if workload.min_ratio else f"none ({baseline_title})"


def _format_goal_status(is_met):
    return {True: "met", False: "MISSED", None: ""}[is_met]


def _format_peak_memory(comparison, engine):
    cell = comparison.cells.get(engine)
    return format_mib(cell.peak_mib) if cell and cell.peak_mib else ""


def _render_costs(comparisons, engines):
    rows = [
        [
            comparison.workload.title,
            *(_format_cell(comparison, engine) for engine in engines),
            _format_ratio(comparison),
            _format_goal(comparison.workload),
            _format_goal_status(comparison.meets_goal),
        ]
        for comparison in comparisons
    ]
    return _format_table(
        ["Workload", *(ENGINES[engine].title for engine in engines), "Ratio", "Goal", "Result"], rows
    )


def _render_peak_memory(comparisons, engines):
    rows = [
        [comparison.workload.title, *(_format_peak_memory(comparison, engine) for engine in engines)]
        for comparison in comparisons
    ]
    header = ["Peak memory", *(ENGINES[engine].title for engine in engines)]
    return _format_table(header, [row for row in rows if any(row[1:])])


def _render_executor_peak(results):
    peak = max(mib for sample in results.samples for mib in sample.memory[1:])
    return (
        f"The highest peak of an executor was {format_mib(peak)}, of a limit of {format_mib(EXECUTOR_MIB)}: "
        f"{_format_goal_status(peak <= EXECUTOR_MIB)}."
    )


def _render_wide_summary(comparisons, suite):
    lines = []
    for size in ("small", "large"):
        ratios = [
            comparison.ratio
            for comparison in comparisons
            if comparison.ratio and comparison.name.endswith(size)
        ]
        if ratios:
            mean = statistics.geometric_mean(ratios)
            status = _format_goal_status(mean >= suite.min_mean_ratio)
            goal = f" (goal {suite.min_mean_ratio}x: {status})"
            lines.append(
                f"- At the {size} size, the geometric mean of {len(ratios)} ratios is {format_factor(mean)}"
                f"{goal if size == 'large' else ''}; the lowest is {format_factor(min(ratios))}."
            )
    if lines:
        slower = [
            f"`{comparison.name}` ({_format_ratio(comparison)})"
            for comparison in comparisons
            if comparison.meets_goal is False
        ]
        margin = 1 / suite.default_workload.min_ratio - 1
        label = f"More than {margin:.0%} slower" if margin else "Slower"
        lines.append(f"- {label} than PySpark: {', '.join(slower) or 'none'}.")
    return "\n".join(lines)


def _render_wide_costs(comparisons, engines, is_summary):
    by_name = {comparison.name: comparison for comparison in comparisons}

    def format_columns(name):
        comparison = by_name.get(name)
        return (
            [*(_format_cell(comparison, engine) for engine in engines), _format_ratio(comparison)]
            if comparison
            else ["", "", ""]
        )

    if is_summary:
        comparisons = sorted(comparisons, key=lambda comparison: comparison.ratio or 0)
    cases = list(dict.fromkeys(comparison.name.rpartition("/")[0] for comparison in comparisons))
    if is_summary:
        del cases[_SUMMARY_ROW_COUNT:]
    rows = [
        [f"`{case}`", *format_columns(f"{case}/small"), *format_columns(f"{case}/large")] for case in cases
    ]
    header = [
        "Lowest ratios" if is_summary else "Operation",
        "Small: Sparkish",
        "PySpark",
        "Ratio",
        "Large: Sparkish",
        "PySpark",
        "Ratio",
    ]
    return _format_table(header, rows)


def _sum_queries(comparisons):
    """Return a Cell for each engine, with one sample for each run: the sum over `comparisons`."""
    cells = {}
    for engine in comparisons[0].cells:
        runs = zip(*(comparison.cells[engine].samples for comparison in comparisons), strict=False)
        cells[engine] = Cell([Sample("total", sum(sample.value for sample in run), "") for run in runs])
    return cells


def _render_totals(comparisons, suite):
    cells = _sum_queries(comparisons)
    subjects = [engine for engine in suite.engines if engine in cells and engine.startswith("sparkish")]
    peers = [engine for engine in suite.engines if engine in cells and engine not in subjects]

    def compare_totals(engine, baseline=None, min_ratio=None):
        return Comparison("total", Workload("", baseline, min_ratio), cells, engine)

    def format_goal(goal):
        status = _format_goal_status(compare_totals(goal.engine, goal.baseline, goal.min_ratio).meets_goal)
        return f"{goal.min_ratio:g}x {ENGINES[goal.baseline].title}: {status or 'not measured'}"

    rows = [
        [
            ENGINES[engine].title,
            _format_cell(compare_totals(engine), engine),
            *(_format_ratio(compare_totals(engine, peer)) if engine in subjects else "" for peer in peers),
            "; ".join(format_goal(goal) for goal in suite.total_goals if goal.engine == engine),
        ]
        for engine in subjects + peers
    ]
    ratio_titles = [f"Ratio to {ENGINES[peer].title}" for peer in peers]
    return _format_table(["Engine", f"{len(comparisons)} queries", *ratio_titles, "Goal"], rows)


def _list_lost_queries(comparisons, suite):
    """Return lines that name the queries on which PySpark or Sail is faster, lowest ratio first."""
    lines = []
    for engine in (engine for engine in comparisons[0].cells if engine.startswith("sparkish")):
        # Sail runs in one process, so it is compared only with the suite's first engine.
        for peer in ("pyspark", "sail") if engine == suite.engines[0] else ("pyspark",):
            if peer in comparisons[0].cells:
                ratios = sorted(
                    (comparison.cells[peer].median / comparison.cells[engine].median, comparison.name)
                    for comparison in comparisons
                )
                lost = ", ".join(
                    f"{name} ({format_factor(ratio)})" if index < _SUMMARY_ROW_COUNT else name
                    for index, (ratio, name) in enumerate(ratios)
                    if ratio < 1
                )
                lines.append(
                    f"- {ENGINES[engine].title}, slower than {ENGINES[peer].title}: {lost or 'none'}."
                )
    return lines


def _list_peer_faults(comparisons, engines):
    descriptions = {
        PEER_DIFFERS: "returns other rows than PySpark for {}, which the totals include",
        PEER_FAILS: "fails on {}, which the totals of all engines exclude",
    }
    return [
        f"- {ENGINES[engine].title} {description.format(', '.join(names))}."
        for engine in engines
        for output, description in descriptions.items()
        if (names := [item.name for item in comparisons if (engine, repr(output)) in item.outputs])
    ]


def _render_tpc_parts(comparisons, suite, is_summary):
    parts = [] if is_summary else [_render_costs(comparisons, suite.engines)]
    engines = {engine for comparison in comparisons for engine in comparison.cells}
    common_queries = [
        comparison
        for comparison in comparisons
        if comparison.cells.keys() == engines
        and all(output != repr(PEER_FAILS) for _, output in comparison.outputs)
    ]
    notes = _list_peer_faults(comparisons, suite.engines)
    if common_queries:
        parts.append(_render_totals(common_queries, suite))
        notes = _list_lost_queries(common_queries, suite) + notes
    return [*parts, "\n".join(notes)]


def _describe_runs(results):
    if results.run_count == 1:
        return "One run"
    run_counts = Counter(engine for engine, _ in sorted(results.finished_runs))
    exceptions = "".join(
        f"; {ENGINES[engine].title} has only {count}"
        for engine, count in run_counts.items()
        if count < results.run_count
    )
    return f"Median of {results.run_count} runs, ± half the range{exceptions}"


def render_results(results, is_summary=False):
    """Return Markdown. With `is_summary`, a long table is reduced to its totals and its worst rows."""
    comparisons, suite = build_comparisons(results), SUITES[results.suite]
    engines = suite.engines
    if not comparisons:
        return "No workload was measured."
    if suite.min_mean_ratio:
        parts = [
            _render_wide_summary(comparisons, suite),
            _render_wide_costs(comparisons, engines, is_summary),
        ]
    elif suite.tpc_name:
        parts = _render_tpc_parts(comparisons, suite, is_summary)
    else:
        parts = [_render_costs(comparisons, engines)]
    if results.suite == "main" and any(sample.memory for sample in results.samples):
        parts.append(_render_peak_memory(comparisons, engines))
    if results.suite.endswith("growth"):
        parts.append(_render_executor_peak(results))
    baseline_note = " The baselines are from an earlier run." if results.has_saved_baselines else ""
    parts.append(
        f"{_describe_runs(results)}; seed {results.seed}, scale {results.scale:g}; {results.machine}."
        f"{baseline_note}"
    )
    return "\n\n".join(part for part in parts if part)
