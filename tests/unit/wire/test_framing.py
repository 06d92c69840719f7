"""Frames decode correctly when they are split, and fail safely when they are oversized or corrupt."""

import tracemalloc
from itertools import pairwise

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from sparkish.model.reports import MapOutput, TaskFailed, TaskSucceeded
from sparkish.wire import executor_protocol, manager
from sparkish.wire.block_protocol import ReadRanges
from sparkish.wire.transport.framing import FRAME_HEADER, FrameDecoder, ProtocolError, encode_frames

MESSAGES = [
    executor_protocol.RegisterExecutor(
        executor_protocol.BUILD_VERSION, "1", executor_protocol.Peer("10.0.0.1:1", "node1", None), 2
    ),
    TaskSucceeded(1, 0.5, b"result", map_output=MapOutput([0, 3], [10, 20], 7)),
    TaskFailed(2, 0.1, "ValueError: é"),
    executor_protocol.Heartbeat(),
]
MESSAGE_TYPES = [
    executor_protocol.ToDriver,
    executor_protocol.ToAgent,
    manager.ToManager,
    manager.FromManager,
    ReadRanges,
]
fuzz_settings = settings(max_examples=300, deadline=None, database=None)


@seed(1)
@fuzz_settings
@given(st.lists(st.integers(0, 200)))
def test_messages_decode_from_arbitrarily_split_input(split_offsets):
    data = encode_frames(MESSAGES[:1]) + encode_frames(MESSAGES[1:])
    bounds = [0, *sorted(split_offsets), len(data) + 200]
    decoder = FrameDecoder(executor_protocol.ToDriver)
    chunks = [data[start:end] for start, end in pairwise(bounds)]
    assert [message for chunk in chunks for message in decoder.feed_data(chunk)] == MESSAGES


def test_batch_over_the_limit_is_split_into_several_frames():
    messages = [executor_protocol.ResultChunk(task_id, True, bytes(100)) for task_id in range(50)]
    assert (
        FrameDecoder(executor_protocol.ToDriver, max_frame_bytes=300).feed_data(
            encode_frames(messages, max_frame_bytes=300)
        )
        == messages
    )


def test_message_over_the_limit_cannot_be_encoded():
    with pytest.raises(ValueError, match=r"ResultChunk of \d+ bytes"):
        encode_frames([executor_protocol.ResultChunk(1, True, bytes(400))], max_frame_bytes=300)


def test_oversized_frame_is_rejected_at_its_header():
    with pytest.raises(ProtocolError, match="exceeds the limit"):
        FrameDecoder(executor_protocol.ToDriver, max_frame_bytes=1000).feed_data(FRAME_HEADER.pack(1001))


def decode_body(message_type, body):
    """Return the messages in a frame with `body`, or none if it raises `ProtocolError`."""
    try:
        return FrameDecoder(message_type).feed_data(FRAME_HEADER.pack(len(body)) + body)
    except ProtocolError:
        return []


@seed(2)
@fuzz_settings
@given(st.sampled_from(MESSAGE_TYPES), st.binary(max_size=64))
def test_random_bytes_raise_only_protocol_errors(message_type, body):
    assert isinstance(decode_body(message_type, b"\x91" + body), list)


@seed(3)
@fuzz_settings
@given(st.lists(st.tuples(st.integers(0, 500), st.integers(0, 255)), min_size=1, max_size=4))
def test_corrupt_frames_raise_only_protocol_errors(byte_changes):
    body = bytearray(encode_frames(MESSAGES)[FRAME_HEADER.size :])
    for position, value in byte_changes:
        body[position % len(body)] = value
    assert len(decode_body(executor_protocol.ToDriver, bytes(body))) <= len(body)


@pytest.mark.parametrize("message_type", MESSAGE_TYPES)
@pytest.mark.parametrize(
    "body",
    [b"\xdd\x0f\xff\xff\xff", b"\x91\xdf\x0f\xff\xff\xff", b"\x91\xc6\x7f\xff\xff\xff", b"\x91" * 200_000],
    ids=["long list", "large map", "long bytes", "deep nesting"],
)
def test_invalid_length_inside_a_frame_allocates_no_memory(message_type, body):
    tracemalloc.start()
    try:
        with pytest.raises(ProtocolError):
            FrameDecoder(message_type).feed_data(FRAME_HEADER.pack(len(body)) + body)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 4 << 20
