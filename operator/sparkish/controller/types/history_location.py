"""The ConfigMap from which the CLI learns a history location, even after an app has been deleted.

It is in the apps' namespace, which their users can read. Each location has its own immutable ConfigMap
without an owner, so the runs in an earlier location are still found after the chart's value has changed.
"""

import hashlib

from sparkish.controller.types.spec import JsonObject

HISTORY_LOCATION_LABEL = "sparkish.io/history-location"


def build_location_config_map(namespace: str, location: str, endpoint: str) -> JsonObject:
    digest = hashlib.sha256(f"{location}\n{endpoint}".encode()).hexdigest()[:10]
    metadata = {"name": f"sparkish-history-{digest}", "namespace": namespace}
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata | {"labels": {HISTORY_LOCATION_LABEL: "true"}},
        "immutable": True,
        "data": {"location": location, "endpoint": endpoint},
    }


def parse_location_config_map(config_map: JsonObject) -> tuple[str, str]:
    """Return the location and the S3 endpoint, which is empty for the client's default."""
    data = config_map.get("data", {})
    return data.get("location", ""), data.get("endpoint", "")
