"""Transfers a submitted program's files to its pods: in a ConfigMap if they fit, or else through storage."""

import base64
import hashlib
import json
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click

from sparkish.cli.submission.project import Project, scan_project
from sparkish.cli.submission.secret_files import is_key_file, may_hold_secret
from sparkish.launch.import_scanner import iter_visible_files
from sparkish.launch.project_archive import DIRECTORY_ARCHIVE_SUFFIX, LINKS_MEMBER_NAME, PROJECT_ARCHIVE_NAME
from sparkish.storage.downloads import escape_url_path, expand_glob, is_url, split_alias
from sparkish.storage.filesystem import resolve_url

# A ConfigMap holds 1 MiB, and base64 adds a third to the size of binary data.
MAX_CONFIG_MAP_BYTES = 700 << 10
DEPENDENCY_FIELDS = ("pyFiles", "files", "archives")
_MAX_LISTED_FILE_COUNT = 20
# The size of a zip file with one empty member.
_ZIP_HEADER_BYTES = 98 + 2 * len(LINKS_MEMBER_NAME)
_VOLUME_NAME = "sparkish-submitted"
_MOUNT_PATH = "/opt/sparkish/submitted"


class _StagedFile(NamedTuple):
    source_path: Path
    # The spec field that will reference the file: `mainApplicationFile`, or a list in `deps`.
    field_name: str
    alias: str | None = None
    # The bytes that are not the user's, and so do not count towards MAX_CONFIG_MAP_BYTES.
    overhead_bytes: int = 0


