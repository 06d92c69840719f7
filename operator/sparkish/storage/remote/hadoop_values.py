"""Reads the `spark.hadoop.*` values of object stores as Hadoop does."""

import os
import re
from collections.abc import Mapping

from sparkish.settings.setting import SettingError
from sparkish.settings.storage import HADOOP_PREFIX

_VARIABLE = re.compile(r"\$\{env\.(?P<name>\w+)(?:(?P<operator>:?-)(?P<default>[^}]*))?\}")


def expand_variables(key: str, value: str) -> str:
    """Replace `${env.NAME}`, `${env.NAME-default}` and `${env.NAME:-default}` in the `value` of `key`."""

    def replace_variable(match: re.Match[str]) -> str:
        text = os.environ.get(match["name"])
        if text or (text is not None and match["operator"] != ":-"):
            return text
        if not match["operator"]:
            raise SettingError(f"{key} refers to the environment variable {match['name']}, which is not set.")
        return match["default"]

    return _VARIABLE.sub(replace_variable, value)


def read_first_value(conf: Mapping[str, str], *names: str) -> str:
    """Return the value of the first of the Hadoop keys `names` that is set, or else an empty string."""
    for name in names:
        if (key := HADOOP_PREFIX + name) in conf:
            return expand_variables(key, conf[key]).strip()
    return ""
