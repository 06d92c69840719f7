"""The identity in a certificate, and the TLS credentials with which a process proves its own."""

from __future__ import annotations

import os
import re
import ssl
from functools import cached_property
from typing import Literal, NamedTuple, cast

# "worker" is a standalone worker, not an executor's worker process.
Role = Literal["manager", "driver", "executor", "worker"]

CA_FILE, CERTIFICATE_FILE, KEY_FILE = "ca.crt", "tls.crt", "tls.key"


class Identity(NamedTuple):
    """The subject of a certificate, stored as a URI in its subject alternative name."""

    app_uid: str
    attempt: int
    role: Role

    @property
    def uri(self) -> str:
        return f"sparkish://{self.app_uid}/{self.attempt}/{self.role}"

    def is_same_attempt(self, peer: Identity) -> bool:
        """Return whether `peer` belongs to the same attempt of the same app."""
        return peer[:2] == self[:2]


MANAGER_IDENTITY = Identity("cluster", 0, "manager")


def parse_identity(uri: str) -> Identity | None:
    """Return the identity whose `uri` this is, or None if it is not a Sparkish identity."""
    match = re.fullmatch(r"sparkish://([^/]+)/(\d+)/(manager|driver|executor|worker)", uri)
    return Identity(match[1], int(match[2]), cast(Role, match[3])) if match else None


class Credentials:
    """Mutual TLS contexts for `identity`, loaded on first use.

    `directory` contains the authority's `CA_FILE`, and the identity's `CERTIFICATE_FILE` and `KEY_FILE`.
    """

    def __init__(self, directory: str, identity: Identity) -> None:
        self.directory = directory
        self.identity = identity

    @cached_property
    def client_context(self) -> ssl.SSLContext:
        return self._create_context(ssl.PROTOCOL_TLS_CLIENT)

    @cached_property
    def server_context(self) -> ssl.SSLContext:
        context = self._create_context(ssl.PROTOCOL_TLS_SERVER)
        context.num_tickets = 0
        return context

    def _create_context(self, protocol: int) -> ssl.SSLContext:
        context = ssl.SSLContext(protocol)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        # Pods have no stable host names, so `authorize_peer` replaces the host name check.
        context.check_hostname = False
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(os.path.join(self.directory, CA_FILE))
        context.load_cert_chain(
            os.path.join(self.directory, CERTIFICATE_FILE), os.path.join(self.directory, KEY_FILE)
        )
        return context