class StagedFiles:
    """The local files of one submission.

    Add the files first, then call `add_to_spec`, which selects the transport. After that, either
    `build_config_map` returns a ConfigMap, or `staging_directory` is set and `upload_files` fills it.
    Archives are built in `scratch_directory`, which must exist until then.
    """

    def __init__(self, app_name: str, scratch_directory: str, staging_url: str | None) -> None:
        # The URL of this submission's directory under `staging_url`, if the files exceed a ConfigMap.
        self.staging_directory: str | None = None
        self._app_name = app_name
        self._name_prefix = app_name[:40].rstrip(".-")
        # Names the ConfigMap or the staging directory. It is unique, because the files of a replaced app with
        # the same name may still exist.
        self._submission_name = f"{self._name_prefix}-{os.urandom(4).hex()}"
        self._scratch_directory = Path(scratch_directory)
        self._staging_url = staging_url.rstrip("/") if staging_url else None
        self._files: list[_StagedFile] = []
        self._project: Project | None = None
        # The shipped name of each path that `files` names.
        self._shipped_names: dict[Path, str] = {}
        # The resolved paths that `pyFiles` names.
        self._py_file_paths: list[Path] = []
        # The paths that the user named.
        self._display_names: list[str] = []
        # The uploaded files that may hold a secret.
        self._possible_secrets: list[Path] = []

    def add_script(self, path: str, arguments: Sequence[str] = ()) -> None:
        """Add the main script, and the files in its directory that `scan_project` selects."""
        script_path = Path(path).resolve()
        try:
            self._project = scan_project(script_path, arguments)
        except SyntaxError as error:
            raise ValueError(f"{path}, line {error.lineno}: {error.msg}") from None
        self._files.insert(0, _StagedFile(script_path, "mainApplicationFile"))
        self._display_names.insert(0, path)
        root = self._project.root
        self._possible_secrets += (
            root / data_path for data_path in self._project.package_data if may_hold_secret(root, data_path)
        )

    def add_dependency(self, field_name: str, location: str) -> None:
        """Add the files that `location` matches to the list `field_name`. It may have a glob or `#alias`."""
        for match in expand_glob(location, {}):
            path, alias = split_alias(match)
            source_path = Path(os.path.abspath(path))
            if field_name == "files":
                self._shipped_names[source_path.parent.resolve() / source_path.name] = (
                    alias or source_path.name
                )
            elif field_name == "pyFiles":
                self._py_file_paths.append(source_path.resolve())
            is_directory = source_path.is_dir() and field_name != "archives"
            if not (is_directory or source_path.is_file()):
                raise ValueError(f"{path} is not a file")
            file_paths = list(iter_visible_files(source_path)) if is_directory else [source_path]
            self._possible_secrets += (
                file_path for file_path in file_paths if file_path.suffix != ".py" and is_key_file(file_path)
            )
            if is_directory:
                members = [file_path.relative_to(source_path) for file_path in file_paths]
                archive_name = f"{source_path.name}{DIRECTORY_ARCHIVE_SUFFIX}"
                source_path = self._write_archive(archive_name, source_path, members, {})
            self._files.append(_StagedFile(source_path, field_name, alias))
            self._display_names.append(path)

    def describe_upload(self) -> list[str]:
        """Return lines that tell the user what is uploaded and what is not. Call it after `add_to_spec`."""
        names, exclusions = list(self._display_names), []
        if project := self._project:
            if module_count := len(project.modules):
                names.append(f"{module_count} imported module{'s' if module_count > 1 else ''}")
            names += map(
                os.path.relpath,
                (project.root / path for path in (*project.referenced_files, *project.package_data)),
            )
            exclusions = [
                f"Not uploaded: {os.path.relpath(project.root / path)}, because {reason}. "
                "If the app needs it, add it to --files."
                for path, reason in project.exclusion_reasons.items()
                if not self._is_named(project.root / path)
            ]
            exclusions += self._describe_outside_files(project)
        if len(names) > _MAX_LISTED_FILE_COUNT:
            names[_MAX_LISTED_FILE_COUNT:] = [f"and {len(names) - _MAX_LISTED_FILE_COUNT} more"]
        warnings = [
            f"{path} may hold a secret, and is uploaded unencrypted. Prefer a Secret."
            for path in dict.fromkeys(map(os.path.relpath, self._possible_secrets))
        ]
        return [f"Files to upload: {', '.join(names)}.", *exclusions, *warnings] if names else []

    def add_to_spec(self, spec: dict[str, Any], *, deterministic_name: bool = False) -> None:
        """Select the transport, and write the files' future locations into `spec`. This uploads nothing.

        With `deterministic_name`, a ConfigMap is named by a hash of its content, so that the output of a
        later dry run names the same object. Raise ValueError if a needed staging URL is missing.
        """
        if self._project:
            self._add_project_archive(self._project)
        total_bytes = _sum_sizes(self._files)
        if total_bytes > MAX_CONFIG_MAP_BYTES:
            if self._staging_url is None:
                largest_path = max((file.source_path for file in self._files), key=os.path.getsize)
                raise ValueError(
                    f"The program's files total {total_bytes >> 10:,} KiB "
                    f"({largest_path.name} is the largest), but the limit for a ConfigMap is "
                    f"{MAX_CONFIG_MAP_BYTES >> 10} KiB. Specify storage that you can write and the pods can "
                    "read, such as --staging-url s3://bucket/staging."
                )
            self.staging_directory = f"{self._staging_url}/{self._submission_name}"
        elif self._files:
            if deterministic_name:
                self._submission_name = f"{self._name_prefix}-{self._hash_content()}"
            self._mount_config_map(spec)
        for relative_path, file in self._iter_relative_paths():
            location = self._get_pod_location(relative_path, file.alias)
            if file.field_name == "mainApplicationFile":
                spec[file.field_name] = location
            else:
                spec.setdefault("deps", {}).setdefault(file.field_name, []).append(location)

    def build_config_map(self, extra_metadata: Mapping[str, Any]) -> dict[str, Any] | None:
        """Return the ConfigMap with the files, or None if there are none or they go through storage."""
        if self.staging_directory or not self._files:
            return None
        return {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": self._submission_name, **extra_metadata},
            "immutable": True,
            "binaryData": {
                f"file-{index}": base64.b64encode(file.source_path.read_bytes()).decode()
                for index, file in enumerate(self._files)
            },
        }

    def upload_files(self, conf: Mapping[str, str]) -> None:
        """Copy the files to `staging_directory`, if it is set. `conf` has the storage settings."""
        if self.staging_directory is None:
            return
        try:
            filesystem, directory = resolve_url(self.staging_directory, conf)
            for relative_path, file in self._iter_relative_paths():
                target_path = f"{directory}/{relative_path}"
                filesystem.make_directory(os.path.dirname(target_path))
                with open(file.source_path, "rb") as source, filesystem.create_file(target_path) as target:
                    shutil.copyfileobj(source, target)
        # Each storage library has its own exception types.
        except Exception as error:
            raise click.ClickException(
                f"--staging-url: {self.staging_directory} cannot be written: {error}"
            ) from None

    def find_staging_directories(self, app: Mapping[str, Any]) -> set[str]:
        """Return the directories in the spec of `app` that were staged under this app name and staging URL.

        The caller deletes them, so a location of any other form is ignored.
        """
        if not self._staging_url:
            return set()
        spec, deps = app["spec"], app["spec"].get("deps", {})
        locations = [spec.get("mainApplicationFile", "")]
        locations += (location for name in DEPENDENCY_FIELDS for location in deps.get(name, ()))
        url_prefix = re.escape(f"{self._staging_url}/{self._name_prefix}-")
        pattern = re.compile(url_prefix + r"[0-9a-f]{8}(?=/\d+/[^/]+$)")
        return {match[0] for match in map(pattern.match, locations) if match}

    def _describe_outside_files(self, project: Project) -> Iterator[str]:
        """Yield the option for each outside package or argument of `project` that no option provides."""
        has_archive = any(path.is_file() and path.suffix != ".py" for path in self._py_file_paths)
        for package in project.outside_packages:
            if not has_archive and {package, package.parent}.isdisjoint(self._py_file_paths):
                yield (
                    f"Not uploaded: the package {package.name}, because it is not beside the script. "
                    f"Unless the pods have it, pass --py-files {os.path.relpath(package)}."
                )
        for path in project.outside_arguments:
            # A shipped file keeps only its base name, so a nested path needs its top-level directory.
            if path.parts[0] not in self._shipped_names.values():
                yield (
                    f"Not uploaded under the path {path}, which is not relative to the script's directory. "
                    f"If the app reads that path, pass --files {path.parts[0]}."
                )

    def _is_named(self, path: Path) -> bool:
        """Return whether `files` names `path` or a directory that contains it."""
        return not self._shipped_names.keys().isdisjoint((path, *path.parents))

    def _add_project_archive(self, project: Project) -> None:
        """Add the archive of `project`, if that has more than the script. Named files are only linked."""
        # A link cannot replace a package or its data, which an image of release 0.1.0 reads from the archive.
        package_paths = {
            path for member in (*project.modules, *project.package_data) for path in (member, *member.parents)
        }
        links = {
            relative_path.as_posix(): name
            for path, name in self._shipped_names.items()
            if project.root in path.parents
            and (relative_path := path.relative_to(project.root)) not in package_paths
        }
        project.referenced_files = [
            path
            for path in project.referenced_files
            if links.keys().isdisjoint(map(Path.as_posix, (path, *path.parents)))
        ]
        members = [*project.modules, *project.package_data, *project.referenced_files]
        if not members and not links:
            return
        archive_path = self._write_archive(PROJECT_ARCHIVE_NAME, project.root, members, links)
        overhead_bytes = len(json.dumps(links)) + _ZIP_HEADER_BYTES if links else 0
        archive = _StagedFile(archive_path, "pyFiles", overhead_bytes=overhead_bytes)
        is_too_large = (
            self._staging_url is None and _sum_sizes([archive, *self._files]) > MAX_CONFIG_MAP_BYTES
        )
        if is_too_large and project.referenced_files:
            # The program may not need these, so they must not make its submission fail.
            project.exclusion_reasons |= dict.fromkeys(project.referenced_files, "the ConfigMap is full")
            project.referenced_files = []
            self._add_project_archive(project)
        else:
            self._files.insert(1, archive)

    def _write_archive(
        self, name: str, root: Path, members: Iterable[Path], links: Mapping[str, str]
    ) -> Path:
        """Zip `members`, which are relative to `root`, and return the archive's path."""
        archive_path = Path(tempfile.mkdtemp(dir=self._scratch_directory), name)
        members = sorted(members)
        with zipfile.ZipFile(archive_path, "w") as archive:
            # zipimport finds a namespace package only if its directory has an entry.
            for directory in sorted({parent for member in members for parent in member.parents[:-1]}):
                archive.mkdir(directory.as_posix())
            for member in members:
                # The entry has no modification time, so that the same files give the same archive.
                entry = zipfile.ZipInfo(member.as_posix())
                entry.external_attr = (0o755 if (root / member).stat().st_mode & 0o100 else 0o644) << 16
                archive.writestr(entry, (root / member).read_bytes(), zipfile.ZIP_DEFLATED)
            if links:
                archive.writestr(zipfile.ZipInfo(LINKS_MEMBER_NAME), json.dumps(links, sort_keys=True))
        return archive_path

    def _hash_content(self) -> str:
        content = (
            self._app_name,
            [(path, file.source_path.read_bytes()) for path, file in self._iter_relative_paths()],
        )
        return hashlib.sha256(repr(content).encode()).hexdigest()[:10]

    def _mount_config_map(self, spec: dict[str, Any]) -> None:
        items = [
            {"key": f"file-{index}", "path": path}
            for index, (path, _) in enumerate(self._iter_relative_paths())
        ]
        volume = {"name": _VOLUME_NAME, "configMap": {"name": self._submission_name, "items": items}}
        spec.setdefault("volumes", []).append(volume)
        mount = {"name": _VOLUME_NAME, "mountPath": _MOUNT_PATH, "readOnly": True}
        spec.setdefault("volumeMounts", []).append(mount)

    def _iter_relative_paths(self) -> Iterator[tuple[str, _StagedFile]]:
        """Yield each file with its `INDEX/NAME`. A directory per file prevents name collisions."""
        return ((f"{index}/{file.source_path.name}", file) for index, file in enumerate(self._files))

    def _get_pod_location(self, relative_path: str, alias: str | None) -> str:
        """Return the path or URL at which a pod reads a file, with its `#alias` if it has one."""
        directory = self.staging_directory or _MOUNT_PATH
        parts = filter(None, (relative_path, alias))
        return f"{directory}/{'#'.join(map(escape_url_path, parts) if is_url(directory) else parts)}"


def _sum_sizes(files: Iterable[_StagedFile]) -> int:
    return sum(file.source_path.stat().st_size - file.overhead_bytes for file in files)


def delete_staging_directory(url: str, conf: Mapping[str, str]) -> None:
    """Delete the directory at `url` recursively. `conf` has the storage settings."""
    filesystem, directory = resolve_url(url, conf)
    filesystem.remove_tree(directory, trash_path=f"{directory}.removed")
