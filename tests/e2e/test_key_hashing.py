"""Keys that are equal in Python go to the same partition, whichever pod hashed them."""

from tests.e2e.support.apps import App

SOURCE = """
    import collections, datetime, os, time
    from operator import add
    from sparkish import SparkContext, TaskContext

    Point = collections.namedtuple("Point", "x y")
    keys = [None, ("a", None), "text", datetime.date(2020, 1, 2), frozenset({"a", None, 3}), Point("x", None)]
    keys += [("x", None), 1, 1.0, True]
    rows = [(key, 1) for key in keys] * 40

    def tag_with_executor(rows):
        time.sleep(0.05)
        return [(key, (count, {TaskContext.get().executorId()})) for key, count in rows]

    sc = SparkContext()
    while len(sc._driver.list_executors()) < 3:
        time.sleep(0.05)
    pairs = sc.parallelize(rows, 40)
    merged = pairs.mapPartitions(tag_with_executor).reduceByKey(lambda a, b: (a[0] + b[0], a[1] | b[1]), 13)
    groups = merged.collect()
    expected = collections.Counter(key for key, _ in rows)
    assert len(groups) == len(expected) and {key: count for key, (count, _) in groups} == expected
    assert all(len(executors) == 3 for _, (_, executors) in groups)
    assert all(merged.lookup(key)[0][0] == count for key, count in expected.items())
    assert pairs.join(pairs.reduceByKey(add, 7), 11).count() == len(rows)
    print("the groups are complete")
"""


def test_equal_keys_group_across_pods_with_a_random_driver_hash_seed(kube):
    app = App.submit(
        kube, SOURCE, executor={"instances": 3}, env=[{"name": "PYTHONHASHSEED", "value": "random"}]
    )
    assert "the groups are complete" in app.wait_for_output()
