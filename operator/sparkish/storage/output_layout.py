"""The names of the files that saves write in an output directory, and the content of `_SUCCESS`."""

import json
import logging
import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from sparkish.storage.filesystem import FileStatus, ReadableFileSystem

SUCCESS_MARKER = "_SUCCESS"
TEMPORARY_PREFIX = "_temporary"
LOCK_FILE = f"{TEMPORARY_PREFIX}.lock"
PART_NAME = re.compile(r"part-(?P<index>\d+)(\.\w+)*")
# As in Hadoop, an entry whose name starts with one of these is not input.
HIDDEN_PREFIXES = ("_", ".")
# The start of an object that has replaced a file in order to delete it. The file counts as absent.
TOMBSTONE_PREFIX = b"This file was deleted by the save "

# The suffixes that follow a save's name. The name alone is that of its staging directory.
RUNNING_SUFFIX = ".running"
MANIFEST_SUFFIX = ".manifest"
COMMITTED_SUFFIX = ".committed"
BACKUP_SUFFIX = ".replaced"
TRASH_SUFFIX = ".removed"
# The directory in which a legacy save, which has no manifest, keeps the files that it replaces.
LEGACY_COMMIT_SUFFIX = ".commit"

# What happens to existing files. `overwrite_partitions` replaces only the directories that get new files.
SaveMode = Literal["create", "overwrite", "append", "overwrite_partitions"]
# Several saves in these modes may run in one directory. The other modes take the lock.
SHARED_MODES = ("append", "overwrite_partitions")

_SAVE_ENTRY_NAME = re.compile(
    rf"(?P<name>{TEMPORARY_PREFIX}-(?P<app>[^=]+)-(?P<attempt>\d+)-(?P<token>[0-9a-f]+)"
    r"(-(?P<mode>create|overwrite|append|overwrite_partitions))?)(\.[a-z]+)?"
)
_MAX_MARKER_BYTES = 64 << 20


class AppAttempt(NamedTuple):
    """The owner of a save: the UID of an app, and the number of its attempt, from 1."""

    app_uid: str
    attempt: int

    def precedes(self, other: "AppAttempt") -> bool:
        """Return whether this is an earlier attempt of the same app as `other`."""
        return self.app_uid == other.app_uid and self.attempt < other.attempt


class SaveId(NamedTuple):
    """Identifies a save. `token` is random and hexadecimal. `mode` is None for a legacy save."""

    owner: AppAttempt
    token: str
    mode: str | None

    @property
    def name(self) -> str:
        """The start of the name of each of the save's temporary files."""
        name = f"{TEMPORARY_PREFIX}-{self.owner.app_uid}-{self.owner.attempt}-{self.token}"
        return f"{name}-{self.mode}" if self.mode else name

    @property
    def job_id(self) -> str:
        """`token` in the format of a UUID. The name of each file that the save adds to a table has it."""
        token = self.token
        return f"{token[:8]}-{token[8:12]}-{token[12:16]}-{token[16:20]}-{token[20:]}"

    @property
    def is_shared(self) -> bool:
        return self.mode in SHARED_MODES


def parse_save_id(entry_name: str) -> SaveId | None:
    """Return the save that owns the temporary file `entry_name`, or None for any other name."""
    match = _SAVE_ENTRY_NAME.fullmatch(entry_name)
    if not match:
        return None
    return SaveId(AppAttempt(match["app"], int(match["attempt"])), match["token"], match["mode"])


def group_by_save(entries: Iterable[FileStatus]) -> dict[SaveId, dict[str, FileStatus]]:
    """Return the temporary files among `entries`, by their save and then by their suffix."""
    saves: dict[SaveId, dict[str, FileStatus]] = {}
    for entry in entries:
        if save_id := parse_save_id(entry.name):
            saves.setdefault(save_id, {})[entry.name.removeprefix(save_id.name)] = entry
    return saves


def is_temporary_name(name: str) -> bool:
    # `_temporary=1` is a partition directory.
    return name.startswith(TEMPORARY_PREFIX) and "=" not in name


