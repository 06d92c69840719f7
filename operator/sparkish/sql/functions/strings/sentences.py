"""`sentences`, with the boundaries of Java's `BreakIterator` for plain English text."""

import re

from pyspark.sql.types import ArrayType

from sparkish.errors import UnsupportedError
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.lowering import build_row_fallback
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import STRING

_WORD = "[A-Za-z0-9]+(?:(?:(?<=[A-Za-z])['-](?=[A-Za-z])|(?<=[0-9])[.,](?=[0-9]))[A-Za-z0-9]+)*"
# Words that are separated by spaces, with at most one punctuation mark after each. Java has
# further rules for a period that several spaces follow.
_PLAIN_TEXT = re.compile(rf"(?:{_WORD}(?!\.  +[^A-Z ])[,;:.!?]?(?: +|\Z))*+")
_SENTENCE_END = re.compile(r"(?<=[!?]) +(?=[^ ])|(?<=\.) +(?=[A-Z])")


@register("sentences", arity=(1, 3))
def resolve_sentences(call: CallSite) -> Expression:
    while len(call.arguments) < 3:
        call.add_default(build_literal("", STRING), "")
    # The boundaries in plain text are the same for every language and country.
    text, _, _ = call.coerce(STRING)
    return build_row_fallback(split_sentences, [text], ArrayType(ArrayType(STRING, False), False))


def split_sentences(text: str) -> tuple[tuple[str, ...], ...]:
    if not _PLAIN_TEXT.fullmatch(text):
        raise UnsupportedError(
            f"`sentences` supports only ASCII words with spaces and simple punctuation, but got {text!r}."
        )
    return tuple(tuple(re.findall(_WORD, sentence)) for sentence in _SENTENCE_END.split(text) if sentence)
