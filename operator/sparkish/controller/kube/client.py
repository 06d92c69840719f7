"""The operator's Kubernetes API client, which decodes the responses to `util.kube_api` requests."""

from __future__ import annotations

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Mapping
from typing import Generic, TypeVar

import aiohttp
import msgspec
from kubernetes.aio import config as kube_config
from kubernetes.aio.client import ApiClient, Configuration
from kubernetes.aio.client.rest import RESTClientObject

from sparkish.controller.types.objects import KubeObject
from sparkish.controller.types.spec import JsonObject, KubeStruct
from sparkish.util import kube_api
from sparkish.util.kube_api import KubeApiError, KubeRequest, RetryAfterBudget, build_resource_path
from sparkish.wire.sockets import configure_socket

T = TypeVar("T")

_REQUEST_TIMEOUT_SECONDS = 15.0
_MAX_THROTTLE_SECONDS = 15.0
# Each may buffer 4 MiB, and holds one of the pool's 100 connections until it times out if its node is down.
_MAX_CONCURRENT_TAIL_READS = 8
_PAGE_SIZE = "500"


class _ListMeta(KubeStruct):
    resource_version: str
    continue_token: str = msgspec.field(default="", name="continue")


class ListPage(KubeStruct, Generic[T]):
    """One page of the response to a list request."""

    metadata: _ListMeta
    items: list[T]


async def load_client_configuration() -> Configuration:
    """Load the pod's ServiceAccount credentials or, outside a cluster, the kubeconfig."""
    if os.environ.get("KUBERNETES_SERVICE_HOST"):
        kube_config.load_incluster_config()
    else:
        await kube_config.load_kube_config()
    configuration = Configuration.get_default_copy()
    # Otherwise aiohttp looks up proxies and .netrc in a thread, which costs more than the request itself.
    configuration.client_session_kwargs = {"trust_env": False}
    return configuration


class _RestClient(RESTClientObject):
    """Connects with TCP keepalive, and verifies the server as kubectl does."""

    def _create_connector(self) -> aiohttp.TCPConnector:
        tls_context = kube_api.apply_kubectl_verify_flags(self.ssl_context)
        return aiohttp.TCPConnector(limit=self.maxsize, ssl=tls_context, socket_factory=_create_socket)


def _create_socket(address_info: aiohttp.AddrInfoType) -> socket.socket:
    sock = socket.socket(*address_info[:3])
    configure_socket(sock)
    return sock


def create_api_client(configuration: Configuration) -> ApiClient:
    """Return a client with its own connection pool. The caller must close it."""
    api_client = ApiClient(configuration)
    api_client.rest_client = _RestClient(configuration)
    return api_client


def is_transient_error(error: KubeApiError) -> bool:
    """Return whether a retry may succeed: after an expired token, a conflict or an unavailable server."""
    return error.code in (401, 409) or kube_api.is_server_unavailable(error.code)


def build_object_path(target: KubeObject) -> str:
    return build_resource_path(target.API_VERSION, target.PLURAL, target.metadata.namespace, target.name)


class KubeClient:
    """Sends requests with the credentials of `api_client`, and raises `KubeApiError` if they fail.

    It retries only a response with `Retry-After`, while one request's delays total at most
    `max_throttle_seconds`. A delay holds no connection, and does not affect other requests.
    """

    def __init__(self, api_client: ApiClient, max_throttle_seconds: float = _MAX_THROTTLE_SECONDS) -> None:
        self._api_client = api_client
        self._max_throttle_seconds = max_throttle_seconds
        self._tail_read_semaphore = asyncio.Semaphore(_MAX_CONCURRENT_TAIL_READS)
        # A stream can last for a pod's grace period, and must not block the reads that reconciles await.
        self._stream_semaphore = asyncio.Semaphore(_MAX_CONCURRENT_TAIL_READS)

    async def send_request(
        self, method: str, path: str, response_type: type[T], body: JsonObject | None = None, **query: str
    ) -> T:
        """Send one request, and return the response body decoded as `response_type`."""
        response_body = await self._send_with_retries(KubeRequest(method, path, query, body))
        return msgspec.json.decode(response_body, type=response_type)

    async def read_response_tail(
        self, path: str, tail_bytes: int, extra_seconds: float = 0, /, **query: str
    ) -> bytes:
        """GET `path`, and return the last `tail_bytes` of the response, in bounded memory.

        `extra_seconds` extends the timeout, for a response that is streamed.
        """
        async with self._stream_semaphore if extra_seconds else self._tail_read_semaphore:
            return await self._send_with_retries(KubeRequest("GET", path, query), tail_bytes, extra_seconds)

    async def create_object(self, manifest: JsonObject, response_type: type[T]) -> T:
        """Create `manifest` with strict validation, so that a misspelt template field is an error."""
        plural = f"{manifest['kind'].lower()}s"
        path = build_resource_path(manifest["apiVersion"], plural, manifest["metadata"]["namespace"])
        return await self.send_request("POST", path, response_type, manifest, fieldValidation="Strict")

    async def delete_object(self, target: KubeObject, grace_period_seconds: int | None) -> None:
        """Delete `target` and its dependents, but not a newer object with the same name."""
        delete_options = {
            "preconditions": {"uid": target.uid},
            "propagationPolicy": "Background",
            "gracePeriodSeconds": grace_period_seconds,
        }
        await self.send_request("DELETE", build_object_path(target), KubeStruct, delete_options)

    async def iter_pages(self, path: str, query: Mapping[str, str]) -> AsyncIterator[ListPage[msgspec.Raw]]:
        """List the collection at `path`, and yield each page with its items still encoded."""
        page_query = {"limit": _PAGE_SIZE, **query}
        while True:
            page = await self.send_request("GET", path, ListPage[msgspec.Raw], None, **page_query)
            yield page
            if not page.metadata.continue_token:
                return
            page_query["continue"] = page.metadata.continue_token

    async def _send_with_retries(
        self, request: KubeRequest, tail_bytes: int | None = None, extra_seconds: float = 0
    ) -> bytes:
        budget = RetryAfterBudget(self._max_throttle_seconds)
        while True:
            try:
                return await kube_api.send_request(
                    self._api_client, request, _REQUEST_TIMEOUT_SECONDS + extra_seconds, tail_bytes
                )
            except KubeApiError as error:
                await asyncio.sleep(budget.consume_delay(error))
