"""The `FileSystem` for any fsspec protocol, connected to the account, host, port and user in its URL.

Paths here are literal: fsspec's generic `rm` and `mv` expand wildcards, so they are not used.
"""

import base64
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, BinaryIO, cast
from urllib.parse import unquote

from sparkish.errors import MissingFileError, UnsupportedError
from sparkish.settings.setting import SettingError
from sparkish.settings.storage import UMASK
from sparkish.storage.filesystem import (
    DEFAULT_BLOCK_SIZE,
    MAX_OBJECT_STORE_REQUESTS,
    S3_SCHEMES,
    FileStatus,
    Item,
    ObjectStore,
)
from sparkish.storage.remote.azure_options import AZURE_SCHEMES, read_azure_options
from sparkish.storage.remote.clients import ClientOptions, get_client
from sparkish.storage.remote.gcs_options import GCS_SCHEMES, read_gcs_options
from sparkish.storage.urls import HTTP_SCHEMES, redact_url

_READ_BLOCK_SIZE = 4 << 20
# S3 takes at most 10,000 parts, so this bounds a file at about 150 GiB.
WRITE_BLOCK_SIZE = 16 << 20
_MAX_FILE_SERVER_REQUESTS = 16
# These have no directories. Creating or removing one could create or remove a bucket.
_OBJECT_STORES: dict[str, ObjectStore] = {
    **dict.fromkeys(S3_SCHEMES, "s3"),
    **dict.fromkeys(AZURE_SCHEMES, "azure"),
    **dict.fromkeys(GCS_SCHEMES, "gcs"),
}
# The key of `FileStatus.etag` in each client's `info` dictionary.
_ETAG_KEYS = {"s3": "ETag", "azure": "etag", "gcs": "generation"}
# Their `mv` is a literal rename, and some have no `cp_file`.
_RENAMING_SCHEMES = ("ftp", "sftp", "ssh", "smb", "hdfs", "arrow_hdfs", "webhdfs")
# The keys under which fsspec's implementations report a file's modification time.
_MODIFICATION_TIME_KEYS = ("LastModified", "last_modified", "mtime")

# By `(scheme, user, address)`. The URLs that `get_url` returns, such as a checkpoint's, omit the password,
# and must still open in this process.
_passwords: dict[tuple[str, str, str], str] = {}


