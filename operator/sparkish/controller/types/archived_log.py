"""The stored format of a driver's archived log: a ConfigMap that the operator writes and the CLI reads."""

import base64
import gzip
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from sparkish.controller.types.labels import build_attempt_name

# The kubelet's prefix of each line. It reports some errors without one, as text in a successful response.
TIMESTAMP_PATTERN = re.compile(rb"(\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-]\d\d:\d\d)) ")

_CONTENT_KEY = "log.gz"
# Each line's timestamp, and the marker of a line from stderr.
_LINE_PREFIX_PATTERN = re.compile(rb"^" + TIMESTAMP_PATTERN.pattern + rb"\x1f?", re.MULTILINE)
_MAX_TAIL_LINE_COUNT = 20
_MAX_TAIL_LINE_LENGTH = 300
_MAX_TAIL_LENGTH = 2000


def build_archive_name(app_name: str, app_uid: str, attempt_number: int) -> str:
    return f"{build_attempt_name(app_name, app_uid, attempt_number)}-log"


class ArchivedLog(NamedTuple):
    pod_name: str
    # The end of the log, with the kubelet's timestamps.
    content: bytes
    # Whether the start of the log is missing. If so, `content` may start in the middle of a line.
    is_truncated: bool
    # The driver container's, or None if the pod was evicted or deleted while it ran.
    exit_code: int | None

    def format_tail(self) -> str:
        """Return the last lines as text for the app's status. Of a long line, only the start is kept."""
        lines = self.content.rstrip(b"\n").split(b"\n")[-_MAX_TAIL_LINE_COUNT:]
        texts = [_LINE_PREFIX_PATTERN.sub(b"", line).decode(errors="replace") for line in lines]
        texts = [
            text if len(text) <= _MAX_TAIL_LINE_LENGTH else f"{text[: _MAX_TAIL_LINE_LENGTH - 4]} ..."
            for text in texts
        ]
        while len("\n".join(texts)) > _MAX_TAIL_LENGTH:
            del texts[0]
        return "\n".join(texts).rstrip()

    def encode(self) -> dict[str, dict[str, str]]:
        """Return the `data` and `binaryData` fields of the ConfigMap."""
        data = {"pod": self.pod_name, "truncated": str(self.is_truncated).lower()}
        return {
            "data": data if self.exit_code is None else data | {"exitCode": str(self.exit_code)},
            "binaryData": {_CONTENT_KEY: base64.b64encode(compress_log(self.content)).decode()},
        }

    @classmethod
    def decode(cls, config_map: Mapping[str, Any]) -> Self:
        content = gzip.decompress(base64.b64decode(config_map["binaryData"][_CONTENT_KEY]))
        data = config_map["data"]
        exit_code = int(data["exitCode"]) if "exitCode" in data else None
        return cls(data["pod"], content, data["truncated"] == "true", exit_code)


def compress_log(content: bytes) -> bytes:
    # The default level, 9, is several times slower, and blocks the operator's event loop.
    return gzip.compress(content, compresslevel=5)
