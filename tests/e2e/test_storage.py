"""Files, output and shared variables where pods do not share a disk."""

import os

import pytest
import yaml

from tests.checkout import ROOT
from tests.e2e.support.apps import App


def test_driver_files_reach_tasks_only_through_add_file(kube):
    source = """
        import pathlib
        from pyspark import SparkContext, SparkFiles

        sc = SparkContext()
        pathlib.Path("/tmp/table.txt").write_text("sent")
        pathlib.Path("/tmp/helper.py").write_text("from pyspark import TaskContext\\nNAME = 'module'")
        for action in (
            lambda: sc.textFile("/tmp/table.txt").count(),
            lambda: sc.range(9).saveAsTextFile("/tmp/out"),
            lambda: sc.range(9).saveAsTextFile("/out"),
        ):
            try:
                action()
            except OSError as error:
                print("rejected:", "volume that all pods mount" in str(error))

        sc.addFile("/tmp/table.txt")
        sc.addPyFile("/tmp/helper.py")
        large_broadcast, row_count = sc.broadcast(bytes(20_000_000)), sc.accumulator(0)

        def read_shipped_data(_):
            import helper
            row_count.add(1)
            return open(SparkFiles.get("table.txt")).read(), helper.NAME, len(large_broadcast.value)

        results = set(sc.range(8, numSlices=8).map(read_shipped_data).collect())
        print(results, row_count.value, pathlib.Path("/tmp/out").exists())
    """
    output = App.submit(kube, source, executor={"instances": 2}).wait_for_output()
    assert output.count("rejected: True") == 3
    assert "{('sent', 'module', 20000000)} 8 False" in output


@pytest.mark.slow
def test_a_retry_replaces_its_own_output_and_another_app_cannot(kube, shared_directory):
    directory, mounts = shared_directory
    source = """
        import glob, os, threading, time
        from sparkish import SparkContext

        sc = SparkContext()
        is_first_attempt = not os.path.exists("/shared/finished")
        sc.range(3, numSlices=3 if is_first_attempt else 1).saveAsTextFile("/shared/finished")

        def exit_during_save():
            while len(glob.glob("/shared/out/*/part-*")) < 4:
                time.sleep(0.01)
            os._exit(1)

        if is_first_attempt:
            threading.Thread(target=exit_during_save).start()
        rows = sc.range(100, numSlices=4)
        rows = rows.map(lambda n: time.sleep(600) if is_first_attempt and n == 99 else n)
        rows.saveAsTextFile("/shared/out")
    """
    App.submit(kube, source, backoffLimit=1, **mounts).wait_for_output()
    assert sorted(os.listdir(directory / "finished")) == ["_SUCCESS", "part-00000"]
    success, *parts = sorted((directory / "out").iterdir())
    assert success.name == "_SUCCESS" and len(parts) == 4
    assert "".join(part.read_text() for part in parts).split() == [str(n) for n in range(100)]

    other_app = App.submit(kube, source, "other", backoffLimit=1, **mounts)
    assert "already exists" in other_app.wait_for_condition("Failed")["message"]
    assert sorted(os.listdir(directory / "finished")) == ["_SUCCESS", "part-00000"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("log-analysis", "20979 requests, 21 unreadable lines"),
        ("pagerank", "1 4.6428"),
        ("parameter-sweep", "order 70 at 10: 6.94 a day"),
    ],
)
def test_examples_that_need_no_package_index(kube, name, line):
    kube.apply_objects(yaml.safe_load((ROOT / "examples" / f"{name}.yaml").read_text()))
    assert line in App(kube, name).wait_for_output()
