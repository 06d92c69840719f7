import os
import sys
from pathlib import Path

from pyspark import SparkContext


def check_executor(_):
    assert (os.getuid(), os.getgid()) == (186, 187)
    assert os.environ["URL"] == "db://read-only@eu-west/$(literal)", os.environ["URL"]
    assert os.environ["TASK_STAGE"] == "production"
    assert Path("/mnt/database/reader").read_text() == "read-only"
    assert not {"STAGE", "GOOGLE_APPLICATION_CREDENTIALS"} & os.environ.keys()
    assert not Path("/mnt/cloud").exists()
    return "verified"


assert sys.argv[1:] == ["--region=eu-west"], sys.argv
assert (os.getuid(), os.getgid()) == (185, 185)
assert os.environ["URL"] == "db://read-write@eu-west/$(literal)", os.environ["URL"]
assert os.environ["STAGE"] == "production"
assert Path(os.environ["GOOGLE_APPLICATION_CREDENTIALS"]).read_text() == "{}"
assert not Path("/mnt/database").exists()
print(SparkContext().range(1, numSlices=1).map(check_executor).first())
