"""Recognizes files that probably hold credentials."""

import re
from pathlib import Path

_SCANNED_BYTES = 1 << 20
_KEY_FILE_NAME = re.compile(
    r"(?i)\.env(\..*)?|.*\.(env|key|p8|p12|pfx|ppk|jks|keystore|keytab|kdbx|tfstate|tfvars)"
    r"|id_(rsa|dsa|ecdsa|ed25519)|kubeconfig.*"
)
_KEY_CONTENT = re.compile(rb"PRIVATE KEY( BLOCK)?-----(\s|\\n)+[A-Za-z0-9+/]|client-key-data")
_SECRET_NAME = re.compile(
    r"(?i)(.*[-_.])?(secrets?|credentials?|creds|pass(wd|words?)?|api[-_]?keys?)([-_.].*)?"
    r"|(.*[-_.])?token(\.\w+)?"
)
# A literal value for a key such as `db_password`, also in Spark's and Hadoop's configuration files, or a URL
# with a password. `${VARIABLE}` is not a literal.
_SECRET_CONTENT = re.compile(
    rb"""(?im)(password|passwd|passphrase|(\b|_)(pass|pwd)|secret|(api|access|account|secret|private)[-_.]?key
        |(\b|(api|auth|access|refresh|bearer|bot|sas)[-_.]?)token)
        ["']?[ \t]*[:=][ \t]*(?!["']?(null|none|true|false)\b)["']?[^\s"'$<{%\[,]
    |\.(password|secret|(secret|account)\.key[\w.]*|token)([ \t]+[^\s$=:]|</name>)|<password>[^<$]
    |://[^\s/:@]+:[^\s/@$<{%][^\s/@]*@""",
    re.VERBOSE,
)


def is_key_file(path: Path) -> bool:
    """Return whether `path` is a private key, a key store or an environment file."""
    names = (path.name, path.resolve().name)
    return any(map(_KEY_FILE_NAME.fullmatch, names)) or bool(_KEY_CONTENT.search(_read_start(path)))


def may_hold_secret(root: Path, relative_path: Path) -> bool:
    """Like `is_key_file`, but also true for a name such as `secrets.yaml`, or a password in the content."""
    path = root / relative_path
    return (
        is_key_file(path)
        or any(map(_SECRET_NAME.fullmatch, (*relative_path.parts[-2:], path.resolve().name)))
        or bool(_SECRET_CONTENT.search(_read_start(path)))
    )


def _read_start(path: Path) -> bytes:
    with open(path, "rb") as file:
        return file.read(_SCANNED_BYTES)
