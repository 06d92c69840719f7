"""The certificate authority of a cluster manager.

This is the only module that needs the `cryptography` package. Driver and executor pods never import it.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sparkish.wire.identity import CA_FILE, CERTIFICATE_FILE, KEY_FILE, Identity

_MAX_CLOCK_SKEW = timedelta(days=1)
# An app may run for any length of time, and no peer authorizes its identity once it has ended.
_VALIDITY_PERIOD = timedelta(days=30 * 365)
_ISSUER_NAME = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "Sparkish authority")])


class CertificateAuthority:
    """A self-signed root certificate and its key. Immutable."""

    def __init__(self, certificate_pem: bytes, key_pem: bytes) -> None:
        self.certificate_pem = certificate_pem
        self.key_pem = key_pem
        key = serialization.load_pem_private_key(key_pem, password=None)
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise ValueError("the certificate authority's key must be an elliptic curve key")
        self._key = key

    @classmethod
    def create(cls) -> CertificateAuthority:
        """Return an authority with a newly generated key."""
        key = ec.generate_private_key(ec.SECP256R1())
        builder = _create_builder(_ISSUER_NAME, key).add_extension(
            x509.BasicConstraints(ca=True, path_length=0), critical=True
        )
        return cls(_sign_certificate(builder, key), _serialize_key(key))

    def issue_certificate(self, identity: Identity) -> dict[str, bytes]:
        """Generate a key and a certificate. Return the files of a `Credentials` directory, by name."""
        key = ec.generate_private_key(ec.SECP256R1())
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, identity.role)])
        builder = (
            _create_builder(subject, key)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(
                x509.SubjectAlternativeName([x509.UniformResourceIdentifier(identity.uri)]), critical=False
            )
        )
        return {
            CA_FILE: self.certificate_pem,
            CERTIFICATE_FILE: _sign_certificate(builder, self._key),
            KEY_FILE: _serialize_key(key),
        }


def write_private_files(directory: str, files: Mapping[str, bytes]) -> None:
    """Write `files`, given as content by name, to `directory` so that only this user can read them."""
    os.makedirs(directory, mode=0o700, exist_ok=True)
    for name, content in files.items():
        descriptor = os.open(os.path.join(directory, name), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        with open(descriptor, "wb") as file:
            file.write(content)


def _create_builder(subject: x509.Name, subject_key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer_name=_ISSUER_NAME,
        subject_name=subject,
        public_key=subject_key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - _MAX_CLOCK_SKEW,
        not_valid_after=now + _VALIDITY_PERIOD,
    )


def _sign_certificate(builder: x509.CertificateBuilder, issuer_key: ec.EllipticCurvePrivateKey) -> bytes:
    return builder.sign(issuer_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def _serialize_key(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
