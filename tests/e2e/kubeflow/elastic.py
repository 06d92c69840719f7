import os
import time
from pathlib import Path

from pyspark import SparkContext, TaskContext


def check_executor(_):
    assert os.environ["POD_NODE"] == "node3"
    assert os.environ["PASSWORD"] == Path("/mnt/database/reader").read_text() == "read-only"
    assert os.path.samefile("/mnt/spill", "/var/sparkish")
    # Keeps tasks pending for longer than the backlog timeout.
    time.sleep(0.2)
    return TaskContext.get().executorId()


assert os.path.ismount("/mnt/cache")
sc = SparkContext()
executor_ids = set()
while len(executor_ids) < 3:
    executor_ids = set(sc.range(30, numSlices=30).map(check_executor).collect())
assert len(executor_ids) == 3, executor_ids
print("verified")
