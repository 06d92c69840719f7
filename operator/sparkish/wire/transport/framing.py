"""Framing, without I/O. A frame is a four-byte length and a MessagePack list of messages."""

import struct
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import msgspec

M = TypeVar("M")

MAX_FRAME_BYTES = 64 << 20
FRAME_HEADER = struct.Struct("!I")

_encode_body = msgspec.msgpack.Encoder().encode


class ProtocolError(ConnectionError):
    """The peer sent a malformed frame, or a message that is invalid in the connection's state."""


def encode_frames(messages: Sequence[object], max_frame_bytes: int = MAX_FRAME_BYTES) -> bytes:
    """Encode `messages` as one frame, or as several if that would exceed `max_frame_bytes`.

    Raise ValueError if a single message exceeds it.
    """
    body = _encode_body(messages)
    if len(body) > max_frame_bytes:
        if len(messages) == 1:
            raise ValueError(
                f"a {type(messages[0]).__name__} of {len(body)} bytes exceeds the frame limit of "
                f"{max_frame_bytes} bytes"
            )
        middle = len(messages) // 2
        first_half, second_half = messages[:middle], messages[middle:]
        return encode_frames(first_half, max_frame_bytes) + encode_frames(second_half, max_frame_bytes)
    return FRAME_HEADER.pack(len(body)) + body


class FrameDecoder(Generic[M]):
    """An incremental decoder of one connection's bytes into messages of `message_type`.

    It buffers at most one incomplete frame, and rejects an oversized frame as soon as it has the header.
    """

    def __init__(self, message_type: Any, max_frame_bytes: int = MAX_FRAME_BYTES) -> None:
        self._decode_body = msgspec.msgpack.Decoder(list[message_type]).decode
        self._max_frame_bytes = max_frame_bytes
        self._buffer = bytearray()

    def feed_data(self, data: bytes) -> list[M]:
        """Return the messages of the frames that `data` completes. Raise `ProtocolError` for a bad frame."""
        buffer = self._buffer
        buffer += data
        messages: list[M] = []
        frame_start = 0
        while len(buffer) - frame_start >= FRAME_HEADER.size:
            (body_length,) = FRAME_HEADER.unpack_from(buffer, frame_start)
            if body_length > self._max_frame_bytes:
                raise ProtocolError(
                    f"a frame of {body_length} bytes exceeds the limit of {self._max_frame_bytes} bytes"
                )
            frame_end = frame_start + FRAME_HEADER.size + body_length
            if frame_end > len(buffer):
                break
            try:
                messages += self._decode_body(buffer[frame_end - body_length : frame_end])
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                raise ProtocolError(f"malformed frame: {error}") from None
            frame_start = frame_end
        del buffer[:frame_start]
        return messages
