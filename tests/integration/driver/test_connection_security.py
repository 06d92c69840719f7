"""A driver and an agent, connected over TLS on loopback, accept only the processes of their own attempt."""

import json
import logging
import socket
import ssl
import subprocess
import sys
from contextlib import suppress
from typing import NamedTuple

import psutil
import pytest

from sparkish import SparkContext
from sparkish.backends.base import ExecutorBackend
from sparkish.settings.launch_context import launch_context
from sparkish.wire.block_protocol import MISSING_FILE_SIZE, RANGE_HEADER, READ_TO_END, ReadRanges
from sparkish.wire.executor_protocol import BUILD_VERSION, Heartbeat, Peer, RegisterExecutor
from sparkish.wire.identity import Credentials, Identity
from sparkish.wire.sockets import Sockets, connect_socket, get_listener_address, join_address
from sparkish.wire.tls.certificate_authority import CertificateAuthority, write_private_files
from sparkish.wire.transport.framing import FRAME_HEADER, FrameDecoder, encode_frames
from tests.integration.executor_processes import wait_for_executors

TLS_ALERT_PREFIX = b"\x15\x03"
EXECUTOR_IDENTITY = Identity("this-app", 2, "executor")
REGISTER_FRAME = encode_frames([RegisterExecutor(BUILD_VERSION, "probe", Peer("127.0.0.1:1", "h", None), 0)])
READ_FRAME = encode_frames([ReadRanges([("blob-999/0", 0, 1)])])


class CredentialIssuer:
    """Issues credentials into subdirectories of `directory`, by default from one authority."""

    def __init__(self, directory):
        self._directory = directory
        self._authority = CertificateAuthority.create()

    def issue_credentials(self, identity, authority=None):
        directory = str(self._directory / f"{identity.uri.replace('/', '_')}{id(authority)}")
        write_private_files(directory, (authority or self._authority).issue_certificate(identity))
        return Credentials(directory, identity)

    def create_client_context(self, identity=EXECUTOR_IDENTITY, authority=None):
        return self.issue_credentials(identity, authority).client_context


class TlsApp(NamedTuple):
    """A context with one executor."""

    sc: SparkContext
    # `(address, a valid first frame)` of each server, by name.
    servers: dict[str, tuple[str, bytes]]


@pytest.fixture
def issuer(tmp_path):
    return CredentialIssuer(tmp_path)


@pytest.fixture
def start_agent(issuer, tmp_path):
    def start_agent_process(executor_id, driver_address):
        credentials = issuer.issue_credentials(EXECUTOR_IDENTITY)
        config = {
            "executor_id": executor_id,
            "host": executor_id,
            "rack": None,
            "cores": 1,
            "driver_address": driver_address,
            "listen_address": "127.0.0.1:0",
            "scratch": str(tmp_path / executor_id),
            "credentials": [credentials.directory, EXECUTOR_IDENTITY.app_uid, EXECUTOR_IDENTITY.attempt],
            "description": executor_id,
        }
        command = [sys.executable, "-m", "sparkish_agent", json.dumps(config)]
        return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)

    return start_agent_process


@pytest.fixture
def app(issuer, start_agent, make_context, monkeypatch):
    driver_credentials = issuer.issue_credentials(EXECUTOR_IDENTITY._replace(role="driver"))
    driver_sockets = Sockets.open("127.0.0.1:0", "127.0.0.1:0", driver_credentials)

    class LoopbackBackend(ExecutorBackend):
        """Starts no executor: the fixture does."""

        app_uid, sockets = EXECUTOR_IDENTITY.app_uid, driver_sockets
        executor_cores, executor_memory, total_cores = 1, 1 << 30, 1
        start = set_demand = close = lambda *_: None

    monkeypatch.setattr(launch_context, "backend_factory", LoopbackBackend)
    sc = make_context()
    agent = start_agent("1", get_listener_address(driver_sockets.tasks))
    wait_for_executors(sc, 1)
    agent_sockets = psutil.Process(agent.pid).net_connections()
    [agent_address] = [connection.laddr for connection in agent_sockets if connection.status == "LISTEN"]
    servers = {
        "driver endpoint": (get_listener_address(driver_sockets.tasks), REGISTER_FRAME),
        "driver blob server": (get_listener_address(driver_sockets.blobs), READ_FRAME),
        "agent block server": (join_address(*agent_address), READ_FRAME),
    }
    yield TlsApp(sc, servers)
    sc.stop()
    agent.communicate(timeout=60)
    driver_sockets.close()


