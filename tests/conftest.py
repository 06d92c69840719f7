"""What every kind of test needs."""

import os
import signal

# A shell starts background jobs with SIGINT ignored, which the programs that tests interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The developer's own Spark installation must not configure the contexts under test.
for variable in ("SPARK_HOME", "SPARK_CONF_DIR", "SPARK_LOCAL_DIRS", "PYSPARK_SUBMIT_ARGS", "MASTER"):
    os.environ.pop(variable, None)

# Cloud clients must not look for a metadata server, or report usage.
os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true", GCSFS_NO_TELEMETRY="true")

# Each server starts when a test first requests it, and stops at the end of the session.
pytest_plugins = [
    "tests.servers.databases",
    "tests.servers.azurite",
    "tests.servers.gcs",
    "tests.servers.seaweedfs",
]
