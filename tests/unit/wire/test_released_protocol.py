"""The cluster manager's protocol and the JSON configurations stay compatible with released code.

Commit 95ce334 wrote the fixtures from the values below. Do not regenerate them: an operator must keep running
apps whose images are that old. A field that is added later needs a default, and stays unset here.
"""

import json

import msgspec
import pytest

from sparkish.model.demand import Demand
from sparkish.model.reports import LossReason
from sparkish.pod import config as pod_config
from sparkish.standalone import protocol
from sparkish.wire import manager
from sparkish.wire.transport.framing import FRAME_HEADER, FrameDecoder, encode_frames
from sparkish_agent.config import AgentConfig
from tests.checkout import ROOT

FIXTURE_DIRECTORY = ROOT / "tests/fixtures/protocol"
MESSAGE_TYPES = {
    "to_manager": manager.ToManager,
    "from_manager": manager.FromManager,
    "to_master": protocol.ToMaster,
    "to_worker": protocol.ToWorker,
}
RELEASED_FRAMES = [
    pytest.param(direction, tag, bytes.fromhex(frame_hex), id=f"{direction}-{tag}")
    for direction, frames in json.loads((FIXTURE_DIRECTORY / "frames.json").read_bytes()).items()
    for tag, frame_hex in frames.items()
]

LOSS_REASON = LossReason("OOMKilled", True)
GRANT = protocol.ExecutorGrant("app-uid", "ab12-3", "192.0.2.1:4000", 2, 1 << 30)
# By wire tag. The arguments are positional, so these values do not depend on the Python field names.
MESSAGES = {
    "DriverHello": manager.DriverHello(1, "192.0.2.1:4000", ["1", "2"], ["numpy==2.0.0"], "app-driver"),
    "ExecutorHello": manager.ExecutorHello(1, "3", "node-1", 4096),
    "Demand": Demand(5, {"node-1": 2}, {"zone-a": 3}, ["node-2"], ["4"]),
    "Progress": manager.Progress(1, 2, 3, 4, 5, {"NODE_LOCAL": 6}, 7, 8, 9, 10, {"zone-a": 11}),
    "Outcome": manager.Outcome(3, "exit-code", "The script exited with code 3"),
    "Moving": manager.SwitchingManager(),
    "Go": manager.StartApplication(
        2, {"node-1": "zone-a", "node-2": None}, ["node-1"], 8, "No worker is large enough"
    ),
    "Assignment": manager.ExecutorAssignment("192.0.2.1:4000", "node-1", "zone-a", ["numpy==2.0.0"]),
    "ExecutorEnded": manager.ExecutorEnded("3", LOSS_REASON, "MemoryError\n"),
    "DrainNotice": manager.DrainNotice("3"),
    "OutcomeRecorded": manager.OutcomeRecorded(),
    "Refused": manager.Rejection("The app was deleted"),
    "AppHello": protocol.AppHello(
        1,
        "192.0.2.1:4000",
        ["1"],
        ["numpy==2.0.0"],
        "pod",
        executor_cores=2,
        executor_memory=1 << 30,
        max_executors=6,
    ),
    "Grant": GRANT,
    "WorkerHello": protocol.WorkerHello("cd34", "host-1", "rack-1", 8, 1 << 34, [GRANT], 1, "192.0.2.2"),
    "ExecutorExited": protocol.ExecutorExited(GRANT, LOSS_REASON),
    "StopExecutor": protocol.StopExecutor(GRANT),
}
CONFIGS = {
    "pod_config.json": pod_config.PodConfig(
        app_name="word-count",
        app_uid="app-uid",
        attempt=2,
        manager_address="operator.example:7077",
        source="print('é')",
        main_file="s3a://bucket/main.py",
        arguments=["--input", "a b"],
        py_files=["helpers.py"],
        files=["table.csv"],
        pip=["numpy"],
        conf={"spark.task.cpus": "2"},
        resources={"spark.executor.cores": "4"},
        node_data_path="/data",
    ),
    "agent_config.json": AgentConfig(
        executor_id="3",
        host="node-1",
        rack="zone-a",
        cores=4,
        driver_address="192.0.2.1:4000",
        listen_address="192.0.2.2:0",
        scratch="/scratch/executor-3",
        credentials=("/credentials", "app-uid", 2),
        node_data_path="/data",
        driver_pid=77,
        driver_directories=["/scratch"],
        description="executor 3 on node-1",
        memory_advice="raise spec.executor.memory",
    ),
}


def assert_contains_fields(encoded_fields, released_fields):
    """Assert that each released field is unchanged. Released code ignores additional fields."""
    assert {name: encoded_fields[name] for name in released_fields} == released_fields


@pytest.mark.parametrize(("direction", "tag", "released_frame"), RELEASED_FRAMES)
def test_released_frame_decodes_with_every_field(direction, tag, released_frame):
    assert FrameDecoder(MESSAGE_TYPES[direction]).feed_data(released_frame) == [MESSAGES[tag]]


@pytest.mark.parametrize(("direction", "tag", "released_frame"), RELEASED_FRAMES)
def test_message_encodes_to_the_released_fields(direction, tag, released_frame):
    frame = encode_frames([MESSAGES[tag]])
    assert int.from_bytes(frame[:4], "big") == len(frame) - 4
    [encoded_fields] = msgspec.msgpack.decode(frame[FRAME_HEADER.size :])
    [released_fields] = msgspec.msgpack.decode(released_frame[FRAME_HEADER.size :])
    assert_contains_fields(encoded_fields, released_fields)


@pytest.mark.parametrize("file_name", CONFIGS)
def test_released_config_decodes_with_every_field(file_name):
    expected = CONFIGS[file_name]
    assert msgspec.json.decode((FIXTURE_DIRECTORY / file_name).read_bytes(), type=type(expected)) == expected


@pytest.mark.parametrize("file_name", CONFIGS)
def test_config_encodes_to_the_released_fields(file_name):
    released_fields = json.loads((FIXTURE_DIRECTORY / file_name).read_bytes())
    assert_contains_fields(json.loads(msgspec.json.encode(CONFIGS[file_name])), released_fields)


def test_pod_paths_and_environment_variables_are_unchanged():
    constants = [
        pod_config.SECRET_DIR,
        pod_config.CONFIG_FILE,
        pod_config.SCRATCH_DIR,
        pod_config.TERMINATION_LOG,
        pod_config.POD_IP_VARIABLE,
        pod_config.NODE_NAME_VARIABLE,
        pod_config.POD_NAME_VARIABLE,
        pod_config.EXECUTOR_ID_VARIABLE,
        pod_config.CORES_VARIABLE,
    ]
    released_constants = json.loads((FIXTURE_DIRECTORY / "pod_constants.json").read_bytes())
    assert constants == list(released_constants.values())