def send_request(address, tls_context, request):
    """Return the first bytes of the reply, or b"" if the server only closes or sends a TLS alert."""
    with connect_socket(address) as sock, suppress(ConnectionError, ssl.SSLError):
        sock.settimeout(60)
        with tls_context.wrap_socket(sock) if tls_context else sock as stream:
            stream.sendall(request)
            reply = stream.recv(1000)
            return b"" if tls_context is None and reply.startswith(TLS_ALERT_PREFIX) else reply
    return b""


def test_servers_reply_only_to_executors_of_the_same_attempt(app, issuer, monkeypatch):
    anonymous_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anonymous_context.check_hostname, anonymous_context.verify_mode = False, ssl.CERT_NONE
    untrusted_context = issuer.create_client_context(authority=CertificateAuthority.create())
    untrusted_context.verify_mode = ssl.CERT_NONE
    unauthorized_clients = {
        "no TLS": None,
        "no certificate": anonymous_context,
        "another authority": untrusted_context,
        "another app": issuer.create_client_context(EXECUTOR_IDENTITY._replace(app_uid="other-app")),
        "an earlier attempt": issuer.create_client_context(EXECUTOR_IDENTITY._replace(attempt=1)),
    }
    decoder_inputs, original_feed = set(), FrameDecoder.feed_data

    def record_and_feed(decoder, data):
        decoder_inputs.add(data)
        return original_feed(decoder, data)

    monkeypatch.setattr(FrameDecoder, "feed_data", record_and_feed)
    for server_name, (address, request) in app.servers.items():
        for client_name, tls_context in unauthorized_clients.items():
            assert send_request(address, tls_context, request) == b"", f"{server_name}: {client_name}"
    assert not {REGISTER_FRAME, READ_FRAME} & decoder_inputs
    for server_name, (address, request) in app.servers.items():
        assert send_request(address, issuer.create_client_context(), request), f"{server_name} did not reply"
    assert {REGISTER_FRAME, READ_FRAME} <= decoder_inputs
    assert app.sc.range(10).keyBy(lambda number: number % 2).reduceByKey(max).count() == 2


def test_invalid_frame_closes_only_its_own_connection(app, issuer):
    invalid_frames = {
        "oversized": FRAME_HEADER.pack(2**32 - 1),
        "malformed": FRAME_HEADER.pack(3) + b"abc",
        "unexpected": encode_frames([Heartbeat()]),
    }
    for server_name, (address, _) in app.servers.items():
        for defect, frame in invalid_frames.items():
            assert send_request(address, issuer.create_client_context(), frame) == b"", (server_name, defect)
    assert app.sc.range(10).sum() == 45


@pytest.mark.parametrize("name", ["../../outside", "blob-1/../../../outside", "node:{directory}/outside"])
def test_agent_serves_no_file_outside_its_block_directory(app, issuer, tmp_path, name):
    (tmp_path / "outside").write_text("private")
    request = encode_frames([ReadRanges([(name.format(directory=tmp_path), 0, READ_TO_END)])])
    address, _ = app.servers["agent block server"]
    reply = send_request(address, issuer.create_client_context(), request)
    assert RANGE_HEADER.unpack_from(reply)[0] == MISSING_FILE_SIZE


def test_agent_sends_nothing_to_the_driver_of_another_app(issuer, start_agent):
    other_driver_context = issuer.issue_credentials(Identity("other-app", 2, "driver")).server_context
    with socket.create_server(("127.0.0.1", 0)) as listener:
        agent = start_agent("2", get_listener_address(listener))
        received_bytes = b""
        with (
            suppress(OSError),
            other_driver_context.wrap_socket(listener.accept()[0], server_side=True) as connection,
        ):
            received_bytes = connection.recv(1000)
    assert "is not authorized" in agent.communicate(timeout=60)[1]
    assert (received_bytes, agent.returncode) == (b"", 1)


def test_task_output_is_forwarded_to_driver_stderr(app, capfd):
    app.sc.range(1).foreach(lambda _: print("from a task"))
    assert "[executor 1] from a task\n" in capfd.readouterr().err


def test_log_records_and_unterminated_lines_are_forwarded_to_driver_stderr(app, capfd, monkeypatch):
    logger = logging.getLogger("forwarded")
    monkeypatch.setattr(logger, "level", logging.INFO)
    monkeypatch.setattr(logger, "handlers", [logging.StreamHandler()])
    app.sc.range(1).foreach(lambda _: (logger.info("a record"), print("no newline", end="")))
    assert "[executor 1] a record\n[executor 1] no newline\n" in capfd.readouterr().err
