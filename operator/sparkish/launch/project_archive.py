"""The zip files in which `sparkish submit` uploads directories, and their extraction in a driver pod.

They are entries of `spec.deps`, and their names are a stable format. An image of release 0.1.0 does not
extract them, and imports from those in `pyFiles` as from any zip file.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Mapping

# The files of the script's directory.
PROJECT_ARCHIVE_NAME = "sparkish-project.zip"
# Follows the name of a directory that was given in `--py-files` or `--files`.
DIRECTORY_ARCHIVE_SUFFIX = ".sparkish-directory.zip"
# An optional member of the project archive: a JSON object that maps a path in the project to the name under
# which `--files` ships that file.
LINKS_MEMBER_NAME = ".sparkish-links.json"


def extract_directory(location: str, parent_directory: str) -> str:
    """If the local `path[#alias]` is a directory's archive, return the extracted copy's. Else return it."""
    from sparkish.storage.downloads import split_alias

    path, alias = split_alias(location)
    if not path.endswith(DIRECTORY_ARCHIVE_SUFFIX):
        return location
    directory = _extract_archive(path, parent_directory, DIRECTORY_ARCHIVE_SUFFIX)
    return directory if alias is None else f"{directory}#{alias}"


def extract_project(
    archive_path: str, script_path: str, paths_by_shipped_name: Mapping[str, str], parent_directory: str
) -> str:
    """Rebuild the script's directory under `parent_directory`, and return the script's path in it."""
    root = _extract_archive(archive_path, parent_directory, ".zip")
    if os.path.exists(links_path := f"{root}/{LINKS_MEMBER_NAME}"):
        with open(links_path, encoding="utf-8") as file:
            for relative_path, name in json.load(file).items():
                # Shipped files are siblings of the root on executors too, so a relative link works in both.
                _create_link(paths_by_shipped_name[name], sibling_path := f"{os.path.dirname(root)}/{name}")
                link_path = f"{root}/{relative_path}"
                _create_link(os.path.relpath(sibling_path, os.path.dirname(link_path)), link_path)
        os.remove(links_path)
    return shutil.copyfile(script_path, f"{root}/{os.path.basename(script_path)}")


def _extract_archive(archive_path: str, parent_directory: str, suffix: str) -> str:
    from sparkish.storage.archives import extract_zip

    name = os.path.basename(archive_path).removesuffix(suffix)
    os.mkdir(directory := f"{tempfile.mkdtemp(dir=parent_directory)}/{name}")
    extract_zip(archive_path, directory)
    return directory


def _create_link(target: str, link_path: str) -> None:
    if not os.path.lexists(link_path):
        os.makedirs(os.path.dirname(link_path), exist_ok=True)
        os.symlink(target, link_path)
