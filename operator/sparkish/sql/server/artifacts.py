"""What a client uploads: modules, files and archives for tasks, and the rows of large local data."""

import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator

import pyarrow as pa
from pyspark.sql.connect import proto

from sparkish.api.context import SparkContext
from sparkish.errors import UnsupportedError
from sparkish.sql.server.errors import ProtocolError

MAX_ARTIFACT_BYTES = 2 << 30
# The client can refer to an uploaded block at any time, so a session keeps them all until it ends.
_MAX_CACHE_BYTES = 8 << 30

_Request = proto.AddArtifactsRequest
_UNSUPPORTED_KINDS = {
    "jars": "A jar needs a JVM. Pass pyfile=True, file=True or archive=True to addArtifacts.",
    "classes": "A class file needs a JVM.",
    "forward_to_fs": "copyFromLocalToFs is not supported. Use addArtifacts with file=True.",
}


class ArtifactStore:
    """Keeps one session's `cache/` blocks on disk. Other artifacts go to the context, for all sessions."""

    def __init__(self, context: SparkContext) -> None:
        self._context = context
        self._directory = tempfile.mkdtemp(prefix="connect-", dir=context._driver.scratch_dir)
        self._block_sizes: dict[str, int] = {}

    def add_artifacts(self, requests: Iterator[proto.AddArtifactsRequest]) -> list[str]:
        """Store the artifacts of one upload, and return their names."""
        names = []
        for request in requests:
            if request.HasField("batch"):
                for artifact in request.batch.artifacts:
                    self._add_artifact(artifact.name, len(artifact.data.data), iter([artifact.data]))
                    names.append(artifact.name)
            else:
                header = request.begin_chunk
                self._add_artifact(header.name, header.total_bytes, _read_chunks(header, requests))
                names.append(header.name)
        return names

    def has_block(self, name: str) -> bool:
        return name.startswith("cache/") and name.removeprefix("cache/") in self._block_sizes

    def read_block(self, digest: str) -> pa.Buffer:
        """Return the memory-mapped contents of `cache/DIGEST`."""
        if digest not in self._block_sizes:
            raise ProtocolError(
                "CACHED_RELATION_NOT_FOUND",
                f"This session has no local data {digest}. Create the DataFrame again.",
            )
        with pa.memory_map(os.path.join(self._directory, digest)) as file:
            return file.read_buffer()

    def close(self) -> None:
        shutil.rmtree(self._directory, ignore_errors=True)

    def _add_artifact(self, name: str, byte_count: int, chunks: Iterator[_Request.ArtifactChunk]) -> None:
        kind, file_name, alias = _parse_name(name)
        if byte_count > MAX_ARTIFACT_BYTES:
            raise ValueError(
                f"The artifact {name} has {byte_count} bytes; the limit is {MAX_ARTIFACT_BYTES}."
            )
        if kind == "cache" and sum(list(self._block_sizes.values())) + byte_count > _MAX_CACHE_BYTES:
            raise ValueError(
                f"This session's local data exceeds {_MAX_CACHE_BYTES} bytes. Read large data from files, "
                "or create a new session."
            )
        with tempfile.TemporaryDirectory(dir=self._directory) as staging_directory:
            path = os.path.join(staging_directory, file_name)
            _write_chunks(name, path, byte_count, chunks)
            match kind:
                case "cache":
                    os.replace(path, os.path.join(self._directory, file_name))
                    self._block_sizes[file_name] = byte_count
                case "pyfiles":
                    self._context.addPyFile(path)
                case "files":
                    self._context.addFile(path)
                case "archives":
                    self._context.addArchive(path + alias)


def _parse_name(name: str) -> tuple[str, str, str]:
    """Return the kind of the artifact `name`, its file name, and an archive's `#ALIAS` or else ''."""
    kind = name.partition("/")[0]
    if kind in _UNSUPPORTED_KINDS:
        raise UnsupportedError(f"Cannot add {name}. {_UNSUPPORTED_KINDS[kind]}")
    match = re.fullmatch(r"(cache|pyfiles|files|archives)/([^/#\0]+)(#.+)?", name)
    if not match or match[2] in (".", "..") or (match[3] and kind != "archives"):
        raise ValueError(
            f"The artifact name {name!r} must be pyfiles/, files/, archives/ or cache/, "
            "followed by a file name without '/' or '#'."
        )
    return kind, match[2], match[3] or ""


def _read_chunks(
    header: _Request.BeginChunkedArtifact, requests: Iterator[proto.AddArtifactsRequest]
) -> Iterator[_Request.ArtifactChunk]:
    yield header.initial_chunk
    for _, request in zip(range(header.num_chunks - 1), requests, strict=False):
        yield request.chunk


def _write_chunks(name: str, path: str, byte_count: int, chunks: Iterator[_Request.ArtifactChunk]) -> None:
    with open(path, "wb") as file:
        for chunk in chunks:
            data = chunk.data
            # The Python client ignores `is_crc_successful`, so only an error reaches the user.
            if zlib.crc32(data) != chunk.crc:
                raise ValueError(f"A chunk of the artifact {name} has a wrong checksum.")
            file.write(data)
            if file.tell() > byte_count:
                break
        if file.tell() != byte_count:
            raise ValueError(f"The artifact {name} does not have its declared size of {byte_count} bytes.")
