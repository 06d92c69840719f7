"""Access to a table's files through Sparkish's file systems, configured by Iceberg's `FileIO` properties."""

import io
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pyiceberg.io import FileIO, InputFile, InputStream, OutputFile, OutputStream

from sparkish.errors import UnsupportedError
from sparkish.settings.storage import HADOOP_PREFIX
from sparkish.storage.filesystem import FileStatus, FileSystem, resolve_url
from sparkish.storage.urls import qualify_url, split_url

# By Iceberg's name.
HADOOP_KEYS = {
    "s3.endpoint": "fs.s3a.endpoint",
    "s3.access-key-id": "fs.s3a.access.key",
    "s3.secret-access-key": "fs.s3a.secret.key",
    "s3.session-token": "fs.s3a.session.token",
    "s3.path-style-access": "fs.s3a.path.style.access",
    "client.region": "fs.s3a.endpoint.region",
    "s3.region": "fs.s3a.endpoint.region",
    "s3.sse.type": "fs.s3a.encryption.algorithm",
    "s3.sse.key": "fs.s3a.encryption.key",
    "s3.write.storage-class": "fs.s3a.create.storage.class",
    "gcs.project-id": "fs.gs.project.id",
    "gcs.service.host": "fs.gs.storage.root.url",
    "adls.auth.shared-key.account.key": "fs.azure.account.key",
}
HADOOP_KEY_PREFIXES = {"hadoop.": "", "adls.sas-token.": "fs.azure.sas.fixed.token."}
_ENCRYPTION_ALGORITHMS = {
    "none": "",
    "s3": "SSE-S3",
    "kms": "SSE-KMS",
    "dsse-kms": "DSSE-KMS",
    "custom": "SSE-C",
}
# The ends of the S3A keys, global or of one bucket, that choose an identity.
_S3_IDENTITY_SUFFIXES = (".access.key", ".secret.key", ".session.token", ".credentials.provider", ".role.arn")


def build_storage_conf(conf: Mapping[str, str], properties: Mapping[str, str]) -> dict[str, str]:
    """Return `conf`, overridden by the storage keys among the `properties` of a catalog or of a table."""
    merged = dict(conf)
    if "s3.access-key-id" in properties:
        merged = {
            key: value
            for key, value in conf.items()
            if not (key.startswith(f"{HADOOP_PREFIX}fs.s3a.") and key.endswith(_S3_IDENTITY_SUFFIXES))
        }
    for name, value in properties.items():
        if name == "s3.sse.type":
            value = _ENCRYPTION_ALGORITHMS.get(value.lower(), value)
        if name in HADOOP_KEYS:
            merged[HADOOP_PREFIX + HADOOP_KEYS[name]] = value
        for prefix, hadoop_prefix in HADOOP_KEY_PREFIXES.items():
            if name.startswith(prefix):
                merged[HADOOP_PREFIX + hadoop_prefix + name.removeprefix(prefix)] = value
    is_signed_remotely = properties.get("s3.remote-signing-enabled", "").lower() == "true"
    if is_signed_remotely and f"{HADOOP_PREFIX}fs.s3a.access.key" not in merged:
        raise UnsupportedError(
            "Iceberg's s3.remote-signing-enabled is not supported. Have the catalog vend credentials, or "
            "set s3.access-key-id and s3.secret-access-key."
        )
    return merged


def walk_files(filesystem: FileSystem, directory: str) -> Iterator[FileStatus]:
    for entry in filesystem.list_directory(directory):
        if entry.is_directory:
            yield from walk_files(filesystem, entry.path)
        else:
            yield entry


class TableStorage(FileIO):
    """Resolves the locations in a table's metadata, which are URLs or paths without any escaping."""

    def __init__(self, conf: Mapping[str, str]) -> None:
        super().__init__()
        self.conf = conf
        self._directories: dict[str, tuple[FileSystem, str]] = {}

    def qualify_location(self, location: str) -> str:
        """Return a user's `location` in the absolute form that metadata needs."""
        url = qualify_url(location, self.conf)
        filesystem, path = resolve_url(url, self.conf)
        match split_url(url)[0]:
            case "":
                return path
            case "file":
                return f"file://{path}"
        return filesystem.get_url(path)

    def resolve_directory(self, location: str) -> tuple[FileSystem, str]:
        if location not in self._directories:
            self._directories[location] = resolve_url(location, self.conf)
        return self._directories[location]

    def resolve_file(self, location: str) -> tuple[FileSystem, str]:
        parent, _, name = location.rpartition("/")
        filesystem, directory = self.resolve_directory(f"{parent}/")
        return filesystem, f"{directory.rstrip('/')}/{name}"

    def read_file(self, location: str) -> bytes:
        filesystem, path = self.resolve_file(location)
        with filesystem.open(path) as stream:
            return stream.read()

    def write_file(self, location: str, content: bytes) -> None:
        filesystem, path = self.resolve_file(location)
        filesystem.make_directory(path.rpartition("/")[0])
        with filesystem.create_file(path) as stream:
            stream.write(content)

    def remove_unused_files(self, locations: Iterable[str]) -> None:
        """Delete files that no metadata refers to. A failure only leaves orphans, so it is a warning."""
        locations_by_bucket = defaultdict(list)
        for location in locations:
            locations_by_bucket[split_url(location)[:2]].append(location)
        for group in locations_by_bucket.values():
            try:
                filesystem, _ = self.resolve_file(group[0])
                filesystem.remove_files([self.resolve_file(location)[1] for location in group])
            except OSError as error:
                logging.getLogger("sparkish").warning("Unused Iceberg files were not deleted: %s", error)

    def new_input(self, location: str) -> InputFile:
        return _MetadataFile(self, location)

    def new_output(self, location: str) -> OutputFile:
        return _MetadataFile(self, location)

    def delete(self, location: str | InputFile | OutputFile) -> None:
        filesystem, path = self.resolve_file(location if isinstance(location, str) else location.location)
        filesystem.remove_files([path])


class _MetadataFile(InputFile, OutputFile):
    """A file that is small enough to be read or written with one request."""

    def __init__(self, storage: TableStorage, location: str) -> None:
        super().__init__(location)
        self._storage = storage
        self._size: int | None = None

    def __len__(self) -> int:
        return len(self._storage.read_file(self.location)) if self._size is None else self._size

    def exists(self) -> bool:
        filesystem, path = self._storage.resolve_file(self.location)
        return filesystem.get_status(path) is not None

    def open(self, seekable: bool = True) -> InputStream:
        return io.BytesIO(self._storage.read_file(self.location))

    def to_input_file(self) -> InputFile:
        return self

    def create(self, overwrite: bool = False) -> OutputStream:
        """`overwrite` does not matter: every name has a random part."""
        return _BufferedOutput(self)

    def write_content(self, content: bytes) -> None:
        self._storage.write_file(self.location, content)
        self._size = len(content)


class _BufferedOutput:
    def __init__(self, file: _MetadataFile) -> None:
        self._file = file
        self._buffer = io.BytesIO()

    def write(self, content: bytes) -> int:
        return self._buffer.write(content)

    def tell(self) -> int:
        return self._buffer.tell()

    def close(self) -> None:
        self._file.write_content(self._buffer.getvalue())

    def __enter__(self) -> OutputStream:
        return self

    def __exit__(self, *exception_info: Any) -> None:
        self.close()
