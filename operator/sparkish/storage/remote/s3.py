"""The S3 file system: adds conditional writes, prefix listings, batched deletes and uploads to fsspec's."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, NamedTuple, cast

from sparkish.errors import UnsupportedError
from sparkish.storage.filesystem import FileStatus
from sparkish.storage.output_layout import TEMPORARY_PREFIX
from sparkish.storage.remote.fsspec_filesystem import WRITE_BLOCK_SIZE, FsspecFileSystem
from sparkish.storage.remote.s3_options import S3Options, read_s3_options

_MAX_KEYS_PER_DELETE = 1000


class Upload(NamedTuple):
    """An open multipart upload. Its parts are in no object listing, but are stored and billed."""

    path: str
    id: str


def get_error_code(error: OSError) -> str | None:
    """Return S3's code for a failed request, such as `NoSuchKey`."""
    return cast(str | None, getattr(error.__cause__, "response", {}).get("Error", {}).get("Code"))


class S3FileSystem(FsspecFileSystem):
    """The `FileSystem` of one bucket. Its paths are `bucket/key`."""

    def __init__(self, scheme: str, options: S3Options) -> None:
        super().__init__(scheme, options, f"{scheme}://", "")
        self._s3_options = options
        self.block_size = options.block_size

    def call_object(self, operation: str, path: str, **parameters: Any) -> Any:
        """Send a request for the object `path`, with the bucket's encryption and ACL parameters."""
        bucket, _, key = path.partition("/")
        return self.client.call_s3(operation, Bucket=bucket, Key=key, **parameters)

    def list_directory(self, directory: str, prefix: str = "") -> list[FileStatus]:
        entries = self._list_objects(directory, prefix, Delimiter="/")
        return sorted(set(entries), key=lambda entry: entry.path)

    def list_tree(self, directory: str) -> list[FileStatus]:
        return self._list_objects(directory, "")

    def _list_objects(self, directory: str, name_prefix: str, **parameters: str) -> list[FileStatus]:
        bucket, _, key_prefix = f"{directory}/{name_prefix}".partition("/")
        infos = []
        with suppress(FileNotFoundError):
            while True:
                page = self.client.call_s3("list_objects_v2", Bucket=bucket, Prefix=key_prefix, **parameters)
                infos += [
                    {"name": f"{bucket}/{item['Prefix']}", "type": "directory"}
                    for item in page.get("CommonPrefixes", ())
                ]
                infos += [
                    {"name": f"{bucket}/{item['Key']}", "type": "file", "size": item["Size"], **item}
                    for item in page.get("Contents", ())
                ]
                if not page.get("IsTruncated"):
                    break
                parameters["ContinuationToken"] = page["NextContinuationToken"]
        # Some tools mark a directory with an empty object of the same name.
        return [entry for entry in map(self._build_status, infos) if entry.path != directory]

    def create_file(self, path: str) -> BinaryIO:
        parameters = self.get_storage_class_parameters(path)
        return cast(BinaryIO, self.client.open(path, "wb", block_size=WRITE_BLOCK_SIZE, **parameters))

    def create_exclusive(self, path: str, content: bytes, must_be_atomic: bool = False) -> bool:
        try:
            self.call_object("put_object", path, Body=content, IfNoneMatch="*")
        except OSError as error:
            error_code = get_error_code(error)
            if error_code in ("PreconditionFailed", "ConditionalRequestConflict"):
                return False
            if error_code != "NotImplemented":
                raise
            # The server has no conditional writes.
            if must_be_atomic:
                raise UnsupportedError(
                    f"Cannot create {self.get_url(path)} atomically: the server lacks If-None-Match."
                ) from None
            if self.get_status(path):
                return False
            self.client.pipe_file(path, content)
        return True

    def move_file(self, source: str, target: str) -> None:
        self.client.cp_file(source, target, **self.get_storage_class_parameters(target))
        self.client.rm_file(source)

    def get_storage_class_parameters(self, path: str) -> dict[str, str]:
        """Return the request parameters that set the storage class of the object `path`.

        Temporary objects get none: an archived object cannot be read, and is billed for months.
        """
        storage_class = self._s3_options.storage_class
        return {"StorageClass": storage_class} if storage_class and f"/{TEMPORARY_PREFIX}" not in path else {}

    def remove_files(self, paths: Sequence[str]) -> None:
        starts = range(0, len(paths), _MAX_KEYS_PER_DELETE)
        self.run_requests(
            self._remove_batch, [paths[start : start + _MAX_KEYS_PER_DELETE] for start in starts]
        )

    def _remove_batch(self, paths: Sequence[str]) -> None:
        if len(paths) > 1:
            bucket = paths[0].partition("/")[0]
            request = {"Objects": [{"Key": path.partition("/")[2]} for path in paths], "Quiet": True}
            # Some compatible servers reject this operation or its checksum, and XML cannot hold all keys.
            with suppress(OSError):
                errors = self.client.call_s3("delete_objects", Bucket=bucket, Delete=request).get(
                    "Errors", ()
                )
                paths = [f"{bucket}/{error['Key']}" for error in errors]
        super().remove_files(paths)

    def remove_tree(self, path: str, trash_path: str) -> None:
        object_paths = self.client.find(path)
        self.remove_files(object_paths)
        if object_paths != [path]:
            self.abort_uploads(self.list_uploads(f"{path}/"))

    def list_uploads(self, path_prefix: str) -> list[Upload]:
        """Return the open uploads whose paths start with `path_prefix`, or none if they cannot be listed."""
        bucket, _, key_prefix = path_prefix.partition("/")
        query, uploads = {"Bucket": bucket, "Prefix": key_prefix}, []
        with _ignore_unavailable_operation():
            while True:
                page = self.client.call_s3("list_multipart_uploads", **query)
                uploads += [
                    Upload(f"{bucket}/{item['Key']}", item["UploadId"]) for item in page.get("Uploads", ())
                ]
                if not page.get("IsTruncated"):
                    break
                query |= {
                    "KeyMarker": page.get("NextKeyMarker", ""),
                    "UploadIdMarker": page["NextUploadIdMarker"],
                }
        return uploads

    def abort_upload(self, path: str, upload_id: str) -> None:
        with _ignore_unavailable_operation():
            self.call_object("abort_multipart_upload", path, UploadId=upload_id)

    def abort_uploads(self, uploads: Sequence[Upload]) -> None:
        self.run_requests(lambda upload: self.abort_upload(*upload), uploads)


@contextmanager
def _ignore_unavailable_operation() -> Iterator[None]:
    """Ignore an upload that has already ended, and a permission that write access does not include."""
    try:
        yield
    except (FileNotFoundError, PermissionError):
        pass
    except OSError as error:
        if get_error_code(error) != "NotImplemented":
            raise


def resolve_s3_url(scheme: str, bucket: str, path: str, conf: Mapping[str, str]) -> tuple[S3FileSystem, str]:
    """Return the file system for `bucket`, and the `bucket/key` path for a URL's `path`."""
    if "@" in bucket or (":" in bucket and "@" in path):
        raise ValueError(
            f"An {scheme}:// URL cannot hold credentials. Use the AWS environment variables, or "
            "spark.hadoop.fs.s3a.access.key and spark.hadoop.fs.s3a.secret.key."
        )
    if not bucket:
        raise ValueError(f"{scheme}:{path} names no bucket. Write {scheme}://BUCKET/KEY.")
    return S3FileSystem(scheme, read_s3_options(conf, bucket, scheme)), f"{bucket}{path}".rstrip("/")
