"""Decides whether the peer of a TLS connection may use it.

One authority signs the certificates of all apps, so a valid certificate only authenticates a peer. Each
connection must also check the identity in it.
"""

from collections.abc import Callable
from typing import Any

from sparkish.wire.identity import MANAGER_IDENTITY, Identity, parse_identity

# Returns whether a peer with this identity may use the connection.
Authorizer = Callable[[Identity], bool]


class PeerNotAuthorizedError(ConnectionError):
    """The peer's certificate is valid, but its identity may not use this connection."""


def is_manager(peer: Identity) -> bool:
    """The `Authorizer` of a connection to a cluster manager."""
    return peer == MANAGER_IDENTITY


def authorize_peer(certificate: dict[str, Any] | None, authorizer: Authorizer) -> Identity:
    """Return the identity in `certificate`, a result of `getpeercert`, if `authorizer` accepts it."""
    for name_type, name in (certificate or {}).get("subjectAltName", ()):
        if name_type == "URI" and (identity := parse_identity(name)):
            if authorizer(identity):
                return identity
            raise PeerNotAuthorizedError(f"Peer identity {name} is not authorized on this connection")
    raise PeerNotAuthorizedError("The peer's certificate contains no Sparkish identity")
