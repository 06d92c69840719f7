"""Parses the `CONFIG_JSON` argument of `python -m sparkish_agent`, and loads its credentials."""

from __future__ import annotations

from typing import TYPE_CHECKING

import msgspec

from sparkish.wire.agent_config import AgentConfig

if TYPE_CHECKING:
    from sparkish.wire.identity import Credentials

__all__ = ["AgentConfig", "load_credentials", "parse_agent_config"]


def parse_agent_config(config_json: str) -> AgentConfig:
    """Decode `config_json`. Raise `msgspec.DecodeError` if it is malformed or lacks a required field."""
    return msgspec.json.decode(config_json, type=AgentConfig)


def load_credentials(config: AgentConfig) -> Credentials | None:
    """Return the executor's TLS credentials, or None if it uses private Unix sockets."""
    if config.credentials is None:
        return None
    from sparkish.wire.identity import Credentials, Identity

    directory, app_uid, attempt = config.credentials
    return Credentials(directory, Identity(app_uid, attempt, "executor"))
