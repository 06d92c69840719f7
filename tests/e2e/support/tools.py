"""Third-party programs for the slow tests. Each is installed in .venv-tools when a test first needs it."""

import fcntl
import shutil
import sys

from tests.checkout import ROOT
from tests.e2e.support.kube import run_command
from tests.servers.processes import find_program

_TOOLS_DIRECTORY = ROOT / ".venv-tools"


def _install_once(name, install):
    """Call `install` with a new directory, unless an earlier call has completed. Return the directory."""
    _TOOLS_DIRECTORY.mkdir(exist_ok=True)
    directory = _TOOLS_DIRECTORY / name
    with open(_TOOLS_DIRECTORY / f"{name}.lock", "w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        if not (directory / "installed").exists():
            shutil.rmtree(directory, ignore_errors=True)
            install(directory)
            (directory / "installed").touch()
    return directory


def install_airflow():
    """Return the directory that contains `airflow`."""

    def install(directory):
        run_command(sys.executable, "-m", "venv", directory)
        requirements = ("apache-airflow-core==3.3.2", "apache-airflow-providers-standard")
        run_command(directory / "bin" / "pip", "install", "--no-compile", *requirements)

    return _install_once("airflow", install) / "bin"


def install_argo():
    """Return the directory that contains `argo` and `argocd`."""

    def install(directory):
        packages = ("argo-cli>=4", "argocd-cli>=3")
        run_command(
            find_program("micromamba"), "create", "-y", "-p", directory, "-c", "conda-forge", *packages
        )

    return _install_once("argo", install) / "bin"


def install_prometheus():
    """Return the directory that contains `prometheus` and `promtool`."""

    def install(directory):
        # conda-forge has no promtool, and installing Debian's package would start a service.
        directory.mkdir()
        run_command(find_program("apt-get"), "download", "prometheus", cwd=directory)
        run_command("dpkg", "--extract", *directory.glob("*.deb"), directory)

    return _install_once("prometheus", install) / "usr" / "bin"
