"""Functions on URLs, with the syntax of `java.net.URI` and the form encoding of `URLEncoder`."""

import ipaddress
import re
import unicodedata
import urllib.parse

from sparkish.sql.errors import EvaluationError
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.lowering import build_row_fallback, set_nullability
from sparkish.sql.functions.registry import register
from sparkish.sql.functions.strings.fast_paths import build_guarded_call
from sparkish.sql.functions.strings.regex.matching import extract_all_groups
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.expressions import Expression, Literal
from sparkish.sql.types.constants import STRING


def _format_component_regex(punctuation: str) -> str:
    """Return a regular expression for text of unreserved characters, escapes and `punctuation`."""
    return rf"(?:[\w!~*'().;:&=+$,\x80-\U0010ffff{punctuation}-]|%[0-9a-fA-F]{{2}})*+"


_ANY = _format_component_regex(r"/?@\[\]")
_AUTHORITY = _format_component_regex(r"@\[\]")
_SCHEME = "[A-Za-z][A-Za-z0-9+.-]*"
# A group's name is the part's name in `parse_url`. Without a scheme, the first segment has no colon.
_HIERARCHICAL_URL = re.compile(
    rf"(?:(?P<PROTOCOL>{_SCHEME}):(?=/)|(?![^/?#]*:))(?://(?=.)(?P<AUTHORITY>{_AUTHORITY})|(?!//))"
    rf"(?P<PATH>{_format_component_regex('/@')})(?:\?(?P<QUERY>{_ANY}))?(?:#(?P<REF>{_ANY}))?",
    re.ASCII,
)
_OPAQUE_URL = re.compile(rf"(?P<PROTOCOL>{_SCHEME}):(?=[^/#]){_ANY}(?:#(?P<REF>{_ANY}))?", re.ASCII)
_LABEL = "[A-Za-z0-9](?:[A-Za-z0-9-]*[A-Za-z0-9])?"
_OCTET = r"0*(?:25[0-5]|2[0-4]\d|1?\d?\d)"
_SERVER = re.compile(
    rf"(?:(?P<USERINFO>[^@\[\]]*)@)?(?P<HOST>\[(?P<address>[^\]]+)\]|{_OCTET}(?:\.{_OCTET}){{3}}|"
    rf"(?:(?:{_LABEL}\.)+(?=[A-Za-z]))?{_LABEL}\.?)(?::0*\d{{0,9}})?",
    re.ASCII,
)

# In RE2's syntax: a valid ASCII URL whose authority is a host name and perhaps a port.
_PLAIN_TEXT = r"(?:[\w!~*'().;:&=+$,/?@-]|%[0-9a-fA-F]{2})*"
_PLAIN_URL = (
    rf"{_SCHEME}://(?:{_LABEL}\.)*[A-Za-z](?:-*[A-Za-z0-9])*(?::\d{{1,9}})?"
    rf"(?:[/?]{_PLAIN_TEXT})?(?:#{_PLAIN_TEXT})?"
)
# The group is the part of such a URL.
_PLAIN_PARTS = {
    "PROTOCOL": "^([^:]*)",
    "HOST": "^[^:]*://([^:/?#]*)",
    "AUTHORITY": "^[^:]*://([^/?#]*)",
    "PATH": "^[^:]*://[^/?#]*([^?#]*)",
    "FILE": "^[^:]*://[^/?#]*([^#]*)",
    "QUERY": r"^[^?#]*\?([^#]*)",
    "REF": "^[^#]*#(.*)",
}


@register("parse_url", "try_parse_url", arity=(2, 3))
def resolve_parse_url(call: CallSite) -> Expression:
    fails_on_error = call.settings.is_ansi and call.name == "parse_url"
    operands = call.coerce(STRING)
    part_regex = _find_part_regex(*operands[1:])
    if part_regex is None:
        return build_row_fallback(extract_url_part, operands, STRING, fails_on_error)
    url_regex, part = f"{{{len(operands)}}}", f"{{0}}, {{{len(operands) + 1}}}"
    result = build_guarded_call(
        call,
        f"NOT regexp_full_match({{0}}, {url_regex})",
        f"CASE WHEN regexp_matches({part}) THEN regexp_extract({part}, 1) END",
        extract_url_part,
        operands,
        STRING,
        fails_on_error,
        constants=[build_literal(regex, STRING) for regex in (_PLAIN_URL, part_regex)],
    )
    return set_nullability(result, True)


