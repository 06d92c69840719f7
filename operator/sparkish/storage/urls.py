"""String operations on storage URLs: parsing, redaction of secrets, and `fs.defaultFS`."""

import os
import re
from collections.abc import Mapping

from sparkish.settings.storage import DEFAULT_FILESYSTEM

HTTP_SCHEMES = ("http", "https")
WILDCARD = re.compile(r"[*?\[]")

_URL = re.compile(r"(?P<scheme>[A-Za-z][\w+.:-]+?):(?://(?P<authority>[^/]*)|(?=/))(?P<path>.*)", re.DOTALL)
# A password may contain `@` or `/`. A port is not a password.
_PASSWORD = r"(://[^/:@]*):(?!\d*/)(?:[^/]*|[^@]*)@"
_HTTP_QUERY = r"(?i)(https?://[^?]*)\?[^,]*=[^,]*"


def split_url(url: str) -> tuple[str, str, str]:
    """Return `(scheme, authority, path)`. The scheme is lowercase, and empty for a plain path.

    Unlike in `urlsplit`, `?` and `#` belong to the path. As in Hadoop, `hdfs:/a` means `hdfs:///a`.
    """
    if match := _URL.fullmatch(url):
        return match["scheme"].lower(), match["authority"] or "", match["path"]
    return ("file", "", url.removeprefix("file:")) if url.startswith("file:") else ("", "", url)


def is_inside(url: str, directory_url: str) -> bool:
    """Return whether `url` is `directory_url`, or is below it. Both are normalized URLs or paths."""
    return f"{url}/".startswith(f"{directory_url.rstrip('/')}/")


def redact_url(text: str) -> str:
    """Remove passwords, and HTTP queries, which may hold signatures, from a URL or a comma list of URLs."""
    if "://" not in text:
        return text
    return re.sub(_HTTP_QUERY, r"\1", re.sub(_PASSWORD, r"\1@", text))


def qualify_url(url: str, conf: Mapping[str, str]) -> str:
    """Return `url` with the scheme and authority of `fs.defaultFS`, if it has none of its own.

    As in Hadoop, a relative path then starts at `/user/NAME`.
    """
    default_url = DEFAULT_FILESYSTEM.read(conf)
    if default_url is None or not url:
        return url
    scheme, authority, path = split_url(url)
    if authority or scheme not in ("", split_url(default_url)[0]):
        return url
    if not path.startswith("/"):
        import getpass

        path = f"/user/{os.environ.get('HADOOP_USER_NAME') or getpass.getuser()}/{path}"
    return default_url + os.path.normpath(path)