def is_fixed_name(relative_path: str) -> bool:
    """Return whether several saves may write `relative_path`. The names of a table's files are unique."""
    return relative_path == SUCCESS_MARKER or PART_NAME.fullmatch(relative_path) is not None


def find_table_format(filesystem: ReadableFileSystem, directory: str) -> str | None:
    """Return "Delta" or "Iceberg" if `directory` is the root of such a table, or else None."""
    if filesystem.get_status(f"{directory}/_delta_log"):
        return "Delta"
    entries = filesystem.list_directory(f"{directory}/metadata")
    return "Iceberg" if any(entry.name.endswith(".metadata.json") for entry in entries) else None


def find_success_marker(entries: Iterable[FileStatus]) -> FileStatus | None:
    return next((entry for entry in entries if entry.name == SUCCESS_MARKER), None)


def encode_success_marker(owner: AppAttempt, part_sizes: Sequence[int]) -> str:
    """Return the content of `_SUCCESS`. Its keys are a stored format, described in docs/storage.md."""
    return json.dumps(
        {"version": 1, "app": owner.app_uid, "attempt": owner.attempt, "part_sizes": part_sizes}
    )


def encode_shared_success_marker(writer: AppAttempt) -> str:
    """Return a `_SUCCESS` without an owner. It names a `writer` that has earlier attempts to keep out."""
    return json.dumps({"version": 1, "writer": writer}) if writer.attempt > 1 else ""


def read_success_marker(filesystem: ReadableFileSystem, marker: FileStatus | None) -> str | None:
    """Return the content of a `_SUCCESS` file, one character per byte, or None if the file is absent."""
    if marker is None:
        return None
    if not 0 < marker.size <= _MAX_MARKER_BYTES:
        return ""
    try:
        with filesystem.open(marker.path) as stream:
            content = stream.read()
    except FileNotFoundError:
        return None
    except PermissionError:
        # An object in an archive storage class cannot be read.
        return ""
    return None if content.startswith(TOMBSTONE_PREFIX) else content.decode("latin-1")


def parse_marker_owner(content: str | None) -> AppAttempt | None:
    """Return the attempt that saved all of the output, or None if `content` names none, as in Hadoop's."""
    fields = _parse_marker_fields(content)
    return _parse_attempt([fields.get("app"), fields.get("attempt")])


def parse_marker_writer(content: str | None) -> AppAttempt | None:
    """Return the attempt that last changed the output, if the `_SUCCESS` with `content` names it."""
    return parse_marker_owner(content) or _parse_attempt(_parse_marker_fields(content).get("writer"))


def _parse_attempt(value: object) -> AppAttempt | None:
    match value:
        case [str(app_uid), int(attempt)]:
            return AppAttempt(app_uid, attempt)
    return None


def _parse_marker_fields(content: str | None) -> dict[str, Any]:
    try:
        fields = json.loads(content or "{}")
    except ValueError:
        return {}
    return fields if isinstance(fields, dict) else {}


def warn_about_missing_parts(
    filesystem: ReadableFileSystem, directory: str, entries: Sequence[FileStatus]
) -> None:
    """Warn if `entries` lacks a part that `_SUCCESS` lists. It is not an error: users delete parts."""
    marker = find_success_marker(entries)
    part_matches = [
        PART_NAME.fullmatch(entry.name) for entry in entries if not entry.name.startswith(HIDDEN_PREFIXES)
    ]
    # Only tasks can open a node-local marker. A file with another name may be a part that the user renamed.
    if marker is None or filesystem.host is not None or not all(part_matches):
        return
    present_indexes = {int(match["index"]) for match in part_matches if match}
    content = read_success_marker(filesystem, marker)
    sizes = _parse_marker_fields(content).get("part_sizes", ()) if parse_marker_owner(content) else ()
    if missing_indexes := [i for i, size in enumerate(sizes) if size and i not in present_indexes]:
        logging.getLogger("sparkish").warning(
            "%s/part-%05d is missing, though %s lists it (missing parts: %d). Reading the remaining parts.",
            *(filesystem.get_url(directory), missing_indexes[0], SUCCESS_MARKER, len(missing_indexes)),
        )
