"""Removes secrets from the options, properties and settings that statements show."""

import re
from collections.abc import Mapping

from sparkish.settings.context import REDACTED, redact_value
from sparkish.storage.urls import redact_url

# As in Spark, a URL is a secret.
_URL_KEY = re.compile(r"(?i)(^|\.)url$")


def redact_values(values: Mapping[str, str], conf: Mapping[str, str]) -> dict[str, str]:
    """Replace each value that may be a secret. `conf` supplies `spark.redaction.regex`."""
    return {
        key: REDACTED if _URL_KEY.search(key) else redact_url(redact_value(key, value, conf))
        for key, value in values.items()
    }
