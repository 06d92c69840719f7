"""AES encryption. A ciphertext starts with its initialization vector, and in GCM mode ends with its tag."""

import importlib.util
import os
from collections.abc import Callable
from typing import Any

from sparkish.errors import UnsupportedError
from sparkish.sql.errors import EvaluationError
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import BINARY, STRING

# By mode: the padding that it requires, and the length of its initialization vector.
_MODES = {"ECB": ("PKCS", 0), "CBC": ("PKCS", 16), "GCM": ("NONE", 12)}
_BLOCK_BYTES = 16
_TAG_BYTES = 16


@register("aes_encrypt", arity=(2, 6))
@register("aes_decrypt", "try_aes_decrypt", arity=(2, 5))
def resolve_aes(call: CallSite) -> Expression:
    if importlib.util.find_spec("cryptography") is None:
        raise UnsupportedError(
            f"`{call.name}` requires the package cryptography, in the driver and the executors."
        )
    functions: dict[str, Callable[..., bytes | None]] = {
        "aes_encrypt": encrypt,
        "aes_decrypt": decrypt,
        "try_aes_decrypt": try_decrypt,
    }
    function = functions[call.name]
    defaults = ["GCM", "DEFAULT", "", ""] if function is encrypt else ["GCM", "DEFAULT", ""]
    for default in defaults[len(call.arguments) - 2 :]:
        call.add_default(build_literal(default, STRING), default)
    operands = call.coerce(BINARY, BINARY, STRING, STRING, BINARY)
    return call.build_row_function(function, operands, BINARY, is_nullable=True)


def encrypt(
    plaintext: bytes, key: bytes, mode: str, padding: str, iv: bytes, associated_data: bytes
) -> bytes:
    mode, iv_length = _validate_parameters(key, mode, padding, associated_data)
    if iv and not iv_length:
        raise EvaluationError("UNSUPPORTED_FEATURE.AES_MODE_IV", "AES-ECB takes no initialization vector.")
    if iv and len(iv) != iv_length:
        message = f"The initialization vector of AES-{mode} has {len(iv)} bytes; expected {iv_length}."
        raise EvaluationError("INVALID_PARAMETER_VALUE.AES_IV_LENGTH", message)
    iv = iv or os.urandom(iv_length)
    encryptor = _create_cipher(key, mode, iv).encryptor()
    if mode == "GCM":
        encryptor.authenticate_additional_data(associated_data)
    else:
        padding_length = _BLOCK_BYTES - len(plaintext) % _BLOCK_BYTES
        plaintext += bytes([padding_length] * padding_length)
    ciphertext: bytes = iv + encryptor.update(plaintext) + encryptor.finalize()
    return ciphertext + (encryptor.tag if mode == "GCM" else b"")


def decrypt(ciphertext: bytes, key: bytes, mode: str, padding: str, associated_data: bytes) -> bytes:
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.padding import PKCS7

    mode, iv_length = _validate_parameters(key, mode, padding, associated_data)
    iv, body = ciphertext[:iv_length], ciphertext[iv_length:]
    try:
        decryptor = _create_cipher(key, mode, iv).decryptor()
        if mode == "GCM":
            decryptor.authenticate_additional_data(associated_data)
            return bytes(
                decryptor.update(body[:-_TAG_BYTES]) + decryptor.finalize_with_tag(body[-_TAG_BYTES:])
            )
        unpadder = PKCS7(8 * _BLOCK_BYTES).unpadder()
        return body and unpadder.update(decryptor.update(body) + decryptor.finalize()) + unpadder.finalize()
    except (InvalidTag, ValueError):
        message = f"The value is not a ciphertext of AES-{mode} with this key."
        raise EvaluationError("INVALID_PARAMETER_VALUE.AES_CRYPTO_ERROR", message) from None


def try_decrypt(
    ciphertext: bytes, key: bytes, mode: str, padding: str, associated_data: bytes
) -> bytes | None:
    try:
        return decrypt(ciphertext, key, mode, padding, associated_data)
    except EvaluationError:
        return None


def _validate_parameters(key: bytes, mode: str, padding: str, associated_data: bytes) -> tuple[str, int]:
    """Return the mode in uppercase, and the length of its initialization vector."""
    if len(key) not in (16, 24, 32):
        message = f"The AES key has {len(key)} bytes; expected 16, 24 or 32."
        raise EvaluationError("INVALID_PARAMETER_VALUE.AES_KEY_LENGTH", message)
    mode = mode.upper()
    if mode not in _MODES or padding.upper() not in ("DEFAULT", _MODES[mode][0]):
        raise EvaluationError(
            "UNSUPPORTED_FEATURE.AES_MODE", f"AES-{mode} with the padding {padding} is not supported."
        )
    if associated_data and mode != "GCM":
        raise EvaluationError("UNSUPPORTED_FEATURE.AES_MODE_AAD", f"AES-{mode} takes no associated data.")
    return mode, _MODES[mode][1]


def _create_cipher(key: bytes, mode: str, iv: bytes) -> Any:
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

    return Cipher(algorithms.AES(key), modes.ECB() if mode == "ECB" else getattr(modes, mode)(iv))
