"""Implements `addFile`, `addPyFile` and `addArchive`, which ship files to current and future executors."""

from __future__ import annotations

import filecmp
import os
import shutil
import stat
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from sparkish.util.import_paths import add_import_path

if TYPE_CHECKING:
    from sparkish.driver.driver import Driver

# The zip formats that Python can import from.
PACKAGE_EXTENSIONS = (".zip", ".egg", ".jar", ".whl")
# The ASCII characters that `java.net.URI` encodes in a path.
_URL_ESCAPES = {code: f"%{code:02X}" for code in (*range(0x21), *b'"#%<>?[\\]^`{|}\x7f')}


class FileShipper:
    """Stages the files that a context ships, and publishes them through the driver under unique names.

    A name is published again only with the same contents. `_lock` guards that check and the publication.
    """

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        # These two dicts are insertion-ordered sets.
        self._file_urls: dict[str, None] = {}
        self._archive_urls: dict[str, None] = {}
        # For each published name, whether `add_py_file` added it.
        self._is_py_file_by_name: dict[str, bool] = {}
        self._lock = threading.Lock()

    @property
    def file_urls(self) -> list[str]:
        return list(self._file_urls)

    @property
    def archive_urls(self) -> list[str]:
        return list(self._archive_urls)

    def add_file(self, location: str, recursive: bool) -> None:
        """Ship the file at the path or URL `location`, or with `recursive` the directory."""
        self._file_urls[self._ship_file(location, recursive=recursive)] = None

    def add_py_file(self, location: str) -> None:
        """Ship `location`, and make it importable ahead of installed packages."""
        self._file_urls[self._ship_file(location, recursive=True, is_py_file=True)] = None

    def add_archive(self, location: str) -> None:
        """Ship `location`, extracted if its extension is that of an archive."""
        self._archive_urls[self._ship_file(location, is_archive=True)] = None

    def expand_globs(self, *locations: str) -> Iterator[str]:
        """Yield the matches of each glob in `locations`."""
        for location in locations:
            # Imported in the loop, so that a context that ships nothing does not load the storage layer.
            from sparkish.storage.downloads import expand_glob

            yield from expand_glob(location, self._driver.conf)

    def remove_import_paths(self) -> None:
        """Remove the shipped files from the driver's `sys.path`."""
        if self._is_py_file_by_name:
            files_directory = f"{self._driver.files.directory}/"
            sys.path[:] = [entry for entry in sys.path if not f"{entry}/".startswith(files_directory)]

    def _ship_file(
        self, location: str, *, recursive: bool = False, is_py_file: bool = False, is_archive: bool = False
    ) -> str:
        """Fetch, stage and publish the file at `location`. Return its URL as `listFiles` shows it."""
        from sparkish.storage import downloads

        source, alias = (downloads.split_alias if is_archive else downloads.split_file_alias)(location)
        display_name = downloads.describe_location(source)
        if alias is not None and {"", ".", ".."} & {*alias.split("/")}:
            raise ValueError(f"The alias {alias!r} of {display_name} must be a relative path without `..`.")
        with tempfile.TemporaryDirectory(dir=self._driver.scratch_dir) as staging_directory:
            local_path = downloads.fetch_file(source, staging_directory, self._driver.conf)
            is_directory = os.path.isdir(local_path)
            if is_directory and not recursive:
                advice = "addFile with recursive=True" if is_archive else "recursive=True"
                raise IsADirectoryError(f"{display_name} is a directory. Use {advice} to add it.")
            staged_path = os.path.join(staging_directory, "staged")
            with _wrap_staging_errors(display_name):
                stage_file(local_path, staged_path, is_py_file=is_py_file, is_archive=is_archive)
            self._publish_file(staged_path, alias or os.path.basename(local_path), is_py_file)
        if downloads.is_url(location):
            return location
        suffix = f"#{alias}" if alias else "/" if is_directory else ""
        return f"file:{local_path.translate(_URL_ESCAPES)}{suffix}"

    def _publish_file(self, staged_path: str, name: str, is_py_file: bool) -> None:
        """Make `staged_path` available as `name`, unless an equal file has that name already."""
        files = self._driver.files
        with self._lock:
            if name not in self._is_py_file_by_name:
                _check_no_nesting(name, self._is_py_file_by_name)
            elif not has_same_contents(staged_path, os.path.join(files.directory, name)):
                raise FileExistsError(f"A different {name} has been added already. Rename this file.")
            elif self._is_py_file_by_name[name] or not is_py_file:
                # An equal file is published again only if `add_py_file` follows `add_file`.
                return
            files.add_file(staged_path, name, is_py_file)
            self._is_py_file_by_name[name] = is_py_file
            add_import_path(files.directory, name, is_py_file=is_py_file, index=1)


