"""Staging in object stores, none of which can rename: each has its own way to publish without a copy."""

import hashlib
import os
import posixpath
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from sparkish.storage.filesystem import FileStatus, ObjectStore
from sparkish.storage.output_layout import TOMBSTONE_PREFIX, is_fixed_name
from sparkish.storage.remote.fsspec_filesystem import WRITE_BLOCK_SIZE, FsspecFileSystem
from sparkish.storage.remote.s3 import S3FileSystem, get_error_code
from sparkish.storage.staging import Fence, Handle, RenameStager, Stager

# The statuses of a request whose condition does not hold, or whose object is gone.
_CONFLICT_STATUSES = (404, 409, 412)


def _join_blocks(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield `blocks` in chunks of `WRITE_BLOCK_SIZE` bytes. The last is shorter, and none is empty."""
    buffer = bytearray()
    for block in blocks:
        view = memoryview(block)
        while view:
            free_size = WRITE_BLOCK_SIZE - len(buffer)
            buffer += view[:free_size]
            view = view[free_size:]
            if len(buffer) == WRITE_BLOCK_SIZE:
                yield bytes(buffer)
                buffer.clear()
    if buffer:
        yield bytes(buffer)


class S3Stager(Stager):
    """Stages a file as an open multipart upload at its final key. A handle is its ID and its parts' ETags."""

    _filesystem: S3FileSystem

    def stage(self, path: str, blocks: Iterable[bytes]) -> Handle:
        return self._upload(path, blocks, self._filesystem.get_storage_class_parameters(path))

    def _upload(self, path: str, blocks: Iterable[bytes], parameters: dict[str, str]) -> Handle:
        call = self._filesystem.call_object
        upload_id: str = call("create_multipart_upload", path, **parameters)["UploadId"]
        etags: list[str] = []

        def upload_part(body: bytes) -> None:
            part = call("upload_part", path, UploadId=upload_id, PartNumber=len(etags) + 1, Body=body)
            etags.append(part["ETag"])

        try:
            for chunk in _join_blocks(blocks):
                upload_part(chunk)
            if not etags:
                upload_part(b"")
        except BaseException:
            with suppress(OSError):
                self._filesystem.abort_upload(path, upload_id)
            raise
        return upload_id, etags

    def publish(self, path: str, handle: Handle, replaced_etag: str | None = None) -> None:
        # The request has no condition, which many compatible servers lack: aborting the upload is the fence.
        try:
            self._complete_upload(path, handle)
        except FileNotFoundError:
            # The client may have repeated a request that had succeeded.
            status = self._filesystem.get_status(path)
            if status is None or status.etag != _compute_multipart_etag(handle[1]):
                raise

    def _complete_upload(self, path: str, handle: Handle) -> Any:
        upload_id, etags = handle
        parts = [{"PartNumber": number, "ETag": etag} for number, etag in enumerate(etags, 1)]
        return self._filesystem.call_object(
            "complete_multipart_upload", path, UploadId=upload_id, MultipartUpload={"Parts": parts}
        )

    def abort(self, path: str, handle: Handle) -> None:
        self._filesystem.abort_upload(path, handle[0])

    def revoke(self, path: str) -> None:
        self._filesystem.abort_uploads(self._filesystem.list_uploads(path))

    def revoke_all(self, names: Sequence[str], may_revoke_fixed_names: Callable[[], bool]) -> None:
        own_uploads, fixed_uploads = [], []
        for upload in self._filesystem.list_uploads(f"{self._directory}/"):
            name = upload.path[len(self._directory) + 1 :]
            if is_fixed_name(name):
                fixed_uploads.append(upload)
            elif self._save_id.job_id in posixpath.basename(name) or name.startswith(self._save_id.name):
                own_uploads.append(upload)
        if fixed_uploads and may_revoke_fixed_names():
            own_uploads += fixed_uploads
        self._filesystem.abort_uploads(own_uploads)

    def delete(self, files: Sequence[FileStatus], fence: Fence) -> None:
        self._filesystem.run_requests(lambda file: self._delete_object(file.path, fence), files)

    def _delete_object(self, path: str, fence: Fence) -> None:
        """Replace `path` with a tombstone, and delete that.

        An ETag depends only on the content, so the old file's could match the file that a later attempt
        writes. The tombstone's is unique, and its upload can be revoked.
        """
        handle = self._upload(path, [TOMBSTONE_PREFIX + f"{self._save_id.name}\n".encode()], {})
        try:
            fence()
            etag = self._complete_upload(path, handle)["ETag"]
        except BaseException:
            with suppress(OSError):
                self.abort(path, handle)
            raise
        try:
            self._filesystem.call_object("delete_object", path, IfMatch=etag)
        except OSError as error:
            if get_error_code(error) == "NotImplemented":
                fence()
                self._filesystem.remove_files([path])
            elif get_error_code(error) not in (
                "PreconditionFailed",
                "ConditionalRequestConflict",
                "NoSuchKey",
            ):
                raise


def _compute_multipart_etag(part_etags: Sequence[str]) -> str | None:
    """Return the ETag that S3 gives an object with these parts, unless a KMS or customer key encrypts it."""
    try:
        digests = b"".join(bytes.fromhex(etag.strip('"')) for etag in part_etags)
    except ValueError:
        return None
    return f"{hashlib.md5(digests, usedforsecurity=False).hexdigest()}-{len(part_etags)}"


class _VersionedStager(Stager):
    """The base for stores in which every write gives an object a new ETag."""

    _filesystem: FsspecFileSystem

    def delete(self, files: Sequence[FileStatus], fence: Fence) -> None:
        def delete_file(file: FileStatus) -> None:
            assert file.etag
            with suppress(FileNotFoundError):
                self._delete_version(file.path, file.etag)

        fence()
        self._filesystem.run_requests(delete_file, files)

    @abstractmethod
    def _delete_version(self, path: str, etag: str) -> None:
        """Delete `path` if it has `etag`, or else raise `FileNotFoundError`."""


class GcsStager(_VersionedStager, RenameStager):
    """Stages a file as a temporary object, and publishes it by composing the final object from that one."""

    def set_up(self) -> None:
        pass

    def publish(self, path: str, handle: Handle, replaced_etag: str | None = None) -> None:
        source = self._get_staged_path(handle[0])
        body = {
            "sourceObjects": [{"name": source.partition("/")[2]}],
            "destination": {"contentType": "application/octet-stream"},
        }
        self._call_object("POST", "/compose", path, ifGenerationMatch=replaced_etag or "0", json=body)

    def _delete_version(self, path: str, etag: str) -> None:
        self._call_object("DELETE", "", path, ifGenerationMatch=etag)

    def _call_object(self, method: str, action: str, path: str, **parameters: Any) -> None:
        from gcsfs.retry import HttpError

        try:
            self._filesystem.client.call(method, "b/{}/o/{}" + action, *path.split("/", 1), **parameters)
        except (HttpError, FileExistsError) as error:
            if isinstance(error, HttpError) and error.code not in _CONFLICT_STATUSES:
                raise OSError(f"Cannot commit {self._filesystem.get_url(path)}: {error}") from error
            raise FileNotFoundError(
                f"{self._filesystem.get_url(path)} was changed by another writer."
            ) from None


class AzureStager(_VersionedStager):
    """Stages a file as uncommitted blocks of its final blob. A handle is their IDs' prefix and their count.

    Azure discards all of a blob's uncommitted blocks when it is written or deleted, or else after a week.
    """

    def stage(self, path: str, blocks: Iterable[bytes]) -> Handle:
        prefix, block_count = os.urandom(13).hex(), 0
        for chunk in _join_blocks(blocks):
            self._call_blob("stage_block", path, _format_block_id(prefix, block_count), chunk)
            block_count += 1
        return prefix, block_count

    def publish(self, path: str, handle: Handle, replaced_etag: str | None = None) -> None:
        self._commit_blocks(
            path, [_format_block_id(handle[0], index) for index in range(handle[1])], replaced_etag
        )

    def abort(self, path: str, handle: Handle) -> None:
        # No request discards the blocks of one task attempt and keeps those of another.
        pass

    def revoke(self, path: str) -> None:
        # Unlike a deletion, this write cannot affect a blob that has been published.
        with suppress(FileNotFoundError):
            self._delete_version(path, self._commit_blocks(path, [], None))

    def revoke_all(self, names: Sequence[str], may_revoke_fixed_names: Callable[[], bool]) -> None:
        def revoke_name(name: str) -> None:
            if not is_fixed_name(name) or may_revoke_fixed_names():
                self.revoke(f"{self._directory}/{name}")

        # Deleting a blob that has only uncommitted blocks may leave them, so unique names need this too.
        self._filesystem.run_requests(revoke_name, names)

    def _delete_version(self, path: str, etag: str) -> None:
        self._call_blob("delete_blob", path, **_build_azure_condition(etag))

    def _commit_blocks(self, path: str, block_ids: list[str], replaced_etag: str | None) -> str:
        """Return the ETag of the new blob."""
        condition = _build_azure_condition(replaced_etag)
        return str(self._call_blob("commit_block_list", path, block_ids, **condition)["etag"]).strip('"')

    def _call_blob(self, method: str, path: str, *arguments: Any, **options: Any) -> Any:
        from fsspec.asyn import sync

        client = self._filesystem.client

        async def send_request() -> Any:
            async with client.service_client.get_blob_client(*path.split("/", 1)) as blob:
                return await getattr(blob, method)(*arguments, **options)

        with self._translate_errors(path):
            return sync(client.loop, send_request)

    @contextmanager
    def _translate_errors(self, path: str) -> Iterator[None]:
        from azure.core.exceptions import AzureError

        try:
            yield
        except AzureError as error:
            code = getattr(error, "error_code", None)
            is_revoked = code == "InvalidBlockList" or getattr(error, "status_code", 0) in _CONFLICT_STATUSES
            # The error's own text may quote a URL with a SAS token.
            reason = getattr(code, "value", code) or type(error).__name__
            raise (FileNotFoundError if is_revoked else OSError)(
                f"Cannot write {self._filesystem.get_url(path)}: {reason}"
            ) from None


def _format_block_id(prefix: str, index: int) -> str:
    """Return 32 characters, as adlfs does: the IDs of one blob's blocks must have the same length."""
    return f"{prefix}{index:06}"


def _build_azure_condition(etag: str | None) -> dict[str, Any]:
    from azure.core import MatchConditions

    if etag is None:
        return {"match_condition": MatchConditions.IfMissing}
    return {"etag": f'"{etag}"', "match_condition": MatchConditions.IfNotModified}


STAGER_CLASSES: dict[ObjectStore, type[Stager]] = {"s3": S3Stager, "azure": AzureStager, "gcs": GcsStager}
