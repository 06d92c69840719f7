"""The calls that each stage lists, read from the event log of a real run."""

import pytest

from sparkish.model.events import StageSubmitted
from sparkish.ui.event_log.reader import EventLogReader


@pytest.fixture
def run_program(make_context, tmp_path):
    """Return a function that runs `source` as `job.py`, and returns the call sites of each stage."""

    def run_source(source):
        sc = make_context("local[1]", {"spark.eventLog.dir": str(tmp_path / "logs")})
        exec(compile(source, "job.py", "exec"), {"sc": sc, "directory": tmp_path})
        sc.stop()
        batches = EventLogReader(str(tmp_path / "logs"), {}).read_batches()
        return [event.call_sites for batch in batches for event in batch if isinstance(event, StageSubmitted)]

    return run_source


def test_stage_lists_each_call_with_its_line(run_program, tmp_path):
    (tmp_path / "input.txt").write_text("a\nb\n")
    source = """\
lines = sc.textFile(str(directory / "input.txt"))
pairs = lines.map(lambda line: (line, 1))
pairs = pairs.union(sc.parallelize([("c", 1)]).filter(bool))
groups = pairs.groupByKey(2)
groups.mapValues(len).count()
"""
    assert run_program(source) == [
        [
            "textFile at job.py:1",
            "map at job.py:2",
            "parallelize at job.py:3",
            "filter at job.py:3",
            "union at job.py:3",
            "groupByKey at job.py:4",
        ],
        ["groupByKey at job.py:4", "mapValues at job.py:5", "count at job.py:5"],
    ]


def test_stage_omits_the_calls_that_a_cache_or_checkpoint_replaces(run_program):
    source = """\
cached = sc.range(4).map(str).cache()
cached.count()
lengths = cached.map(len)
lengths.localCheckpoint()
lengths.sum()
lengths.filter(bool).count()
"""
    first_calls, second_calls, *_, last_calls = run_program(source)
    assert first_calls == ["range at job.py:1", "map at job.py:1", "count at job.py:2"]
    assert second_calls == ["map at job.py:3", "sum at job.py:5"]
    assert last_calls == ["filter at job.py:6", "count at job.py:6"]


def test_calls_are_distinct_and_bounded(run_program):
    loop = "rdd = sc.range(1)\nfor _ in range(80): rdd = rdd.map(abs)\n"
    (call_sites,) = run_program(loop + "rdd = rdd.map(abs)\n" * 100 + "rdd.count()")
    assert call_sites[:3] == ["range at job.py:1", "map at job.py:2", "map at job.py:3"]
    assert call_sites[15:18] == ["map at job.py:16", "... 71 more calls", "map at job.py:88"]
    assert (len(call_sites), call_sites[-1]) == (33, "count at job.py:103")
