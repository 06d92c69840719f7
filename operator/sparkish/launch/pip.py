"""Installs `spec.deps.pip` in a private directory. pip is configured by environment variables."""

import json
import subprocess
import sys
from collections.abc import Sequence

from sparkish.launch.search_path import prepend_package_directory

_ERROR_TAIL_LINE_COUNT = 4


class PipError(Exception):
    """pip exited with a non-zero code. The message ends with the last lines of its output."""


def build_pip_command(
    requirements: Sequence[str], target_directory: str, extra_options: Sequence[str] = ()
) -> list[str]:
    """Return the command that installs `requirements` in `target_directory`, for this interpreter."""
    options = ["--quiet", "--disable-pip-version-check", "--target", target_directory, *extra_options]
    return [sys.executable, "-m", "pip", "install", *options, "--", *requirements]


def install_packages(
    requirements: Sequence[str], scratch_directory: str, pins: Sequence[str] = ()
) -> list[str]:
    """Install `requirements` under a pod's `scratch_directory`, and make them importable. Raise PipError.

    Return a `name==version` pin for each installed package. An executor passes its driver's result as `pins`,
    and so installs the same versions.
    """
    target_directory = f"{scratch_directory}/packages"
    report_path = f"{scratch_directory}/pip-report.json"
    constraints_path = f"{scratch_directory}/pip-pins.txt"
    with open(constraints_path, "w", encoding="utf-8") as file:
        file.writelines(f"{pin}\n" for pin in pins)
    options = ["--no-input", "--no-cache-dir", "--no-warn-conflicts"]
    options += ["--report", report_path, "--constraint", constraints_path]
    result = subprocess.run(
        build_pip_command(requirements, target_directory, options),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    sys.stderr.write(result.stdout)
    if result.returncode:
        output_tail = " ".join(result.stdout.strip().splitlines()[-_ERROR_TAIL_LINE_COUNT:])
        raise PipError(f"pip failed. Check spec.deps.pip, and PIP_INDEX_URL in spec.env. {output_tail}")
    prepend_package_directory(target_directory)
    with open(report_path, encoding="utf-8") as file:
        packages = [entry["metadata"] for entry in json.load(file)["install"]]
    return [f"{package['name']}=={package['version']}" for package in packages]
