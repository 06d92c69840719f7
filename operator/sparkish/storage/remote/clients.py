"""The object store clients of the current process. Each library is imported when it is first needed."""

import os
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from sparkish.storage.remote.azure_options import AzureOptions
from sparkish.storage.remote.gcs_options import GcsOptions
from sparkish.storage.remote.s3_options import S3Options

ClientOptions = S3Options | AzureOptions | GcsOptions

# The store's name, its extra, and the factory in the module `<extra>_client`.
_STORES = {
    S3Options: ("S3", "s3", "create_s3_client"),
    AzureOptions: ("Azure Storage", "azure", "AzureClient"),
    GcsOptions: ("Google Cloud Storage", "gcs", "create_gcs_client"),
}


def get_client(options: ClientOptions) -> Any:
    """Return the fsspec file system for `options`. Raise `ImportError` if its extra is not installed."""
    return _get_process_client(options, os.getpid())


@cache
def _get_process_client(options: ClientOptions, process_id: int) -> Any:
    """`process_id` is in the cache key because no client is fork-safe."""
    store_name, extra, factory_name = _STORES[type(options)]
    try:
        module = import_module(f"{__package__}.{extra}_client")
    except ModuleNotFoundError as error:
        raise ImportError(f"{store_name} needs an extra: install sparkish[{extra}]. {error}") from None
    create_client: Callable[[ClientOptions], Any] = getattr(module, factory_name)
    return create_client(options)
