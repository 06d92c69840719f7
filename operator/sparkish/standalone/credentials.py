"""The credentials of a standalone cluster.

The cluster has one certificate authority, in a private directory of which each machine has a copy. Each
process issues its own certificate from it.
"""

import os
from pathlib import Path

from sparkish.settings.setting import SettingError
from sparkish.wire.identity import CA_FILE, Credentials, Identity
from sparkish.wire.tls.authorization import is_manager
from sparkish.wire.transport.blocking import connect_tls

try:
    from sparkish.wire.tls.certificate_authority import CertificateAuthority, write_private_files
except ModuleNotFoundError as error:
    raise SettingError(f"Standalone mode requires Sparkish's `standalone` extra: {error}") from None

_CA_KEY_FILE = "ca.key"
_PROBE_TIMEOUT_SECONDS = 5.0


def get_authority_directory() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "sparkish" / "standalone"


def create_authority_if_absent() -> None:
    if not (get_authority_directory() / _CA_KEY_FILE).exists():
        authority = CertificateAuthority.create()
        files = {CA_FILE: authority.certificate_pem, _CA_KEY_FILE: authority.key_pem}
        write_private_files(str(get_authority_directory()), files)


def issue_credentials(identity: Identity, output_directory: str) -> Credentials:
    """Issue a certificate for `identity` from the cluster's authority, into `output_directory`."""
    authority_directory = get_authority_directory()
    key_path = authority_directory / _CA_KEY_FILE
    try:
        authority = CertificateAuthority((authority_directory / CA_FILE).read_bytes(), key_path.read_bytes())
    except FileNotFoundError:
        raise SettingError(
            f"There are no standalone credentials in {authority_directory}. `sparkish master` creates that "
            "directory when it first starts: copy it from the master's machine."
        ) from None
    except ValueError:
        raise SettingError(f"{key_path} is corrupt. Copy it from the master's machine again.") from None
    write_private_files(output_directory, authority.issue_certificate(identity))
    return Credentials(output_directory, identity)


def probe_masters(master_addresses: list[str], credentials: Credentials) -> str:
    """Connect to the first master that accepts `credentials`, and return the connection's local IP address.

    Other machines can reach this one at that address. Raise ConnectionError with each master's error.
    """
    failures = []
    for address in master_addresses:
        try:
            with connect_tls(address, credentials, is_manager, _PROBE_TIMEOUT_SECONDS) as sock:
                return str(sock.getsockname()[0])
        except OSError as error:
            reason = str(error)
            if "CERTIFICATE_VERIFY_FAILED" in reason:
                reason = f"its credentials are not those in {get_authority_directory()}"
            failures.append(f"{address}: {reason}")
    raise ConnectionError(f"Cannot connect to any master ({'; '.join(failures)})")
