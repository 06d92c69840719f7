"""The protocol of a session's control port: one JSON message per line.

The command and the image may be of different releases, so it changes only by addition. A client sends
`Hello`, and gets `Welcome` or `Rejection`. Only a shell's connection stays open after that.
"""

import secrets
import socket
import sys
import threading
from contextlib import suppress
from typing import Literal

import msgspec

# The ports on the driver pod's loopback interface. The first is Spark Connect's default.
CONNECT_PORT = 15002
CONTROL_PORT = 15003
# The driver's container mounts the session's Secret here.
TOKEN_DIRECTORY = "/var/run/sparkish-session"
TOKEN_KEY = "token"
PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"


def generate_token() -> str:
    return secrets.token_hex(32)


class _Message(msgspec.Struct, tag=True):
    pass


class Hello(_Message):
    """`status` only checks that the session is ready, `stop` ends it, and `attach` connects to its shell."""

    token: str
    request: Literal["status", "stop", "attach"]
    # Identifies a run of the command across its connections.
    client_id: str = ""
    # For `attach` after a broken connection: the index of the first `Output` that was not received.
    next_output_index: int | None = None


class Welcome(_Message):
    python_version: str


class Rejection(_Message):
    reason: str


# From the shell to its client.


class Output(_Message):
    """Bytes that the shell wrote to file descriptor 1 or 2. `index` counts these messages from 0."""

    index: int
    file_descriptor: int
    data: bytes


class Prompt(_Message):
    """A request for `Input`. It may be repeated, since its ID changes only once it is answered."""

    prompt_id: int
    text: str


class Completions(_Message):
    prefix: str
    matches: list[str]


class Exit(_Message):
    """The shell has ended. The client acknowledges it by sending it back."""

    exit_code: int


# From the client to the shell.


class Input(_Message):
    """The answer to a `Prompt`. An answer to any but the latest is ignored, so a client may repeat it."""

    prompt_id: int
    kind: Literal["line", "script", "interrupt", "end-of-file"]
    text: str = ""


class Interrupt(_Message):
    """Ctrl-C while a statement runs."""


class CompletionRequest(_Message):
    prefix: str


class Resize(_Message):
    row_count: int
    column_count: int


Message = (
    Hello
    | Welcome
    | Rejection
    | Output
    | Prompt
    | Completions
    | Exit
    | Input
    | Interrupt
    | CompletionRequest
    | Resize
)
_DECODER = msgspec.json.Decoder(Message)


class Connection:
    """Exchanges messages over a socket. One thread receives, and any thread may send or close.

    A failure closes the connection and raises nothing: the receiving thread then gets None.
    """

    def __init__(self, connected_socket: socket.socket) -> None:
        self.socket = connected_socket
        self._reader = connected_socket.makefile("rb")
        self._send_lock = threading.Lock()

    def send_message(self, message: Message) -> bool:
        """Return whether `message` was written."""
        try:
            with self._send_lock:
                self.socket.sendall(msgspec.json.encode(message) + b"\n")
        except OSError:
            self.close()
            return False
        return True

    def receive_message(self, max_bytes: int = -1) -> Message | None:
        """Return the next message, or None after a closure, a timeout or a malformed message."""
        try:
            message: Message = _DECODER.decode(self._reader.readline(max_bytes))
        except (OSError, ValueError, msgspec.DecodeError):
            self.close()
            return None
        return message

    def close(self) -> None:
        """End the connection, which unblocks the threads that use it."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()