@register("url_encode", arity=1)
def resolve_url_encode(call: CallSite) -> Expression:
    template = "replace(replace(replace(url_encode({0}), '%20', '+'), '%2A', '*'), '~', '%7E')"
    return call.build(template, call.coerce(STRING), STRING, True)


@register("url_decode", "try_url_decode", arity=1)
def resolve_url_decode(call: CallSite) -> Expression:
    # DuckDB accepts incomplete escapes, and rejects invalid UTF-8.
    decoded = "TRY(url_decode(replace({0}, '+', ' ')))"
    needs_fallback = f"NOT regexp_full_match({{0}}, '([^%]|%[[:xdigit:]]{{{{2}}}})*') OR {decoded} IS NULL"
    result = build_guarded_call(
        call, needs_fallback, decoded, decode_url, call.coerce(STRING), STRING, call.name == "try_url_decode"
    )
    return set_nullability(result, True)


def decode_url(is_try: bool, text: str) -> str | None:
    if not re.search("%(?![0-9a-fA-F]{2})", text):
        return urllib.parse.unquote_plus(text)
    if is_try:
        return None
    raise EvaluationError("CANNOT_DECODE_URL", f"The text {text!r} has an invalid percent escape.")


def extract_url_part(fails_on_error: bool, url: str, part_name: str, key: str | None = None) -> str | None:
    if key is not None and part_name != "QUERY":
        return None
    parts = _split_url(url)
    if parts is None:
        if fails_on_error:
            raise EvaluationError(
                "INVALID_URL", f"The URL {url!r} is invalid. `try_parse_url` returns NULL instead."
            )
        return None
    part = parts.get(part_name)
    if key is None or part is None:
        return part
    # Spark treats the key as a regular expression.
    return next(iter(extract_all_groups(part, f"(&|^){key}=([^&]*)", 2)), None)


def _find_part_regex(part_name: Expression, key: Expression | None = None) -> str | None:
    """Return the expression whose group is the result for a `_PLAIN_URL`, if the arguments allow one."""
    if not isinstance(part_name, Literal):
        return None
    if key is None:
        return _PLAIN_PARTS.get(part_name.value)
    if (
        part_name.value == "QUERY"
        and isinstance(key, Literal)
        and re.fullmatch(r"(?a)[\w-]+", key.value or "")
    ):
        return rf"^[^?#]*\?(?:[^&#]*&)*?{key.value}=([^&#]*)"
    return None


def _split_url(url: str) -> dict[str, str | None] | None:
    """Return the parts of `url` by Spark's names, or None if it is invalid."""
    match = _HIERARCHICAL_URL.fullmatch(url) or _OPAQUE_URL.fullmatch(url)
    if match is None or not (url.isascii() or all(map(_is_visible, url))):
        return None
    parts: dict[str, str | None] = match.groupdict()
    if parts.get("PATH") is not None:
        parts["FILE"] = match["PATH"] + ("" if match["QUERY"] is None else f"?{match['QUERY']}")
    authority = parts["AUTHORITY"] = parts.get("AUTHORITY") or None
    # An authority that is not a server, such as a name with an underscore, has no host.
    server = _SERVER.fullmatch(authority or "")
    if server and (server["address"] is None or _is_ipv6_address(server["address"])):
        return {**parts, "HOST": server["HOST"], "USERINFO": server["USERINFO"]}
    return None if re.search(r"[\[\]]", authority or "") else parts


def _is_visible(character: str) -> bool:
    return unicodedata.category(character) not in ("Cc", "Zs", "Zl", "Zp")


def _is_ipv6_address(text: str) -> bool:
    try:
        ipaddress.IPv6Address(text)
    except ValueError:
        return False
    return True
