"""Adds directories to the module and executable search paths of this process and its subprocesses."""

import os
import site
import sys


def prepend_package_directory(directory: str) -> None:
    """Make the packages that `pip install --target directory` wrote override the environment's own.

    Their `.pth` files and console scripts work as those of installed packages do.
    """
    sys.path.insert(0, directory)
    site.addsitedir(directory)
    prepend_to_path_variable("PYTHONPATH", directory)
    prepend_to_path_variable("PATH", f"{directory}/bin")


def prepend_to_path_variable(variable: str, directory: str) -> None:
    """Make `directory` the first entry of the environment variable `variable`, and drop duplicate entries."""
    entries = os.environ[variable].split(os.pathsep) if os.environ.get(variable) else []
    os.environ[variable] = os.pathsep.join(dict.fromkeys((directory, *entries)))
