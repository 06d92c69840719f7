"""Sparkish works when installed as users install it: away from the checkout, with no extras."""

import shutil
import sys

import pytest

from tests.checkout import ROOT, copy_checkout
from tests.e2e.support.kube import run_command


def build_wheel_requirement(source, pip):
    run_command(pip, "wheel", "--no-deps", "--wheel-dir", source.parent / "dist", source)
    return next((source.parent / "dist").glob("sparkish-*.whl"))


def build_git_requirement(source, _):
    git = ("git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com")
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "test"]):
        run_command(*git, *arguments)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize(
    "build_requirement",
    [build_wheel_requirement, pytest.param(build_git_requirement, marks=pytest.mark.slow)],
)
def test_installed_package_runs_a_manifest(tmp_path, build_requirement):
    if build_requirement is build_git_requirement and not shutil.which("git"):
        pytest.skip("needs git")
    source, bin_directory = copy_checkout(tmp_path / "source"), tmp_path / "venv" / "bin"
    run_command(sys.executable, "-m", "venv", bin_directory.parent)
    run_command(
        bin_directory / "pip", "install", "--no-compile", build_requirement(source, bin_directory / "pip")
    )
    shutil.rmtree(source)
    shutil.copy(ROOT / "examples" / "squares.yaml", tmp_path)

    def run_sparkish(*arguments, **options):
        return run_command(
            bin_directory / "sparkish", *arguments, cwd=tmp_path, env={"TMPDIR": str(tmp_path)}, **options
        )

    assert run_sparkish("run", "squares.yaml").stdout == f"{sum(x * x for x in range(1000))}\n"
    assert "submit" in run_sparkish("--help").stdout
    assert "`cluster` extra" in run_sparkish("status", "squares", check=False).stderr
    assert (
        "No module named 'pyspark'"
        in run_command(bin_directory / "python", "-c", "import pyspark", check=False).stderr
    )
