"""Resolves the location of a script or dependency, as Spark does, and copies it to the local disk.

A plain path is literal, and the path of a URL is percent-encoded. `#alias` names the shipped copy.
"""

import base64
import glob
import os
import posixpath
import re
import shutil
import string
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from urllib.parse import SplitResult, quote, unquote, urlsplit

from sparkish.storage.filesystem import FileStatus, FileSystem, resolve_url
from sparkish.storage.urls import WILDCARD, redact_url, split_url

_WEB_TIMEOUT_SECONDS = 60
_LOCAL_SCHEME = re.compile(r"file:|local:(//)?", re.IGNORECASE)
_WEB_SCHEME = re.compile(r"(https?|ftp)://", re.IGNORECASE)


def is_url(location: str) -> bool:
    """Return whether `location` has a scheme, including `file:` and `local:`."""
    return bool(_LOCAL_SCHEME.match(location) or split_url(location)[0])


def is_remote(location: str) -> bool:
    """Return whether `location` is a URL that must be downloaded."""
    return is_url(location) and not _LOCAL_SCHEME.match(location)


def is_web_url(location: str) -> bool:
    return bool(_WEB_SCHEME.match(location))


def escape_url_path(path: str) -> str:
    """Percent-encode the characters of `path` that `fetch_file` and `split_alias` would interpret."""
    return path.replace("%", "%25").replace("#", "%23")


def describe_location(location: str) -> str:
    """Return `location` for a message: without user information or query, which may hold credentials."""
    if not is_remote(location):
        return location
    return _strip_user_info(urlsplit(redact_url(location)))._replace(query="").geturl()


def split_alias(location: str) -> tuple[str, str | None]:
    """Split `source#alias` into `(source, alias)`. In the name of an existing local file, `#` is literal."""
    source, separator, alias = location.rpartition("#")
    if not separator or (not is_remote(location) and os.path.exists(_resolve_local_path(location))):
        return location, None
    return source, unquote(alias) if is_url(location) else alias


def expand_glob(location: str, conf: Mapping[str, str]) -> list[str]:
    """Return the locations that match `location`, each with its alias. An existing file matches itself."""
    pattern, alias = split_alias(location)
    if is_web_url(pattern) or not WILDCARD.search(pattern):
        return [location]
    if is_remote(pattern):
        from sparkish.storage.remote.fsspec_filesystem import FsspecFileSystem

        with _wrap_read_errors(pattern):
            filesystem, path = resolve_url(pattern, conf)
            if _find_status(filesystem, path):
                return [location]
            assert isinstance(filesystem, FsspecFileSystem)
            matches = [
                filesystem.get_url(escape_url_path(match)) for match in filesystem.client.glob(unquote(path))
            ]
    elif os.path.exists(path := _resolve_local_path(pattern)):
        return [location]
    else:
        matches = glob.glob(path if is_url(pattern) else pattern)
    if not matches:
        raise FileNotFoundError(f"{describe_location(pattern)} matches no file")
    if alias is None:
        return sorted(matches)
    if len(matches) > 1:
        raise ValueError(
            f"{describe_location(location)} matches {len(matches)} files, but an alias can name only one"
        )
    return [f"{matches[0]}#{escape_url_path(alias) if is_remote(pattern) else alias}"]


def split_file_alias(location: str) -> tuple[str, str | None]:
    """Like `split_alias`, for a file that is not extracted. As in Spark, a web URL then has no alias."""
    return (location, None) if is_web_url(location) else split_alias(location)


def fetch_dependencies(
    locations: Iterable[str], download_directory: str, conf: Mapping[str, str], *, are_archives: bool = False
) -> list[str]:
    """Return a local `path` or `path#alias` for each file that the entries of `--files` or `deps` match."""
    split_location = split_alias if are_archives else split_file_alias
    matches = (split_location(match) for location in locations for match in expand_glob(location, conf))
    return [
        fetch_file(source, download_directory, conf) + ("" if alias is None else f"#{alias}")
        for source, alias in matches
    ]


def fetch_file(location: str, download_directory: str, conf: Mapping[str, str]) -> str:
    """Return a local path for the file or directory at `location`, and download it if it is remote.

    A download keeps its name, in a new subdirectory of `download_directory`.
    """
    if not is_remote(location):
        path = _resolve_local_path(location)
        if not os.path.exists(path):
            raise FileNotFoundError(f"{path} does not exist")
        return path
    directory = tempfile.mkdtemp(dir=download_directory)
    with _wrap_read_errors(location):
        if is_web_url(location):
            url = urlsplit(location)
            if url.password is None and urlsplit(redact_url(location)).netloc != url.netloc:
                raise ValueError("the password must be percent-encoded: write / as %2F")
            path = _join_file_name(directory, posixpath.basename(unquote(url.path)) or "main.py")
            (_download_ftp if url.scheme == "ftp" else _download_http)(url, path)
            return path
        filesystem, path = resolve_url(location, conf)
        if status := _find_status(filesystem, path):
            return _copy_tree(filesystem, status, directory)
        raise FileNotFoundError("it does not exist")


