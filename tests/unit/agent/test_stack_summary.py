"""The parser of `faulthandler` dumps, and the reduction of raw stacks."""

from sparkish.model.stacks import ProcessStacks
from sparkish.stacks import reporter
from sparkish.stacks.formatting import format_stacks
from sparkish.stacks.probe import parse_dump
from sparkish.stacks.reporter import RawThread
from sparkish.stacks.summary import summarize_threads

DUMP = r"""Thread 0x00007f00 (most recent call first):
  <no Python frame>

Current thread 0x00007f01 (most recent call first):
  File "/app/donn\xe9es \u4e2d\udcff.py", line 7 in parse
  File "/app/job.py", line ??? in <module>
"""


def test_a_dump_is_parsed_with_the_main_thread_first():
    assert parse_dump(DUMP) == [
        RawThread("MainThread", [("/app/job.py", 0, "<module>"), ("/app/données 中\\udcff.py", 7, "parse")]),
        RawThread("0x7f00", []),
    ]


def test_no_thread_of_a_truncated_dump_is_named_the_main_one():
    assert parse_dump(f"{DUMP}\n...\n")[0].name == "0x7f01"


def test_engine_frames_are_dropped_before_user_frames_and_shortened_after_them():
    engine_frames = [(reporter.__file__.replace("reporter", "probe"), index, "run") for index in range(1, 6)]
    frames = [*engine_frames, ("job.py", 3, "main"), *engine_frames, ("/x/site-packages/a.py", 1, "wait")]
    threads = summarize_threads([RawThread("MainThread", frames)], is_driver=False)
    assert [frame.origin for frame in threads[0].frames] == ["user", "engine", "omitted", "engine", "library"]
    lines = list(format_stacks(ProcessStacks(threads)))
    assert (lines[1], lines[3]) == ('> File "job.py", line 3, in main', "  ... 3 frames")


def test_deep_stacks_and_many_threads_are_bounded():
    threads = summarize_threads(
        [RawThread(f"t{index}", [("job.py", index, "f" * 9000)] * 900) for index in range(50)],
        is_driver=False,
    )
    assert (len(threads), sum(thread.thread_count for thread in threads)) == (21, 50)
    assert (len(threads[0].frames), len(threads[0].frames[0].function)) == (41, 300)
