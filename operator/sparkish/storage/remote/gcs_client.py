"""Builds the gcsfs client for `GcsOptions`."""

import os
from typing import Any

# The package's default class also calls a gRPC API, which is not fork-safe and which emulators lack.
from gcsfs.core import GCSFileSystem
from google.oauth2.service_account import Credentials

from sparkish.settings.setting import SettingError
from sparkish.storage.remote.gcs_options import KEY_FILE_KEY, GcsOptions

_SCOPE = "https://www.googleapis.com/auth/devstorage.full_control"


class _GcsClient(GCSFileSystem):  # type: ignore[misc]
    """Raises `PermissionError` for HTTP status 403, for which gcsfs raises a plain `OSError`."""

    async def _request(self, *arguments: Any, **options: Any) -> Any:
        try:
            return await super()._request(*arguments, **options)
        except OSError as error:
            if str(error).startswith("Forbidden"):
                raise PermissionError(str(error)) from None
            raise


def create_gcs_client(options: GcsOptions) -> Any:
    """Return a new gcsfs file system for `options`."""
    arguments = {"token": _create_token(options), "endpoint_url": options.endpoint}
    return _GcsClient(
        **{name: value for name, value in arguments.items() if value},
        # The default cache prefetches in background tasks, which log an error if a file is never closed.
        cache_type="readahead",
        # A cached listing would miss the writes of other processes.
        use_listings_cache=False,
        skip_instance_cache=True,
    )


def _create_token(options: GcsOptions) -> Any:
    """Return gcsfs's `token` argument."""
    if options.service_account:
        create_credentials: Any = Credentials.from_service_account_info
        return create_credentials(dict(options.service_account), scopes=[_SCOPE])
    # gcsfs would send the path of a missing file as an access token.
    if options.key_file and not os.path.isfile(options.key_file):
        raise SettingError(
            f"{KEY_FILE_KEY} is not the path of a file. On a cluster, every pod must mount the key file."
        )
    return options.key_file or options.credential_source


def fetch_bearer_token(client: Any) -> str | None:
    """Return a current access token of `client`, or None if it is anonymous."""
    headers: dict[str, str] = {}
    client.credentials.apply(headers)
    return headers.get("authorization", "").removeprefix("Bearer ") or None
