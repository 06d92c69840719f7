"""Blobs: driver-side files that executors fetch, for large code and data, broadcasts and added files."""

import itertools
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from sparkish.wire.block_protocol import format_blob_block_name


class BlobStore:
    """Stores each blob under `directory` as a block group with one block. Thread-safe; names are unique."""

    def __init__(self, directory: str) -> None:
        self.directory = directory
        self._blob_ids = itertools.count()

    def create_blob(self) -> tuple[str, str]:
        """Return `(name, path)` of a new blob. The caller writes its content to `path`."""
        name = f"blob-{next(self._blob_ids)}"
        os.makedirs(f"{self.directory}/{name}")
        return name, f"{self.directory}/{format_blob_block_name(name)}"

    def delete_blob(self, name: str) -> None:
        shutil.rmtree(f"{self.directory}/{name}", ignore_errors=True)

    def add_file(self, source_path: str) -> str:
        """Copy a file into a new blob, and return the blob's name."""
        with self._write_blob() as (name, path):
            shutil.copyfile(source_path, path)
        return name

    def add_archive(self, root: str, members: list[str], *, follow_symlinks: bool) -> str:
        """Write a tar archive of `members`, relative to `root`, to a new blob. Return the blob's name."""
        # Imported here because most contexts never add a directory.
        import tarfile

        with (
            self._write_blob() as (name, path),
            tarfile.open(path, "w", dereference=follow_symlinks) as archive,
        ):
            for member in members:
                archive.add(os.path.join(root, member), member)
        return name

    @contextmanager
    def _write_blob(self) -> Iterator[tuple[str, str]]:
        """Yield the result of `create_blob`, and delete the blob if writing it fails."""
        name, path = self.create_blob()
        try:
            yield name, path
        except BaseException:
            self.delete_blob(name)
            raise
