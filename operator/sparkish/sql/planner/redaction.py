"""Removes secrets from SQL text, plans and errors before they reach the web view or the event log."""

import re
from collections.abc import Mapping

from sparkish.settings.context import REDACTED, redact_value
from sparkish.sql.errors import ParseError
from sparkish.sql.parser.tokenizer import NUMBER_TOKEN, STRING_TOKEN, tokenize
from sparkish.storage.urls import redact_url

MASK = "***"

# What suggests a secret, besides the patterns of `redact_value`, which a user can partly replace.
_SECRET_HINT = re.compile(r"passw|pwd|secret|token|api[._-]?key|jdbc:|aes_(en|de)crypt|hmac")
# The default name of a column repeats a string such as 'password=x' without its quotes.
_SECRET_ASSIGNMENT = re.compile(r"(?i)((?:passw\w*|pwd|secret|token)=)[^&;\s'\"`]*")
# SQL without a string, a comment or an assignment has no literal to mask.
_MASKABLE_SQL = re.compile(r"""['"=]|--|/\*""")
# The value of `SET key=value` needs no quotes.
_SET_VALUE = re.compile(r"(?is)\A(\s*set\b[^=]*=).*")
_URL = re.compile(r"://[^\s'\"`]+")
_URL_PARAMETER = re.compile(
    r"(?i)([?&;][\w.-]*(?:sig|signature|key|passw\w*|pwd|secret|token|credential)=)[^&;\s'\"`]*"
)
_HTTP_URL = re.compile(r"(?i)https?://[^\s'\"`]+")
# The default name of a column repeats the arguments of its function without quotes.
_KEYED_CALL = re.compile(r"(?i)(aes_(?:en|de)crypt|hmac)\(.*")
# Text without any of these has nothing to mask. Most lines of a plan have none.
_REDACTABLE_TEXT = re.compile(r"""['"?&;]|://|=[^ \[]|crypt\(|hmac\(""")


def redact_sql(text: str, conf: Mapping[str, str]) -> str:
    """Return `text` without URL credentials, and without any literal or comment if it suggests a secret.

    An option's name and its value can be far apart, so no attempt is made to mask only one literal.
    """
    if _MASKABLE_SQL.search(text) and _suggests_secret(text, conf):
        text = _SET_VALUE.sub(rf"\1{MASK}", _mask_literals(text))
    return redact_urls(text)


def redact_line(text: str, conf: Mapping[str, str]) -> str:
    """Return a line of a plan or a message without URL credentials, and without secret literals."""
    # Patterns that ignore case are several times slower.
    lowercase_text = text.lower()
    if not _REDACTABLE_TEXT.search(lowercase_text):
        return text
    text = redact_urls(text)
    if "aes_" in lowercase_text or "hmac" in lowercase_text:
        text = _KEYED_CALL.sub(rf"\1({MASK})", text)
    if "=" in text:
        text = _SECRET_ASSIGNMENT.sub(rf"\1{MASK}", text)
    quote_indexes = [
        index for quote in "'\"" for index in (text.find(quote), text.rfind(quote)) if index >= 0
    ]
    if quote_indexes and _suggests_secret(text, conf):
        # Quotes need not be balanced in a name or a message, so everything between them is masked.
        return f"{text[: min(quote_indexes)]}'{MASK}'{text[max(quote_indexes) + 1 :]}"
    return text


def _suggests_secret(text: str, conf: Mapping[str, str]) -> bool:
    if _SECRET_HINT.search(text.lower()):
        return True
    # The patterns for a value match only a URL or an assignment, and the user's also applies to a key.
    return redact_value(text, text if "://" in text or "=" in text else "", conf) == REDACTED


def _mask_literals(text: str) -> str:
    """Return `text` without its comments, and with a mask for each string and number."""
    try:
        tokens = tokenize(text)
    except ParseError:
        return MASK
    parts, end = [], 0
    for token in tokens:
        gap = text[end : token.start]
        end = token.end
        is_literal = token.key in (STRING_TOKEN, NUMBER_TOKEN)
        parts += [" " if gap.strip() else gap, f"'{MASK}'" if is_literal else text[token.start : end]]
    return "".join(parts)


def redact_urls(text: str) -> str:
    if "=" in text:
        text = _URL_PARAMETER.sub(rf"\1{MASK}", text)
    if "://" in text:
        for pattern in (_HTTP_URL, _URL):
            text = pattern.sub(lambda match: redact_url(match[0]), text)
    return text
