"""Raw requests to the Kubernetes API, for the operator (asynchronous) and the command line (blocking).

Bodies are plain JSON, because the client's typed models reject partial pod templates. The Kubernetes
`ApiClient` supplies only the server address, the credentials and the connection pool. It is an optional
dependency and slow to import, so callers pass it in and this module imports its error types lazily.
"""

import json
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple
from urllib.parse import quote

from sparkish.util.backoff import Backoff

_MAX_QUOTED_BODY_BYTES = 200
# A longer `Retry-After` is shortened to this. API Priority and Fairness sends at most 32 s.
_MAX_RETRY_AFTER_SECONDS = 60.0
# Added to `Retry-After`, so that requests that were rejected together are not retried together.
_RETRY_AFTER_MARGIN = Backoff(initial_delay=0.2, max_delay=0.2, jitter=0.5)


class KubeApiError(Exception):
    """A failed request.

    `code` is the HTTP status, or 0 if no complete response arrived, in which case the request may or may not
    have taken effect. `has_status_body` tells whether the body was a Kubernetes `Status` object, which is the
    source of `reason` and of the message. Otherwise `reason` is empty and the message quotes the body.
    `retry_after_seconds` is the delay that a 429 or 503 response requests, or 0 if it requests none.
    """

    def __init__(
        self,
        code: int,
        reason: str,
        message: str,
        *,
        has_status_body: bool = False,
        retry_after_seconds: float = 0.0,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.reason = reason
        self.has_status_body = has_status_body
        self.retry_after_seconds = retry_after_seconds


class KubeRequest(NamedTuple):
    method: str
    path: str
    query: Mapping[str, str] = {}
    body: Mapping[str, Any] | None = None


def is_server_unavailable(code: int) -> bool:
    """Return whether `KubeApiError.code` means no response, throttling or a server error."""
    return code in (0, 429) or code >= 500


class RetryAfterBudget:
    """Limits the total time for which one request waits on `Retry-After` headers."""

    def __init__(self, max_seconds: float) -> None:
        self._remaining_seconds = max_seconds

    def consume_delay(self, error: KubeApiError) -> float:
        """Return the seconds to wait before a retry. Raise `error` if it requests no delay, or too much."""
        if not 0 < error.retry_after_seconds <= self._remaining_seconds:
            raise error
        delay = error.retry_after_seconds + _RETRY_AFTER_MARGIN.get_delay(0)
        self._remaining_seconds -= delay
        return delay


def apply_kubectl_verify_flags(context: ssl.SSLContext) -> ssl.SSLContext:
    """Make `context` accept the certificate chains that kubectl accepts, and return it.

    Python 3.13 rejects certificates without key identifiers, which older EKS clusters have. For kubectl, an
    intermediate CA is also a trust anchor. Signatures, validity periods and host names are still verified.
    """
    context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def build_resource_path(api_version: str, plural: str, namespace: str = "", *segments: str) -> str:
    """Return the URL path of a collection, or with `segments` that of an object or its subresource.

    `api_version` is `v1` or `GROUP/VERSION`. An empty `namespace` means cluster scope or all namespaces.
    """
    root = f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
    scope = ("namespaces", namespace) if namespace else ()
    return "/".join((root, *(quote(segment, safe="") for segment in (*scope, plural, *segments))))


async def send_request(
    api_client: Any, request: KubeRequest, timeout_seconds: float, tail_bytes: int | None = None
) -> bytes:
    """Send `request` with a `kubernetes.aio` client, and return the response body. Raise KubeApiError.

    With `tail_bytes`, return only that many bytes from the end of the body, and never buffer all of it.
    """
    import aiohttp

    _, url, headers, _, _ = await _serialize_request(api_client, request)
    try:
        result = await api_client.call_api(
            request.method, url, headers, request.body, _request_timeout=timeout_seconds
        )
        async with result.response as response:
            if response.status >= 300:
                raise _parse_error_response(response.status, response.headers, await response.read())
            if tail_bytes is None:
                return bytes(await response.read())
            tail = b""
            async for chunk in response.content.iter_any():
                tail = (tail + chunk)[-tail_bytes:]
            return tail
    except (aiohttp.ClientError, OSError) as error:
        raise KubeApiError(0, "", f"{request.method} {request.path} got no response: {error!r}") from None


@contextmanager
def open_response(
    api_client: Any, request: KubeRequest, connect_timeout_seconds: float, read_timeout_seconds: float | None
) -> Iterator[Any]:
    """Send `request` with a blocking client, and yield the unread urllib3 response.

    Raise KubeApiError, also if the connection fails while the caller reads the response.
    """
    import urllib3
    from kubernetes.client import ApiException

    _, url, headers, _, _ = _serialize_request(api_client, request)
    # A body that was loaded from YAML may hold values that JSON lacks, such as timestamps.
    body = api_client.sanitize_for_serialization(request.body)
    timeouts = (connect_timeout_seconds, read_timeout_seconds)
    try:
        result = api_client.call_api(request.method, url, headers, body, _request_timeout=timeouts)
        with result.response as response:
            if response.status >= 300:
                raise _parse_error_response(response.status, response.headers, response.data)
            yield response
    except (urllib3.exceptions.HTTPError, ApiException) as error:
        raise KubeApiError(0, "", str(getattr(error, "reason", error))) from None


def _serialize_request(api_client: Any, request: KubeRequest) -> Any:
    """Return the client's `(method, url, headers, body, form)`. The asynchronous client's is awaitable."""
    content_type = "application/merge-patch+json" if request.method == "PATCH" else "application/json"
    return api_client.param_serialize(
        request.method,
        request.path,
        query_params=list(request.query.items()),
        header_params={"Content-Type": content_type},
        auth_settings=["BearerToken"],
    )


def _parse_error_response(code: int, headers: Mapping[str, str], body: bytes) -> KubeApiError:
    retry_after_seconds = _parse_retry_after(headers.get("Retry-After", "")) if code in (429, 503) else 0.0
    fallback_message = f"HTTP status {code}"
    try:
        status = json.loads(body)
    except ValueError:
        status = None
    if isinstance(status, dict) and ("message" in status or "reason" in status):
        message = str(status.get("message") or fallback_message)
        reason = str(status.get("reason", ""))
        return KubeApiError(
            code, reason, message, has_status_body=True, retry_after_seconds=retry_after_seconds
        )
    message = body[:_MAX_QUOTED_BODY_BYTES].decode(errors="replace") or fallback_message
    return KubeApiError(code, "", message, retry_after_seconds=retry_after_seconds)


def _parse_retry_after(header: str) -> float:
    """Return the seconds in `header`, which is a number or an HTTP date, or 0 if it is neither."""
    with suppress(ValueError, OverflowError):
        seconds = (
            float(header) if header.isdecimal() else parsedate_to_datetime(header).timestamp() - time.time()
        )
        return min(max(seconds, 0.0), _MAX_RETRY_AFTER_SECONDS)
    return 0.0