def _resolve_local_path(location: str) -> str:
    """Return the absolute path for a plain path, a `file:` URL or a `local:` URL."""
    scheme = _LOCAL_SCHEME.match(location)
    if scheme is None:
        return resolve_url(location, {})[1]
    # `local:` is Spark's scheme for a file in the image.
    _, path = resolve_url(("file:" if scheme[0].lower() == "file:" else "") + location[scheme.end() :], {})
    decoded_path = unquote(path, errors="surrogateescape")
    # Programs often build a URL as "file://" + path, without encoding it.
    return path if os.path.exists(path) and not os.path.exists(decoded_path) else decoded_path


def _find_status(filesystem: FileSystem, url_path: str) -> FileStatus | None:
    """Return the status of the percent-decoded `url_path`, or else of `url_path` as it is written."""
    return next(filter(None, map(filesystem.get_status, dict.fromkeys((unquote(url_path), url_path)))), None)


@contextmanager
def _wrap_read_errors(location: str) -> Iterator[None]:
    """Convert any error to an `OSError` that names `location` and contains none of its credentials."""
    try:
        yield
    # Each storage library has errors of its own.
    except Exception as error:
        url, cause = urlsplit(location), f"{type(error).__name__}: {error}"
        for secret in filter(None, (url.query, url.password)):
            cause = cause.replace(secret, "***")
        raise OSError(f"{describe_location(location)} could not be read ({cause})") from None


def _strip_user_info(url: SplitResult) -> SplitResult:
    return url._replace(netloc=url.netloc.rpartition("@")[2])


def _download_http(url: SplitResult, output_path: str) -> None:
    from urllib.request import Request, urlopen

    # Spaces and non-ASCII characters are encoded, and existing escapes are kept.
    path, query = (quote(part, safe=string.punctuation) for part in (url.path, url.query))
    request = Request(_strip_user_info(url)._replace(path=path, query=query).geturl())
    if url.username:
        login = unquote(f"{url.username}:{url.password or ''}").encode()
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(login).decode()}")
    with urlopen(request, timeout=_WEB_TIMEOUT_SECONDS) as response, open(output_path, "wb") as output_file:
        shutil.copyfileobj(response, output_file)
        if missing_byte_count := getattr(response, "length", None):
            raise EOFError(f"the download ended {missing_byte_count} bytes before its Content-Length")


def _download_ftp(url: SplitResult, output_path: str) -> None:
    # Unlike urllib, ftplib raises if the server's final reply reports an aborted transfer.
    import ftplib

    path, expected_size = unquote(url.path.removeprefix("/")), None
    with closing(ftplib.FTP(timeout=_WEB_TIMEOUT_SECONDS)) as client, open(output_path, "wb") as output_file:
        client.connect(url.hostname or "", url.port or ftplib.FTP.port)
        client.login(unquote(url.username or ""), unquote(url.password or ""))
        client.voidcmd("TYPE I")
        # SIZE is an optional extension of the protocol.
        with suppress(ftplib.error_perm):
            expected_size = client.size(path)
        client.retrbinary(f"RETR {path}", output_file.write)
        _require_complete_download(path, output_file.tell(), expected_size)


def _copy_tree(filesystem: FileSystem, status: FileStatus, directory: str) -> str:
    """Copy the file or directory `status` into the local `directory`, and return the copy's path."""
    local_path = _join_file_name(directory, status.name)
    if status.is_directory:
        os.mkdir(local_path)
        for child in filesystem.list_directory(status.path):
            _copy_tree(filesystem, child, local_path)
    else:
        with filesystem.open(status.path) as source, open(local_path, "wb") as output_file:
            shutil.copyfileobj(source, output_file)
            _require_complete_download(status.name, output_file.tell(), status.size)
    return local_path


def _require_complete_download(name: str, actual_size: int, expected_size: int | None) -> None:
    if expected_size is not None and actual_size < expected_size:
        raise EOFError(f"the download of {name} ended after {actual_size} of {expected_size} bytes")


def _join_file_name(directory: str, name: str) -> str:
    """Return `directory/name`. Reject a `name`, which a server may supply, that refers to a directory."""
    if name in (".", ".."):
        raise ValueError(f"{name} is not a valid file name")
    return os.path.join(directory, name)
