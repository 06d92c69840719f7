"""The advice that a driver pod prints after a script fails for a missing module or file."""

import subprocess
import sys

import pytest

LAUNCHER = """
import sys
from types import SimpleNamespace
from sparkish.pod.program import Program, run_program
run_program(Program(sys.argv[1], [], [], [], []), SimpleNamespace(arguments=[]), {})
"""


@pytest.mark.parametrize(
    ("source", "expected_options"),
    [("import absent_module", ["--py-files", "--pip"]), ("open('absent.csv')", ["--files"]), ("1 / 0", [])],
)
def test_advice_names_the_options_that_add_the_missing_dependency(tmp_path, source, expected_options):
    (tmp_path / "job.py").write_text(source)
    command = [sys.executable, "-c", LAUNCHER, tmp_path / "job.py"]
    stderr = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert [option for option in ("--py-files", "--pip", "--files") if option in stderr] == expected_options
