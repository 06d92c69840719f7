"""The saved form of samples, and the medians, ratios and goal checks that are derived from them."""

import os
import platform
import statistics
import subprocess
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct, field

from tests.bench.programs.engines import PEER_DIFFERS, PEER_FAILS
from tests.bench.suites import ENGINES, SUITES, Workload


class Sample(Struct):
    """One measurement of a workload. The names in `field` are the keys of saved results."""

    workload: str = field(name="row")
    value: float
    # The `repr` of the workload's result, which must be equal for all engines.
    output: str = field(name="answer")
    # Peak MiB of the driver, followed by that of each child process with its descendants.
    memory: tuple[float, ...] | None = None
    engine: str = ""
    run_number: int = 0


class Results(Struct):
    """All samples of one suite, as saved in SUITE.json."""

    suite: str
    seed: int
    scale: float
    run_count: int = field(name="runs")
    machine: str
    samples: list[Sample] = []
    errors: list[str] = []
    # True if the baselines' samples come from an earlier run, which is adequate only for tuning.
    has_saved_baselines: bool = field(default=False, name="borrows_peers")
    row_patterns: list[str] = []
    # The `(engine, run number)` of each process that ended without an error.
    finished_runs: set[tuple[str, int]] = set()

    def discard_unfinished_runs(self):
        self.errors = []
        self.samples = [
            sample for sample in self.samples if (sample.engine, sample.run_number) in self.finished_runs
        ]


@dataclass
class Cell:
    """The samples of one workload on one engine."""

    samples: list[Sample]

    @property
    def median(self):
        return statistics.median(sample.value for sample in self.samples)

    @property
    def spread(self):
        """Half the range, as a fraction of the median."""
        values = [sample.value for sample in self.samples]
        return (max(values) - min(values)) / 2 / self.median if self.median else 0

    @property
    def peak_mib(self):
        return max((sum(sample.memory) for sample in self.samples if sample.memory), default=None)


@dataclass
class Comparison:
    """The results of one workload, with `cells` by engine. The goal applies to `subject_engine`."""

    name: str
    workload: Workload
    cells: dict[str, Cell]
    subject_engine: str

    @property
    def ratio(self):
        """The baseline's median cost divided by the subject's, or None if either did not run."""
        if self.subject_engine in self.cells and self.workload.baseline in self.cells:
            return self.cells[self.workload.baseline].median / self.cells[self.subject_engine].median
        return None

    @property
    def meets_goal(self):
        """None if the workload has no goal, or its baseline did not run."""
        if self.workload.max_value is not None:
            return all(cell.median <= self.workload.max_value for cell in self.cells.values())
        if self.ratio is None or self.workload.min_ratio is None:
            return None
        return self.ratio >= self.workload.min_ratio

    @property
    def outputs(self):
        return {(sample.engine, sample.output) for cell in self.cells.values() for sample in cell.samples}

    @property
    def has_correct_outputs(self):
        """Whether all outputs are equal. A workload that verifies itself outputs False on failure."""
        distinct_outputs = {output for _, output in self.outputs} - {repr(PEER_DIFFERS), repr(PEER_FAILS)}
        return len(distinct_outputs) <= 1 and distinct_outputs != {"False"}


def build_comparisons(results):
    suite = SUITES[results.suite]
    cells = {name: {} for name in suite.workloads}
    for sample in results.samples:
        cells.setdefault(sample.workload, {}).setdefault(sample.engine, Cell([])).samples.append(sample)
    return [
        Comparison(name, suite.get_workload(name), engine_cells, suite.engines[0])
        for name, engine_cells in cells.items()
        if engine_cells
    ]


def find_errors(results):
    """Return the errors that invalidate a run. A missed goal is not an error."""
    mismatches = [
        comparison for comparison in build_comparisons(results) if not comparison.has_correct_outputs
    ]
    return results.errors + [
        f"{comparison.name}: wrong or differing outputs: {sorted(comparison.outputs)}"
        for comparison in mismatches
    ]


def _read_version(engine):
    source = f"from importlib.metadata import version; print(version({engine.distribution!r}))"
    return subprocess.check_output([engine.python, "-c", source], text=True).strip()


def describe_machine(engines):
    cpu_info = Path("/proc/cpuinfo").read_text().splitlines()
    model = next(
        (line.partition(": ")[2] for line in cpu_info if line.startswith("model name")), platform.machine()
    )
    engine_versions = [
        f"{engine.title} {_read_version(engine)}"
        for name, engine in ENGINES.items()
        if name in engines and engine.distribution
    ]
    return ", ".join(
        [f"{os.cpu_count()} cores ({model})", f"Python {platform.python_version()}", *engine_versions]
    )
