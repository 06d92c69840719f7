"""Checksums and cryptographic digests."""

import hashlib
import hmac
import zlib

from sparkish.sql.errors import EvaluationError
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.lowering import build_row_fallback, share_operands
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import BINARY, INT, LONG, STRING

_TEMPLATES = {"md5": "md5({0})", "sha": "sha1({0})", "sha1": "sha1({0})"}
_HMAC_ALGORITHMS = ("MD5", "SHA-1", "SHA-224", "SHA-256", "SHA-384", "SHA-512")


@register(*_TEMPLATES, arity=1)
def resolve_digest(call: CallSite) -> Expression:
    return call.build(_TEMPLATES[call.name], call.coerce(BINARY), STRING)


@register("sha2", arity=2)
def resolve_sha2(call: CallSite) -> Expression:
    def build_digest(data: Expression, bit_count: Expression) -> Expression:
        fallback = build_row_fallback(compute_sha2, [data, bit_count], STRING)
        template = "CASE WHEN {1} IN (0, 256) THEN sha256({0}) ELSE {2} END"
        return call.build(template, [data, bit_count, fallback], STRING, True)

    return share_operands(call.coerce(BINARY, INT), build_digest)


@register("crc32", arity=1)
def resolve_crc32(call: CallSite) -> Expression:
    return call.build_row_function(zlib.crc32, call.coerce(BINARY), LONG)


@register("hmac", arity=(2, 3))
def resolve_hmac(call: CallSite) -> Expression:
    if len(call.arguments) == 2:
        call.add_default(build_literal("SHA-256", STRING), "SHA-256")
    operands = call.coerce(BINARY, BINARY, STRING)
    return call.build_row_function(compute_hmac, operands, BINARY, is_nullable=True)


def compute_hmac(key: bytes, message: bytes, algorithm: str) -> bytes:
    for name in _HMAC_ALGORITHMS:
        if algorithm.upper() in (name, name.replace("-", "")):
            return hmac.digest(key, message, name.replace("-", "").lower())
    raise EvaluationError(
        "INVALID_PARAMETER_VALUE.HMAC_ALGORITHM",
        f"The algorithm of `hmac` is {algorithm!r}; expected one of {', '.join(_HMAC_ALGORITHMS)}.",
    )


def compute_sha2(data: bytes, bit_count: int) -> str | None:
    return hashlib.new(f"sha{bit_count}", data).hexdigest() if bit_count in (224, 384, 512) else None
