"""Writes a suite's results into its section of docs/performance.md, and draws the main suite's chart."""

import math
from html import escape
from pathlib import Path

from tests.bench.results import build_comparisons
from tests.bench.suites import ENGINES, format_factor
from tests.bench.tables import render_results

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"

_WIDTH, _ROW_HEIGHT, _TOP = 820, 30, 52
_LEFT, _RIGHT = 270, 700


def render_chart(comparisons):
    """Return an SVG with one bar per workload, on a logarithmic axis. Bars start at a ratio of 1."""
    ratios = [comparison.ratio for comparison in comparisons]
    goals = [comparison.workload.min_ratio for comparison in comparisons]
    min_ratio, max_ratio = min(1, *ratios), max(10, *ratios, *goals)
    bottom = _TOP + _ROW_HEIGHT * len(comparisons)

    def compute_x(ratio):
        return round(
            _LEFT + (_RIGHT - _LEFT) * math.log(ratio / min_ratio) / math.log(max_ratio / min_ratio), 1
        )

    shapes = [
        f'<rect width="{_WIDTH}" height="{bottom + 36}" rx="8" fill="#fff"/>',
        '<text x="16" y="28" font-size="15" font-weight="600">Improvement over the baseline</text>',
        f'<text x="{_WIDTH - 16}" y="28" text-anchor="end" fill="#667085">A black mark is the goal</text>',
    ]
    for tick in (tick for tick in (1, 2, 5, 10, 20, 50, 100) if tick <= max_ratio):
        x = compute_x(tick)
        shapes += [
            f'<path d="M{x} {_TOP - 4}V{bottom}" stroke="#e4e7ec"/>',
            f'<text x="{x}" y="{bottom + 18}" text-anchor="middle" fill="#667085">{tick}x</text>',
        ]
    for index, comparison in enumerate(comparisons):
        workload, y = comparison.workload, _TOP + index * _ROW_HEIGHT
        bar_end_x, goal_x = compute_x(comparison.ratio), compute_x(workload.min_ratio)
        color = "#e8590c" if comparison.meets_goal else "#98a2b3"
        label = f"{format_factor(comparison.ratio)} {ENGINES[workload.baseline].title}"
        shapes += [
            f'<text x="{_LEFT - 12}" y="{y + 17}" text-anchor="end">{escape(workload.title)}</text>',
            f'<path d="M{compute_x(1)} {y + 13}H{bar_end_x}" stroke="{color}" stroke-width="18"/>',
            f'<path d="M{goal_x} {y + 1}v24" stroke="#101828" stroke-width="2"/>',
            f'<text x="{max(bar_end_x, goal_x) + 8}" y="{y + 17}">{label}</text>',
        ]
    svg_start_tag = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {bottom + 36}" '
        'font-family="system-ui, sans-serif" font-size="13" fill="#101828">'
    )
    return "\n".join([svg_start_tag, *shapes, "</svg>\n"])


def publish_results(results, docs_directory=DOCS_DIRECTORY):
    section = render_results(results, is_summary=True)
    if results.suite == "main":
        (docs_directory / "images").mkdir(exist_ok=True)
        (docs_directory / "images/performance.svg").write_text(
            render_chart([comparison for comparison in build_comparisons(results) if comparison.ratio])
        )
        section = (
            f"![Sparkish's ratio to the baseline for each workload](images/performance.svg)\n\n{section}"
        )
    page = docs_directory / "performance.md"
    start_marker, end_marker = f"<!-- {results.suite} -->\n", f"<!-- /{results.suite} -->"
    prefix, remainder = page.read_text().split(start_marker)
    _, suffix = remainder.split(end_marker)
    page.write_text(f"{prefix}{start_marker}{section}\n{end_marker}{suffix}")