class FsspecFileSystem:
    """Implements `FileSystem` with the fsspec client for `protocol` and `options`.

    It is immutable and holds no client, so it can be pickled. `root_url` is `scheme://authority/` without a
    password, and `root_path` is the client's path for that URL.
    """

    host = None
    block_size = DEFAULT_BLOCK_SIZE

    def __init__(
        self, protocol: str, options: Mapping[str, Any] | ClientOptions, root_url: str, root_path: str
    ) -> None:
        self._protocol = protocol
        self._options = options
        self._root_url = root_url
        self._root_path = root_path
        self.object_store = _OBJECT_STORES.get(protocol)
        self._has_directories = self.object_store is None

    @property
    def client(self) -> Any:
        """The fsspec file system of the current process."""
        if not isinstance(self._options, Mapping):
            return get_client(self._options)
        import fsspec

        # fsspec caches the instance by process and options. Listings are not cached: other processes write.
        return fsspec.filesystem(self._protocol, use_listings_cache=False, **self._options)

    def get_url(self, path: str) -> str:
        if f"{path}/".startswith(self._root_path):
            return redact_url(self._root_url + path[len(self._root_path) :])
        return redact_url(path if "://" in path else f"{self._protocol}://{path}")

    def get_status(self, path: str) -> FileStatus | None:
        try:
            return self._build_status(self.client.info(path))
        except FileNotFoundError as error:
            self._raise_unless_missing(path, error)
            return None

    def list_directory(self, directory: str, prefix: str = "") -> list[FileStatus]:
        try:
            entries = set(map(self._build_status, self.client.ls(directory or "/", detail=True)))
        except FileNotFoundError:
            return []
        # Some tools mark a directory with an empty object of the same name.
        matches = (entry for entry in entries if entry.path != directory and entry.name.startswith(prefix))
        return sorted(matches, key=lambda entry: entry.path)

    def list_tree(self, directory: str) -> list[FileStatus] | None:
        if self._has_directories:
            return None
        try:
            entries = map(self._build_status, self.client.find(directory, detail=True).values())
        except FileNotFoundError:
            return []
        return [entry for entry in entries if entry.path.startswith(f"{directory}/")]

    def _build_status(self, info: Mapping[str, Any]) -> FileStatus:
        """Convert an fsspec `info` dictionary."""
        path = info["name"].rstrip("/")
        if info["type"] == "directory" or info["name"].endswith("/"):
            return FileStatus(path, 0, is_directory=True)
        if info["size"] is None:
            error = OSError(f"Cannot read {self.get_url(path)}: the server does not report its size.")
            return FileStatus(path, 0, is_directory=False, error=error)
        etag = str(info.get(_ETAG_KEYS[self.object_store]) or "").strip('"') if self.object_store else None
        modification_time = _get_modification_time(info)
        return FileStatus(path, info["size"], False, etag=etag or None, modification_time=modification_time)

    def open(self, path: str) -> BinaryIO:
        try:
            return cast(BinaryIO, self.client.open(path, "rb", block_size=_READ_BLOCK_SIZE))
        except FileNotFoundError as error:
            self._raise_unless_missing(path, error)
            raise MissingFileError(f"{self.get_url(path)} does not exist.") from None

    def _raise_unless_missing(self, path: str, error: FileNotFoundError) -> None:
        """Raise `OSError` if the cause of `error` is an HTTP failure other than 404 or 410.

        fsspec reports every HTTP failure, such as a 503 or a refused connection, as a missing file.
        """
        http_status = getattr(error.__cause__, "status", None)
        if self._protocol in HTTP_SCHEMES and error.__cause__ and http_status not in (404, 410):
            cause = f"HTTP status {http_status}" if http_status else type(error.__cause__).__name__
            raise OSError(f"Cannot read {self.get_url(path)}: {cause}") from None

    def create_file(self, path: str) -> BinaryIO:
        return cast(BinaryIO, self.client.open(path, "wb", block_size=WRITE_BLOCK_SIZE))

    def create_exclusive(self, path: str, content: bytes, must_be_atomic: bool = False) -> bool:
        if must_be_atomic and self._has_directories:
            raise UnsupportedError(f"Cannot create {self.get_url(path)} atomically on this file system.")
        try:
            self.client.pipe_file(path, content, mode="create")
        except FileExistsError:
            return False
        return True

    def make_directory(self, path: str) -> None:
        if self._has_directories:
            self.client.makedirs(path, exist_ok=True)

    def move_file(self, source: str, target: str) -> None:
        if self._protocol in _RENAMING_SCHEMES:
            self.client.mv(source, target)
        else:
            self.client.cp_file(source, target)
            self.client.rm_file(source)

    def run_requests(self, request: Callable[[Item], object], items: Sequence[Item]) -> None:
        if len(items) == 1:
            request(items[0])
        elif items:
            from concurrent.futures import ThreadPoolExecutor

            thread_count = MAX_OBJECT_STORE_REQUESTS if self.object_store else _MAX_FILE_SERVER_REQUESTS
            with ThreadPoolExecutor(thread_count) as pool:
                list(pool.map(request, items))

    def remove_files(self, paths: Sequence[str]) -> None:
        self.run_requests(self._remove_file, paths)

    def _remove_file(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self.client.rm_file(path)

    def remove_tree(self, path: str, trash_path: str) -> None:
        status = self.get_status(path)
        if status and status.is_directory:
            children = self.list_directory(path)
            self.remove_files([child.path for child in children if not child.is_directory])
            for child in children:
                if child.is_directory:
                    self.remove_tree(child.path, trash_path)
            self.remove_if_empty(path)
        elif status:
            self._remove_file(path)

    def remove_if_empty(self, directory: str) -> None:
        # Some implementations of `rmdir`, such as pyarrow's for HDFS, are recursive.
        if self._has_directories and (status := self.get_status(directory)) and status.is_directory:
            with suppress(OSError):
                if not self.list_directory(directory):
                    self.client.rmdir(directory)


def _get_modification_time(info: Mapping[str, Any]) -> float | None:
    value = next((info[key] for key in _MODIFICATION_TIME_KEYS if key in info), None)
    if isinstance(value, datetime):
        return value.timestamp()
    return value if isinstance(value, int | float) else None


def resolve_fsspec_url(
    scheme: str, authority: str, path: str, conf: Mapping[str, str]
) -> tuple[FsspecFileSystem, str]:
    """Return the file system for a URL's `scheme` and `authority`, and the client's path for `path`."""
    if scheme in (*AZURE_SCHEMES, *GCS_SCHEMES):
        return _resolve_container_url(scheme, authority, path, conf)
    import fsspec

    user_info, at_sign, address = authority.rpartition("@")
    user, _, password = user_info.partition(":")
    if not at_sign and redact_url(f"://{authority}{path}") != f"://{authority}{path}":
        raise ValueError(f"The password in a {scheme}:// URL must be percent-encoded: write / as %2F.")
    if password:
        _passwords[scheme, user, address] = password
    password = _passwords.get((scheme, user, address), "")
    public_authority = f"{user}{at_sign}{address}"

    filesystem_class = fsspec.get_filesystem_class(scheme)
    if UMASK.read(conf) is not None and scheme in (*_RENAMING_SCHEMES, "local"):
        raise SettingError(f"{UMASK.key} is not supported for {scheme}:// URLs.")

    # fsspec would cut a path at `?` or `#`, so it parses a placeholder in place of the path.
    if scheme in HTTP_SCHEMES:
        root_path, options = f"{scheme}://{address}/", _build_http_options(user, password)
    else:
        root_path = filesystem_class._strip_protocol(f"{scheme}://{public_authority}/x").removesuffix("x")
        login = f"{user}:{password}@" if password else f"{user}{at_sign}"
        options = dict(filesystem_class._get_kwargs_from_urls(f"{scheme}://{login}{address}/x"))
        for name in options.keys() & {"user", "username", "password"}:
            options[name] = options[name] and unquote(options[name])
    filesystem = FsspecFileSystem(scheme, options, f"{scheme}://{public_authority}/", root_path)
    if scheme in HTTP_SCHEMES:
        return filesystem, root_path + path.removeprefix("/")
    return filesystem, (root_path + path.lstrip("/")).rstrip("/") or "/"


def _resolve_container_url(
    scheme: str, authority: str, path: str, conf: Mapping[str, str]
) -> tuple[FsspecFileSystem, str]:
    """Resolve a URL of Azure or Google Cloud Storage, whose paths start with the container or the bucket."""
    if scheme in GCS_SCHEMES and not authority:
        raise ValueError(f"{scheme}:{path} names no bucket. Write {scheme}://BUCKET/KEY.")
    options = read_gcs_options(conf) if scheme in GCS_SCHEMES else read_azure_options(scheme, authority, conf)
    root_path = f"{authority.partition('@')[0]}/"
    filesystem = FsspecFileSystem(scheme, options, f"{scheme}://{authority}/", root_path)
    return filesystem, (root_path + path.lstrip("/")).rstrip("/")


def _build_http_options(user: str, password: str) -> dict[str, Any]:
    """Return client options that send the login as a header, since aiohttp's errors quote the URL."""
    if not user:
        return {}
    login = base64.b64encode(f"{unquote(user)}:{unquote(password)}".encode()).decode()
    return {"headers": {"Authorization": f"Basic {login}"}}
