"""Prepares the `spark.*` keys of a SparkApplication: adds Kubeflow's defaults, and removes obsolete keys."""

import re
from fnmatch import fnmatchcase

from sparkish.manifest.kubeflow.rules import Diagnostics

_DEFAULT_CONF = {
    "spark.driver.cores": "1",
    "spark.driver.memory": "1g",
    "spark.executor.cores": "1",
    "spark.executor.memory": "1g",
    # Spark's factor for a Python app, whose workers run in the overhead.
    "spark.kubernetes.memoryOverheadFactor": "0.4",
}
# Spark has no maximum, but the CRD needs one, and the default parallelism grows with it.
_DEFAULT_MAX_EXECUTORS = 100
_NO_API_CLIENT = "the driver does not call the Kubernetes API."
_OPERATOR_ASSIGNED = "the operator decides where the driver runs."
# Glob patterns of keys that `sparkish submit` rejects or obeys, but that have no effect on the program.
_DROP_REASONS_BY_PATTERN = {
    "spark.master": _OPERATOR_ASSIGNED,
    "spark.submit.deployMode": _OPERATOR_ASSIGNED,
    "spark.driver.host": _OPERATOR_ASSIGNED,
    "spark.driver.bindAddress": _OPERATOR_ASSIGNED,
    "spark.local.dir": "pods spill to their scratch volume. To choose it, name a volume spark-local-dir-1.",
    "spark.kubernetes.namespace": "the pods run in the app's own namespace.",
    "spark.kubernetes.file.upload.path": "only `sparkish submit --staging-url` uploads files.",
    "spark.kubernetes.authenticate.*File": _NO_API_CLIENT,
    "spark.kubernetes.authenticate.*oauthToken": _NO_API_CLIENT,
    "spark.kubernetes.authenticate.serviceAccountName": _NO_API_CLIENT,
    "spark.kubernetes.driver.pod.name": "the operator names pods. The name is in status.driverPod.",
    "spark.kubernetes.driver.master": _NO_API_CLIENT,
    "spark.kubernetes.context": _NO_API_CLIENT,
    "spark.kubernetes.submission.waitAppCompletion": "`sparkish submit --detach` decides that.",
    "spark.kubernetes.trust.certificates": _NO_API_CLIENT,
    "spark.kubernetes.*.service.*": "the driver has no Service.",
}
# The system properties that change what a program can connect to, and their replacements.
_REMEDIES_BY_PROPERTY_PATTERN = {
    r"https?\.proxyHost|socksProxyHost": "Set HTTPS_PROXY, HTTP_PROXY and NO_PROXY in env",
    r"javax\.net\.ssl\.(trust|key)Store": "Mount PEM files, and set SSL_CERT_FILE or AWS_CA_BUNDLE in env",
    r"java\.security\.(krb5\.conf|auth\.login\.config)": "Use credentials that need no Kerberos or JAAS",
    r"aws\.(region|accessKeyId|secretKey|secretAccessKey)": "Set the equivalent AWS_* variable in env",
}


def prepare_conf(conf: dict[str, str], diagnostics: Diagnostics) -> dict[str, str]:
    """Return the keys to apply to the SparkishApp, given those that Kubeflow would pass to spark-submit."""
    prepared_conf = dict(_DEFAULT_CONF)
    for key, value in conf.items():
        reasons = (
            reason for pattern, reason in _DROP_REASONS_BY_PATTERN.items() if fnmatchcase(key, pattern)
        )
        if reason := next(reasons, None):
            diagnostics.add_warning(key, f"dropped, because {reason}")
        else:
            prepared_conf[key] = value
    for role in ("driver", "executor"):
        _convert_java_options(prepared_conf, role, diagnostics)
    for key in ("spark.pyspark.python", "spark.pyspark.driver.python"):
        # The interpreter of a Spark image. Any other may have packages that the program needs.
        if re.fullmatch(r"/usr/bin/python[\d.]*", prepared_conf.get(key, "")):
            del prepared_conf[key]
            diagnostics.add_warning(key, "dropped, because pods run the image's `python`.")
    _set_executor_counts(prepared_conf, diagnostics)
    return prepared_conf


def _convert_java_options(conf: dict[str, str], role: str, diagnostics: Diagnostics) -> None:
    key = f"spark.{role}.extraJavaOptions"
    if not (options := conf.pop(key, "")):
        return
    path, outcome = f"{role}.javaOptions ({key})", "dropped, because there is no JVM."
    for name, value in re.findall(r"""-D([^\s=]+)=['"]?([^\s'"]*)""", options):
        if name == "user.timezone" and role == "driver":
            conf.setdefault("spark.sql.session.timeZone", value)
            outcome += " -Duser.timezone is the default of spark.sql.session.timeZone."
        for pattern, remedy in _REMEDIES_BY_PROPERTY_PATTERN.items():
            if re.fullmatch(pattern, name):
                diagnostics.add_error(path, f"there is no JVM to read -D{name}. {remedy}, and remove it.")
    diagnostics.add_warning(path, outcome)


def _set_executor_counts(conf: dict[str, str], diagnostics: Diagnostics) -> None:
    if conf.get("spark.dynamicAllocation.enabled", "").strip().lower() != "true":
        conf.setdefault("spark.executor.instances", "1")
        return
    # Spark starts with the larger of the two counts, while Sparkish reads only the first.
    initial_key, min_key, max_key = (
        f"spark.dynamicAllocation.{name}Executors" for name in ("initial", "min", "max")
    )
    if (initial_count := _find_max_count(conf, initial_key, "spark.executor.instances")) is not None:
        conf[initial_key] = str(initial_count)
    if max_key not in conf:
        conf[max_key] = str(max(_DEFAULT_MAX_EXECUTORS, _find_max_count(conf, initial_key, min_key) or 0))
        diagnostics.add_warning(
            "dynamicAllocation.maxExecutors", f"is unlimited in Spark, and becomes {conf[max_key]}."
        )


def _find_max_count(conf: dict[str, str], *keys: str) -> int | None:
    """Return the largest value of `keys`. Return None if none is set, or one is not a count."""
    values = [conf[key].strip() for key in keys if key in conf]
    return max(map(int, values)) if values and all(map(str.isdecimal, values)) else None