@contextmanager
def _wrap_staging_errors(display_name: str) -> Iterator[None]:
    """Convert any exception in the block to an OSError that names the file `display_name`."""
    try:
        yield
    # Each archive format and decompressor has its own exception types.
    except Exception as error:
        error_type = type(error) if isinstance(error, PermissionError) else OSError
        raise error_type(f"Cannot add {display_name}: {str(error) or type(error).__name__}") from None


def stage_file(local_path: str, staged_path: str, *, is_py_file: bool, is_archive: bool) -> None:
    """Create at `staged_path` the file or directory that `SparkFiles.get` will return."""
    from sparkish.storage import archives

    if is_archive and (extract_archive := archives.get_extractor(local_path)):
        os.mkdir(staged_path)
        extract_archive(local_path, staged_path)
        return
    _copy_tree(local_path, staged_path, {})
    if os.path.isfile(staged_path):
        # Spark makes every added file executable, for `pipe`.
        os.chmod(staged_path, os.stat(staged_path).st_mode | 0o111)
        if is_py_file and local_path.lower().endswith(PACKAGE_EXTENSIONS):
            archives.verify_zip(staged_path)


def _copy_tree(source: str, target: str, ancestor_copies: dict[str, str]) -> None:
    """Copy the file or directory `source` to `target`, preserving modes.

    A symbolic link is replaced by a copy of its target, unless it is dangling or forms a cycle.
    `ancestor_copies` maps the real path of each ancestor of `source` to the path of its copy.
    """
    if os.path.isfile(source):
        shutil.copyfile(source, target)
        source_stat = os.stat(source)
        os.chmod(target, source_stat.st_mode & 0o777 | stat.S_IRUSR)
        os.utime(target, ns=(source_stat.st_atime_ns, source_stat.st_mtime_ns))
    elif not os.path.isdir(source):
        # Raises for a link whose target is inaccessible, and so not known to be missing.
        with suppress(FileNotFoundError):
            os.stat(source)
            raise ValueError(f"{source} is neither a regular file nor a directory")
        os.symlink(os.readlink(source), target)
    elif (real_path := os.path.realpath(source)) in ancestor_copies:
        os.symlink(os.path.relpath(ancestor_copies[real_path], os.path.dirname(target)), target)
    else:
        os.mkdir(target, os.stat(source).st_mode & 0o777 | stat.S_IRWXU)
        for name in os.listdir(source):
            _copy_tree(f"{source}/{name}", f"{target}/{name}", ancestor_copies | {real_path: target})


def _check_no_nesting(name: str, shipped_names: Iterable[str]) -> None:
    """Raise FileExistsError if the path `name` is an ancestor or a descendant of one of `shipped_names`.

    Publishing it would modify a shipped directory, or follow the links in it.
    """
    for shipped_name in shipped_names:
        if name.startswith(f"{shipped_name}/") or shipped_name.startswith(f"{name}/"):
            raise FileExistsError(
                f"Cannot add {name}: it overlaps {shipped_name}, which has been added already."
            )


def has_same_contents(left: str, right: str) -> bool:
    """Return whether the files, links or directory trees at two paths are equal, ignoring `__pycache__`."""
    if os.path.islink(left) or os.path.islink(right):
        return os.path.islink(left) and os.path.islink(right) and os.readlink(left) == os.readlink(right)
    if not (os.path.isdir(left) and os.path.isdir(right)):
        return filecmp.cmp(left, right, shallow=False)
    left_names, right_names = ({*os.listdir(side)} - {"__pycache__"} for side in (left, right))
    return left_names == right_names and all(
        has_same_contents(os.path.join(left, name), os.path.join(right, name)) for name in left_names
    )
