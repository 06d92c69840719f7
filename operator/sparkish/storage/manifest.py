"""The manifest: the stored plan of one commit, from which any process can hide, finish or undo it."""

import json
from typing import Any, NamedTuple

from sparkish.errors import OutputError
from sparkish.storage.filesystem import ReadableFileSystem
from sparkish.storage.output_layout import is_temporary_name

_VERSION = 1


class Manifest(NamedTuple):
    """The changes of one save. All paths are relative to the output directory."""

    # The staging handle of each new file.
    added: dict[str, Any]
    # The old files that are deleted after the commit point.
    removed: list[str]
    # The ETag of each old file whose path a new file, or the directory of a new file, takes.
    replaced: dict[str, str | None]
    # Whether `replaced` is moved to a backup directory before the commit point. An object store cannot move
    # files, so there they are overwritten after it.
    has_backups: bool
    # The files of earlier saves that mark the old output as incomplete. They are deleted last.
    obsolete: list[str]
    # The content of `_SUCCESS` to restore if the commit is undone, and to write when it is finished.
    old_marker: str | None
    new_marker: str | None

    @property
    def deferred(self) -> list[str]:
        """The new files that are published only after the commit point."""
        return [] if self.has_backups else list(self.replaced)

    @property
    def paths(self) -> list[str]:
        """All the files that finishing or undoing the commit may change, except `_SUCCESS`."""
        return [*self.added, *self.removed, *self.replaced, *self.obsolete]

    def encode(self) -> bytes:
        return json.dumps({"version": _VERSION, **self._asdict()}).encode()


def read_manifest(filesystem: ReadableFileSystem, path: str) -> Manifest | None:
    """Return the manifest at `path`, or None if the file is missing or empty."""
    try:
        with filesystem.open(path) as stream:
            content = stream.read()
    except FileNotFoundError:
        return None
    if not content:
        return None
    try:
        fields = json.loads(content)
        if (version := fields.pop("version")) != _VERSION:
            raise ValueError(f"its version is {version}, and this release reads version {_VERSION}")
        manifest = Manifest(**fields)
        for name in manifest.paths:
            if not name or ".." in name.split("/"):
                raise ValueError(f"the path {name!r} is not below the output directory")
        for name in manifest.obsolete:
            if "/" in name or not is_temporary_name(name):
                raise ValueError(f"the obsolete path {name!r} is not a temporary file of a save")
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise OutputError(f"Cannot read the commit manifest {filesystem.get_url(path)}: {error}") from None
    return manifest
