"""Pins the event log format. Never regenerate the fixtures.

Commit 95ce334 wrote `event-log-v1-all-events` during a real run. The events with IDs from 90, which a small
run cannot produce, were constructed with that commit's classes and passed to the same writer.
"""

import gzip
from typing import get_args

import msgspec
import pytest

from sparkish.model import events
from sparkish.model.locality import Locality
from sparkish.model.reports import TaskMetrics
from sparkish.ui.event_log.reader import EventLogReader
from sparkish.ui.web.report import load_snapshot
from sparkish.ui.web.summary import build_summary
from tests.checkout import ROOT

FIXTURES = ROOT / "tests/fixtures/event_logs"
ALL_EVENTS_LOG = FIXTURES / "event-log-v1-all-events"


def read_events(directory):
    return [event for batch in EventLogReader(str(directory), {}).read_batches() for event in batch]


def read_json_objects(directory):
    lines = gzip.decompress((directory / "events-000001.jsonl.gz").read_bytes()).splitlines()
    return [msgspec.json.decode(line) for line in lines[1:]]


@pytest.mark.parametrize("name", ["event-log-v1", "event-log-v1-all-events"])
def test_every_event_is_decoded_and_encodes_to_the_same_tag_and_fields(name):
    decoded_events = read_events(FIXTURES / name)
    encoded_objects = [msgspec.json.decode(msgspec.json.encode(event)) for event in decoded_events]
    for entry in encoded_objects:
        # The fields after these five are later additions.
        del entry.get("metrics", [])[5:]
    assert encoded_objects == read_json_objects(FIXTURES / name)
    assert len({type(event) for event in decoded_events}) >= 10


def test_every_field_and_enum_value_of_version_1_is_still_declared():
    json_objects = read_json_objects(ALL_EVENTS_LOG)
    stored_fields = {(entry["type"], name) for entry in json_objects for name in entry if name != "type"}
    declared_fields = {
        (event_type.__struct_config__.tag, name)
        for event_type in get_args(events.Event)
        for name in event_type.__struct_encode_fields__
    }
    assert stored_fields <= declared_fields
    tasks = [event for event in read_events(ALL_EVENTS_LOG) if isinstance(event, events.TaskEnded)]
    assert {task.outcome for task in tasks} == set(get_args(events.TaskOutcome))
    assert {task.locality for task in tasks} == set(Locality)


@pytest.mark.parametrize("name", ["event-log-v1", "event-log-v1-all-events"])
def test_version_1_log_opens_whole_and_claims_no_outcome(name):
    summary = build_summary(load_snapshot(EventLogReader(str(FIXTURES / name), {}), {}))
    outcomes = [
        entry["outcome"] for entry in read_json_objects(FIXTURES / name) if entry["type"] == "TaskEnded"
    ]
    assert (summary.state, summary.exit_code, summary.error) == ("stopped", None, None)
    assert summary.totals.succeeded_count == outcomes.count("succeeded")
    assert sum(summary.totals.locality_counts) == len(outcomes)


def test_additions_of_version_2_keep_their_encoding():
    lines = b"""
{"type":"Heartbeat","time":1,"unix_time":2}
{"type":"TaskStartRetracted","time":1,"task_id":2}
{"type":"StageResized","time":1,"stage_id":2,"attempt":3,"task_count_delta":-1}
{"type":"ApplicationEnded","time":1,"outcome":"failed","exit_code":2,"error":"e","traceback":"t"}
"""
    assert msgspec.json.Decoder(events.Event).decode_lines(lines) == [
        events.Heartbeat(1, 2),
        events.TaskStartRetracted(1, 2),
        events.StageResized(1, 2, 3, -1),
        events.ApplicationEnded(1, "failed", 2, "e", "t"),
    ]


def test_positional_values_keep_their_meaning():
    """`TaskMetrics` is stored as an array and `Locality` as an integer, so their order is the format."""
    tasks = {
        event.task_id: event for event in read_events(ALL_EVENTS_LOG) if isinstance(event, events.TaskEnded)
    }
    assert tasks[901].metrics == TaskMetrics(
        bytes_read_within_node=1,
        bytes_read_within_zone=2,
        bytes_read_across_zones=3,
        shuffle_bytes_written=4,
        bytes_spilled=5,
    )
    localities = [tasks[task_id].locality for task_id in (0, 18, 900, 901, 902)]
    assert [locality.name for locality in localities] == [
        "NO_PREF",
        "NODE_LOCAL",
        "PROCESS_LOCAL",
        "ANY",
        "RACK_LOCAL",
    ]
