"""Builds the adlfs client for a container's options, with exactly the identity that they name."""

import atexit
import os
import weakref
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

from adlfs import AzureBlobFileSystem
from azure.identity import aio as identity
from azure.storage.blob.aio import BlobServiceClient
from fsspec.asyn import sync

from sparkish.storage.remote.azure_options import AzureCredential, AzureOptions, apply_environment

_TOKEN_SCOPE = "https://storage.azure.com/.default"


class AzureClient(AzureBlobFileSystem):  # type: ignore[misc]
    """Connects as `AzureOptions` specify. adlfs itself prefers the environment, and cannot use HTTP."""

    cachable = False

    def __init__(self, options: AzureOptions) -> None:
        self.options = apply_environment(options)
        assert self.options.credential
        self.identity = self.options.credential
        self._token_credential = _create_token_credential(self.identity)
        # With `anon` and a connection string, adlfs creates no credential of its own. A cached listing would
        # miss the writes of other processes.
        super().__init__(
            self.options.account, connection_string="unused", anon=True, use_listings_cache=False
        )
        # adlfs's finalizer can run after fsspec's exit hook has stopped the event loop, and then raises.
        for reference in weakref.getweakrefs(self):
            if isinstance(reference.__callback__, weakref.finalize):
                reference.__callback__.detach()
        atexit.register(self._close_connections, os.getpid())

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        # adlfs parses a blob's name as a URL, which fails if its first segment has a colon or a bracket.
        return path.lstrip("/")

    def _close_connections(self, process_id: int) -> None:
        if process_id == os.getpid():
            for client in filter(None, (self.service_client, self._token_credential)):
                sync(self.loop, client.close)

    def do_connect(self) -> None:
        credential = self._token_credential
        if self.identity.kind == "account_key":
            credential = {"account_name": self.options.account, "account_key": self.identity.secret}
        elif self.identity.kind == "sas_token":
            credential = self.identity.secret
        self.service_client = BlobServiceClient(
            self.options.endpoint, credential, raw_response_hook=_check_permission
        )

    def fetch_bearer_token(self) -> str:
        """Return a current access token. The identity must be one of Microsoft Entra ID."""
        return str(sync(self.loop, self._token_credential.get_token, _TOKEN_SCOPE).token)


def _check_permission(response: Any) -> None:
    """Raise `PermissionError` for HTTP status 403. The SDK's own error is no `OSError`, and has no path."""
    request, reply = response.http_request, response.http_response
    url, _, query = request.url.partition("?")
    # adlfs tolerates a denial of the container's properties, which no container SAS permits.
    is_container_request = "restype=container" in query and "comp=" not in query
    if reply.status_code == HTTPStatus.FORBIDDEN and not is_container_request:
        raise PermissionError(
            f"Azure Storage denied {request.method} on {unquote(url)}: "
            f"{reply.headers.get('x-ms-error-code', 'Forbidden')}. The request needs a valid account key, a "
            "SAS token that permits it, or an identity with a Storage Blob Data role."
        )


def _create_token_credential(credential: AzureCredential) -> Any:
    """Return the SDK's credential, or None if `credential` needs no access token."""
    authority: dict[str, Any] = {"authority": credential.authority} if credential.authority else {}
    match credential.kind:
        case "client_secret":
            return identity.ClientSecretCredential(
                credential.tenant_id, credential.client_id, credential.secret, **authority
            )
        case "managed_identity":
            return identity.ManagedIdentityCredential(client_id=credential.client_id or None)
        case "workload_identity":
            return identity.WorkloadIdentityCredential(
                tenant_id=credential.tenant_id or None,
                client_id=credential.client_id or None,
                token_file_path=credential.token_file,
                **authority,
            )
        case "default":
            return identity.DefaultAzureCredential()
    return None
